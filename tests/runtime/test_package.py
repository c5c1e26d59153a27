import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from support import RandomModel, assert_equal, run

import tvm_tflite_ext as ext


def negation(**options):
    m = RandomModel()
    return ext.compile(m.output(m.op("NEG", [m.x((40,))])).content(), **options)


@pytest.fixture(scope="module")
def package():
    return negation()


def members_of(package):
    with tarfile.open(fileobj=io.BytesIO(package.archive())) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def with_manifest(members, **changes):
    return {
        **members,
        "manifest.json": json.dumps({**json.loads(members["manifest.json"]), **changes}).encode(),
    }


def test_a_repacked_package_loads_and_nothing_is_extracted(package, tmp_path):
    members = {f"./{name}": content for name, content in members_of(package).items()}
    (tmp_path / "inner").mkdir()
    loaded = ext.load(
        write_tar(tmp_path / "inner" / "p.tgz", {**members, "../escaped": b"x"}, "w:gz")
    )
    x = RandomModel().values((40,), "float32")
    assert_equal(run(loaded.executor(), [x]), [-x])
    assert (loaded.manifest, os.listdir(tmp_path)) == (package.manifest, ["inner"])


def test_format_version_1_keeps_its_fields(package):
    """A package saved by any release holds these, so later releases must go on reading them."""
    fields = json.loads(members_of(package)["manifest.json"])
    assert (fields["format"], fields["format_version"]) == ("tvm-tflite-ext", 1)
    assert " ".join(sorted(fields)) == (
        "architecture checksum cpu cpu_flags executor files flash_bytes format format_version inputs instruction_set "
        "kernels live_tensor_bytes messages module_name outputs rounding status_state target triple workspace_bytes "
        "written_by"
    )
    assert (
        " ".join(sorted(fields["inputs"][0])) == "aliases axis dtype name scales shape zero_points"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda members: {**members, "model.so": members["model.so"][:-1]},
            "'model.so' fails its checksum",
        ),
        (lambda members: {"manifest.json": members["manifest.json"]}, "is missing"),
        (lambda members: with_manifest(members, format_version=2), "newer release"),
        (lambda members: with_manifest(members, inputs=3), "damaged"),
        (lambda members: with_manifest(members, workspace_bytes=0), "damaged"),
        (lambda members: {**members, "manifest.json": b"{"}, "damaged"),
        (lambda members: {"mod.so": b"", "mod.json": b"{}"}, "original tvmc"),
        (lambda members: {"notes.txt": b""}, "no manifest"),
    ],
)
def test_a_wrong_package_is_named(package, change, message, tmp_path):
    with pytest.raises(ext.PackageError, match=message):
        ext.load(write_tar(tmp_path / "p.tar", change(members_of(package))))


@pytest.mark.parametrize("length", [0, 100, 600, 3000, 9000])
def test_a_package_that_is_cut_short(package, length, tmp_path):
    (tmp_path / "p.tar").write_bytes(package.archive()[:length])
    with pytest.raises(ext.PackageError, match=r"cut short|missing"):
        ext.load(tmp_path / "p.tar")


def test_a_full_disk_leaves_the_old_file(package, tmp_path):
    package.save(tmp_path / "source.tar")
    (tmp_path / "p.tar").write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    code = f"{limit}; import tvm_tflite_ext as ext; ext.load('source.tar').save('p.tar')"
    assert (
        b"PackageError: cannot write 'p.tar'"
        in subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True).stderr
    )
    assert ((tmp_path / "p.tar").read_text(), sorted(os.listdir(tmp_path))) == (
        "old",
        ["p.tar", "source.tar"],
    )


def test_a_cpu_without_the_instructions_is_refused(tmp_path):
    # No CPU has both Intel's AVX-VNNI and AMD's old XOP.
    package = negation(target="llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake -mattr=+xop")
    with pytest.raises(ext.PackageError, match=r"this CPU lacks .*compile it again"):
        package.executor()


def test_two_static_libraries_link_into_one_program(tmp_path):
    for name in ("first", "second"):
        negation(module_name=name, static_library=True).save(tmp_path / f"{name}.a")
    (tmp_path / "main.cc").write_text("""
        #include "first.h"
        #include "second.h"
        alignas(64) char a[FIRST_WORKSPACE_BYTES], b[SECOND_WORKSPACE_BYTES];
        float x[40] = {3}, y[40], z[40];
        int main() {
          void *xs[] = {x}, *ys[] = {y}, *zs[] = {z};
          second_pool *pool = second_pool_create(2);
          int status = first_init(a) | second_init(b) | first_run(xs, ys, a) | second_run_parallel(ys, zs, b, pool);
          second_pool_destroy(pool);
          return status || y[0] != -3 || z[0] != 3 || !first_run(xs, ys, a + 1);
        }""")
    subprocess.run(
        ["c++", "main.cc", "first.a", "second.a", "-pthread", "-o", "main"],
        cwd=tmp_path,
        check=True,
    )
    subprocess.run([tmp_path / "main"], check=True)


def test_without_a_system_compiler_zig_links(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    x = RandomModel().values((40,), "float32")
    assert_equal(run(negation().executor(), [x]), [-x])
