"""What the machine lacks is named, and not blamed on the model."""

import errno
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from runtime_cases import in_child, unary
from settings import RELEASED

import tvm_tflite_ext as ext

pytestmark = pytest.mark.filterwarnings("ignore:This process")


@pytest.mark.parametrize(
    "failure",
    [
        MemoryError(),
        RuntimeError("std::bad_alloc"),
        RuntimeError("can't start new thread"),
        OSError(errno.ENOMEM, "Cannot allocate memory"),
    ],
)
def test_a_failed_allocation_while_compiling(failure):
    def fail(*_):
        raise failure

    with pytest.raises(ext.Error, match="not enough memory") as raised:
        unary(progress=fail)
    assert isinstance(raised.value, MemoryError)


@pytest.mark.parametrize(
    "script",
    [
        "kill -9 $$",
        "echo 'gcc: fatal error: Killed signal terminated program cc1' >&2; exit 1",
        "echo 'virtual memory exhausted: Cannot allocate memory' >&2; exit 1",
    ],
)
def test_a_compiler_that_runs_out_of_memory(script, tmp_path):
    compiler = tmp_path / "gcc"
    compiler.write_text(f"#!/bin/sh\n{script}\n")
    compiler.chmod(0o755)
    with pytest.raises(ext.Error, match="memory") as raised:
        unary(cross_compiler=compiler)
    assert isinstance(raised.value, MemoryError)


def test_a_workspace_or_threads_that_cannot_be_allocated():
    package = unary()
    huge = package.manifest._replace(workspace_bytes=2**31 - 1)

    def check():
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        allowed = pages * resource.getpagesize() + 2**24
        resource.setrlimit(resource.RLIMIT_AS, (allowed, allowed))
        with pytest.raises(ext.ExecutionError, match="not enough memory"):
            ext.Package(huge, package.files).executor()
        with pytest.raises(ext.ExecutionError, match="not enough memory"):
            package.executor(threads=256)

    in_child(check)


def test_a_noexec_temporary_folder_does_not_matter(tmp_path):
    private_mounts = ["unshare", "--map-root-user", "--mount"]
    if subprocess.run([*private_mounts, "true"]).returncode:
        pytest.skip("this system lets no test mount a folder of its own")
    packages = [tmp_path / "native.tar", tmp_path / "aarch64.tar"]
    for path in packages:
        unary(target=path.stem).save(path)
    packages += RELEASED.glob("v1/vm.tar")
    (tmp_path / "noexec").mkdir()
    shell = 'mount -t tmpfs -o noexec none noexec && TMPDIR="$PWD/noexec" exec "$@"'
    code = "import sys, tvm_tflite_ext as ext; [ext.load(p).executor().run() for p in sys.argv[1:]]"
    command = [*private_mounts, "sh", "-c", shell, "sh", sys.executable, "-c", code, *packages]
    subprocess.run(command, cwd=tmp_path, check=True)
