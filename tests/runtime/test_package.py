import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import pytest
from interface_cases import compiled
from runtime_cases import VECTOR, unary
from support import assert_equal, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo

VERSION_4_FIELDS = """
    architecture blames can_be_stopped checksum cpu cpu_flags executor files flash_bytes format
    format_version half_type has_state has_unlisted_state instruction_set kernels live_tensor_bytes
    messages module_name newer_cpu_flags origins precision rounding seed_state signatures
    stack_bytes states status_state target triple weights workspace_bytes written_by
"""


@pytest.fixture(scope="module")
def package():
    return unary()


def members_of(package):
    with tarfile.open(fileobj=io.BytesIO(bytes(package.archive()))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def with_manifest(members, **changes):
    fields = {**json.loads(members["manifest.json"]), **changes}
    return {**members, "manifest.json": json.dumps(fields).encode()}


def test_a_repacked_package_loads_and_nothing_is_extracted(package, tmp_path):
    members = {f"./{name}": content for name, content in members_of(package).items()}
    (tmp_path / "inner").mkdir()
    members["../escaped"] = b"x"
    loaded = ext.load(write_tar(tmp_path / "inner" / "p.tgz", members, "w:gz"))
    assert_equal(run(loaded.executor(), [VECTOR]), [-VECTOR])
    assert (loaded.manifest, os.listdir(tmp_path)) == (package.manifest, ["inner"])


def test_the_format_keeps_its_fields(package):
    """Saved packages hold these. A change needs a new version, and a step in runtime/upgrade.py."""
    fields = json.loads(members_of(package)["manifest.json"])
    assert (fields["format"], fields["format_version"]) == ("tvm-tflite-ext", 4)
    assert sorted(fields) == VERSION_4_FIELDS.split()


def test_a_manifest_keeps_signatures_sizes_and_states(tmp_path):
    package = compiled("native")
    n, found = sizes.symbol("n", 1, 9), sizes.size_of(sizes.Symbol("where#1", 0, 7, ceiling=40))
    shape = (2 * n * found + 1, (n + 1) // 2, sizes.least(n, found), n // found)
    added = SignatureInfo("added", (), (TensorInfo("y", shape, "int8"),))
    manifest = package.manifest._replace(signatures=(*package.signatures, added))
    members = members_of(ext.Package(manifest, package.files))
    loaded = ext.load(write_tar(tmp_path / "p.tar", members))
    assert (loaded.manifest, loaded.files) == (manifest, package.files)


def with_text(members, manifest):
    """With a checksum that fits, as another program might write it."""
    fields = json.loads(manifest)
    del fields["checksum"]
    fields["checksum"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    return {**members, "manifest.json": json.dumps(fields).encode()}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"low": 0', b'"low": 6', "6..5 is no range"),
        (b'"high": 5', b'"high": "5"', "no whole number"),
        (b'"coefficient": 1', b'"coefficient": 2', r"an input has the size 2\*n"),
        (b'"float32"', b'"float33"', "no type"),
        (b'"key": "add"', b'"key": 1', "no text"),
        (b'"states"', b'"others"', "damaged"),
    ],
)
def test_an_interface_that_makes_no_sense_is_refused(old, new, message, tmp_path):
    members = members_of(compiled("native"))
    changed = with_text(members, members["manifest.json"].replace(old, new))
    with pytest.raises(ext.PackageError, match=message):
        ext.load(write_tar(tmp_path / "p.tar", changed))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: {**members, "model.so": b"\0"}, "'model.so' fails its checksum"),
        (lambda members: {"manifest.json": members["manifest.json"]}, "is missing"),
        (lambda members: with_manifest(members, format_version=5), "newer release"),
        (lambda members: with_manifest(members, signatures=3), "damaged"),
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
    (tmp_path / "p.tar").write_bytes(bytes(package.archive())[:length])
    with pytest.raises(ext.PackageError, match=r"cut short|missing"):
        ext.load(tmp_path / "p.tar")


def test_a_full_disk_leaves_the_old_file(package, tmp_path):
    package.save(tmp_path / "source.tar")
    (tmp_path / "p.tar").write_text("old")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    code = f"{limit}; import tvm_tflite_ext as ext; ext.load('source.tar').save('p.tar')"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert b"PackageError: cannot write 'p.tar'" in done.stderr
    assert (tmp_path / "p.tar").read_text() == "old"
    assert sorted(os.listdir(tmp_path)) == ["p.tar", "source.tar"]


def test_a_cpu_without_the_instructions_is_refused(tmp_path):
    # No CPU has both Intel's AVX-VNNI and AMD's old XOP.
    package = unary(target="llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake -mattr=+xop")
    with pytest.raises(ext.PackageError, match=r"this CPU lacks .*compile it again"):
        package.executor()


def test_without_a_system_compiler_zig_links(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert_equal(run(unary().executor(), [VECTOR]), [-VECTOR])


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_file_that_is_written_again_keeps_its_permissions(mode, package, tmp_path):
    path = package.save(tmp_path / "p.tar")
    path.chmod(mode)
    os.utime(path, (0, 0))
    status = package.save(path).stat()
    assert status.st_mode & 0o777 == mode
    assert status.st_mtime > 0


def test_a_header_is_replaced_only_if_it_is_ours(package, tmp_path):
    for _ in range(2):
        package.save(tmp_path / "model.so")
    (tmp_path / "own.h").write_text("struct model;")
    with pytest.raises(ext.PackageError, match=r"own\.h.*did not write it"):
        package.save(tmp_path / "own.so")
    assert (tmp_path / "own.h").read_text() == "struct model;"
    assert not (tmp_path / "own.so").exists()


def test_a_package_of_version_3_opens_and_is_checked(package, tmp_path):
    members = members_of(package)
    fields = json.loads(members["manifest.json"])
    del fields["weights"]
    fields["format_version"] = 3
    fields["files"] = {name: hashlib.sha256(members[name]).hexdigest() for name in fields["files"]}
    members = with_text(members, json.dumps(fields))
    loaded = ext.load(write_tar(tmp_path / "p.tar", members))
    assert loaded.manifest == package.manifest._replace(weights=None)
    assert_equal(run(loaded.executor(), [VECTOR]), [-VECTOR])
    with pytest.raises(ext.PackageError, match="fails its checksum"):
        ext.load(write_tar(tmp_path / "p.tar", {**members, "model.h": b""}))
