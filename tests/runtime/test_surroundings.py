"""Full disks, containers, 32-bit systems and threads that outlive the main one."""

import ctypes
import os
import platform
import struct
import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from commands import negation
from runtime_cases import PATIENCE_SECONDS, in_child, unary
from settings import RELEASED
from support import F32, RandomModel, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.base import generation, machine, memory_files

pytestmark = pytest.mark.filterwarnings("ignore:This process")

NO_WRITABLE_FOLDER = """
import sys, tempfile
import tvm_tflite_ext as ext

tempfile.tempdir = "/proc"
for path in sys.argv[1:]:
    executor = ext.load(path).executor()
    executor.set_input(0, executor.get_input(0).numpy() - 1)
    executor.run()
    print(executor.get_output(0).numpy().ravel()[:1].sum())
"""
AFTER_THE_MAIN_THREAD = """
import threading

def work():
    threading.main_thread().join()
    import tvm_tflite_ext as ext
    print(ext.compile("model.tflite").executor(threads=2).get_num_outputs())

threading.Thread(target=work).start()
"""
# The kernels' objects are links to /dev/full, on which each write fails as on a full disk.
FULL_FOLDER = """
import os, tempfile
import tvm_tflite_ext as ext

make_folder = tempfile.mkdtemp

def make_full_folder(*arguments):
    folder = make_folder(*arguments)
    os.symlink("/dev/full", f"{folder}/model_kernels_0.o")
    return folder

tempfile.mkdtemp = make_full_folder
try:
    ext.compile("model.tflite")
except ext.PackageError as error:
    print(error)
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "model.tflite").write_bytes(negation((4,), "x"))

    def call(*arguments, stdout=subprocess.PIPE):
        options = {"stdout": stdout, "stderr": subprocess.PIPE, "timeout": PATIENCE_SECONDS}
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, text=True, **options)

    return call


def test_packages_load_with_no_writable_folder_and_stay_apart(python, tmp_path):
    paths = [unary(name).save(tmp_path / f"{name}.tar") for name in ("NEG", "FLOOR", "ABS")]
    done = python("-c", NO_WRITABLE_FOLDER, *paths, *RELEASED.glob("v1/vm.tar"))
    assert (done.returncode, done.stdout.split()[:3]) == (0, ["1.0", "-1.0", "1.0"]), done.stderr


def test_a_thread_compiles_after_the_main_one_has_returned(python):
    done = python("-c", AFTER_THE_MAIN_THREAD)
    assert (done.stdout, done.stderr) == ("1\n", "")


def test_a_full_temporary_folder_is_an_error(python):
    done = python("-c", FULL_FOLDER)
    assert done.stdout == "cannot write temporary files: No space left on device\n", done.stderr


@pytest.mark.parametrize("arguments", [["targets"], ["inspect", "model.tflite", "--json"]])
def test_a_full_standard_output_is_one_error(arguments, python):
    with open("/dev/full", "w") as full:
        done = python("-m", "tvm_tflite_ext", *arguments, stdout=full)
    assert done.stderr == "error: cannot write the output: No space left on device\n"
    assert done.returncode == 4


@pytest.mark.parametrize(
    ("kernel", "pointer_bytes", "wanted"),
    [("aarch64", 4, "arm"), ("armv8l", 4, "arm"), ("armv7l", 4, "arm"), ("aarch64", 8, "aarch64")],
)
def test_the_architecture_is_the_processs_own(kernel, pointer_bytes, wanted, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: kernel)
    monkeypatch.setattr(struct, "calcsize", lambda _: pointer_bytes)
    assert machine.host_architecture() == wanted


def test_files_in_memory_need_no_recent_c_library(monkeypatch):
    class OldLibrary:
        syscall = memory_files.LIBC.syscall

    monkeypatch.setattr(memory_files, "LIBC", OldLibrary)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert run(unary().executor(), [np.ones(4, F32)])[0].tolist() == [-1] * 4


def test_threads_take_on_the_callers_rounding():
    m = RandomModel()
    package = ext.compile(m.output(m.dense(m.x((256, 256)), 256, 256)).content())
    inputs = m.feed()
    toward_zero = {"x86_64": 0xC00, "aarch64": 0xC00000}[machine.host_architecture()]

    def check():
        alone, pooled = package.executor(), package.executor(threads=2)
        (nearest,) = run(alone, inputs)
        ctypes.CDLL("libm.so.6").fesetround(toward_zero)
        (wanted,) = run(alone, inputs)
        assert (wanted != nearest).any()
        assert all((run(pooled, inputs)[0] == wanted).all() for _ in range(200))

    in_child(check)


@pytest.mark.parametrize("version", ["0.26.1", "0.28.0"])
def test_another_release_of_tvm_is_named(version, monkeypatch):
    monkeypatch.setattr(generation, "_version", lambda: version)
    for use in (ext.register, unary):
        with pytest.raises(ext.TargetError, match=f"TVM {version} is not supported"):
            use()


@pytest.mark.parametrize("requirement", ["numpy>=1.23", "flatbuffers>=23.1", "ziglang>=0.16"])
def test_the_oldest_dependencies_are_declared(requirement):
    assert any(line.startswith(requirement) for line in metadata.requires("tvm-tflite-ext"))
