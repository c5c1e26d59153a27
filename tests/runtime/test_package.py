import dataclasses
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

VERSION_1_FIELDS = """
    architecture checksum cpu cpu_flags executor files flash_bytes format format_version inputs
    instruction_set kernels live_tensor_bytes messages module_name outputs rounding status_state
    target triple workspace_bytes written_by
"""
VERSION_1_TENSOR_FIELDS = "aliases axis dtype name scales shape zero_points"


@pytest.fixture(scope="module")
def package():
    return unary()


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
    fields = {**json.loads(members["manifest.json"]), **changes}
    return {**members, "manifest.json": json.dumps(fields).encode()}


def test_a_repacked_package_loads_and_nothing_is_extracted(package, tmp_path):
    members = {f"./{name}": content for name, content in members_of(package).items()}
    (tmp_path / "inner").mkdir()
    members["../escaped"] = b"x"
    loaded = ext.load(write_tar(tmp_path / "inner" / "p.tgz", members, "w:gz"))
    assert_equal(run(loaded.executor(), [VECTOR]), [-VECTOR])
    assert (loaded.manifest, os.listdir(tmp_path)) == (package.manifest, ["inner"])


def test_format_version_1_keeps_its_fields(package):
    """A package saved by any release holds these, so later releases must go on reading them."""
    fields = json.loads(members_of(package)["manifest.json"])
    assert (fields["format"], fields["format_version"]) == ("tvm-tflite-ext", 1)
    assert sorted(fields) == VERSION_1_FIELDS.split()
    assert sorted(fields["inputs"][0]) == VERSION_1_TENSOR_FIELDS.split()


def test_what_version_1_can_run_stays_version_1(package, tmp_path):
    signature = dataclasses.replace(package.signatures[0], key="serving_default")
    states = (TensorInfo("hidden", (1, 4), "int8"),)
    manifest = dataclasses.replace(package.manifest, signatures=(signature,), states=states)
    members = members_of(ext.Package(manifest, package.files))
    fields = json.loads(members["manifest.json"])
    assert (fields["format_version"], sorted(fields)) == (1, VERSION_1_FIELDS.split())
    assert ext.load(write_tar(tmp_path / "p.tar", members)).manifest == manifest


def test_version_2_keeps_signatures_sizes_and_states(tmp_path):
    package = compiled("native")
    n, found = sizes.symbol("n", 1, 9), sizes.size_of(sizes.Symbol("where#1", 0, 7, ceiling=40))
    shape = (2 * n * found + 1, (n + 1) // 2, sizes.least(n, found), n // found)
    added = SignatureInfo("added", (), (TensorInfo("y", shape, "int8"),))
    manifest = dataclasses.replace(package.manifest, signatures=(*package.signatures, added))
    members = members_of(ext.Package(manifest, package.files))
    fields = json.loads(members["manifest.json"])
    assert (fields["format_version"], fields["inputs"][0]["shape"]) == (2, [-1, 2])
    loaded = ext.load(write_tar(tmp_path / "p.tar", members))
    assert (loaded.manifest, loaded.files) == (manifest, package.files)


def with_interface(members, interface):
    """With checksums that fit, as another program might write them."""
    fields = json.loads(members["manifest.json"])
    fields["files"]["interface.json"] = hashlib.sha256(interface).hexdigest()
    del fields["checksum"]
    fields["checksum"] = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
    return {**members, "manifest.json": json.dumps(fields).encode(), "interface.json": interface}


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
    changed = with_interface(members, members["interface.json"].replace(old, new))
    with pytest.raises(ext.PackageError, match=message):
        ext.load(write_tar(tmp_path / "p.tar", changed))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: {**members, "model.so": b"\0"}, "'model.so' fails its checksum"),
        (lambda members: {"manifest.json": members["manifest.json"]}, "is missing"),
        (lambda members: with_manifest(members, format_version=3), "newer release"),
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
