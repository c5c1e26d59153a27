"""Weights are read in place, from the package's file."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime_cases import PATIENCE_SECONDS, in_child
from support import RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext
from tvm_tflite_ext import stages
from tvm_tflite_ext.base import limits
from tvm_tflite_ext.cli.main import main
from tvm_tflite_ext.interpreter import Interpreter
from tvm_tflite_ext.plan.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore:This process")

WIDTH = 1024
WEIGHT_BYTES = 4 * WIDTH * WIDTH
INPUTS = [np.linspace(-1, 1, WIDTH, dtype=np.float32).reshape(1, WIDTH)]
USES_WEIGHTS = """
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>
#include "model.h"

int main(void) {
  static float x[MODEL_INPUT_0_BYTES / 4] = {1}, y[MODEL_OUTPUT_0_BYTES / 4];
  void *inputs[] = {x}, *outputs[] = {y}, *workspace = aligned_alloc(64, MODEL_WORKSPACE_BYTES);
  puts(model_error(model_init(workspace)));
  int file = open("weights.bin", O_RDONLY);
  model_use_weights(mmap(0, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0));
  if (model_init(workspace) || model_run(inputs, outputs, workspace)) return 1;
  printf("%.9g\\n", y[0]);
}
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    m, path = RandomModel(), tmp_path_factory.mktemp("model") / "model.tflite"
    path.write_bytes(m.output(m.dense(m.x((1, WIDTH)), WIDTH, WIDTH)).content())
    return path


@pytest.fixture(scope="module")
def wanted(model):
    return litert(model.read_bytes()).run(INPUTS)


@pytest.fixture(scope="module")
def package(model):
    return ext.compile(model)


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(limits, "LINKED_WEIGHT_BYTES", WEIGHT_BYTES // 2)


def private_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status)))


def test_executors_take_no_memory_for_the_weights(package, wanted, tmp_path):
    path = package.save(tmp_path / "model.tar")

    def check():
        before = private_bytes()
        executors = [ext.load(path).executor() for _ in range(4)]
        for executor in executors:
            assert_equal(run(executor, INPUTS), wanted)
        assert private_bytes() - before < WEIGHT_BYTES

    in_child(check)


@pytest.mark.parametrize("writer", ["save", "this process", "another process"])
def test_a_file_in_use_may_be_overwritten(writer, package, wanted, tmp_path):
    path = package.save(tmp_path / "model.tar")
    loaded = ext.load(path)
    executor = loaded.executor()
    if writer == "save":
        loaded.save(path)
    elif writer == "this process":
        path.write_bytes(b"other")
    else:
        subprocess.run(["sh", "-c", "echo other > model.tar"], cwd=tmp_path, check=True)
    for each in (executor, ext.load(loaded.save(tmp_path / "again.tar")).executor()):
        assert_equal(run(each, INPUTS), wanted)


def test_a_file_that_is_open_for_writing_is_copied(package, wanted, tmp_path):
    path = package.save(tmp_path / "model.tar")
    with path.open("r+b") as file:
        executor = ext.load(path).executor()
        file.truncate(0)
    assert_equal(run(executor, INPUTS), wanted)


def test_a_forked_child_guards_its_own_mapping(package, wanted, tmp_path):
    path = package.save(tmp_path / "model.tar")
    executor = ext.load(path).executor()

    def check():
        path.write_bytes(b"other")
        assert_equal(run(executor, INPUTS), wanted)

    in_child(check)
    assert_equal(run(executor, INPUTS), wanted)


def test_a_model_that_is_overwritten_still_compiles_as_it_was(model, wanted, tmp_path):
    path = Path(shutil.copy(model, tmp_path))
    interpreter = Interpreter(path)
    path.write_bytes(b"other")
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, INPUTS[0])
    interpreter.invoke()
    assert_equal([interpreter.get_tensor(interpreter.get_output_details()[0]["index"])], wanted)


@pytest.mark.parametrize("is_cut", [False, True])
def test_damaged_weights_are_refused(is_cut, package, tmp_path):
    path = package.save(tmp_path / "model.tar")
    with path.open("r+b") as file:
        file.seek(WEIGHT_BYTES // 2)
        file.truncate() if is_cut else file.write(b"damage")
    with pytest.raises(ext.PackageError, match="cut short" if is_cut else "fails its checksum"):
        ext.load(path)


def test_a_package_is_pickled_compressed_or_given_as_bytes(package, wanted, tmp_path):
    path = package.save(tmp_path / "model.tar")
    assert Interpreter(model_content=path.read_bytes()).get_input_details()[0]["shape"][1] == WIDTH
    subprocess.run(["gzip", "-1", path], check=True)
    for copy in (pickle.loads(pickle.dumps(package)), ext.load(f"{path}.gz")):
        assert_equal(run(copy.executor(), INPUTS), wanted)


def test_a_library_and_a_wheel_hold_their_weights(package, wanted, tmp_path):
    assert package.save(tmp_path / "model.so").stat().st_size > WEIGHT_BYTES
    shutil.unpack_archive(package.save(tmp_path / "wide.whl"), tmp_path, "zip")
    code = "import wide; m = wide.load().executor(); m.run(); print(m.get_output(0).numpy()[0, 0])"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)
    assert np.float32(printed) == run(package.executor(), [0 * INPUTS[0]])[0][0, 0]


@pytest.mark.parametrize("target", ["native", "any-x86-64", "aarch64"])
def test_weights_past_the_limit_lie_beside_the_library(target, model, wanted, low_limit, tmp_path):
    package = ext.load(ext.compile(model, target).save(tmp_path / "model.tar"))
    assert len(package.files["model.so"]) < WEIGHT_BYTES <= len(package.files["weights.bin"])
    assert_equal(run(package.executor(), INPUTS), wanted)
    with pytest.raises(ext.PackageError, match=r"more than a \.so library can hold"):
        package.save(tmp_path / "model.so")


def test_a_c_program_maps_the_weights_itself(model, low_limit, tmp_path):
    package = ext.compile(model)
    shutil.unpack_archive(package.save(tmp_path / "model.tar"), tmp_path)
    (tmp_path / "main.c").write_text(USES_WEIGHTS)
    subprocess.run(["cc", "main.c", "model.so", "-Wl,-rpath,$ORIGIN"], cwd=tmp_path, check=True)
    printed = subprocess.check_output("./a.out", cwd=tmp_path, timeout=PATIENCE_SECONDS, text=True)
    refusal, result = printed.splitlines()
    assert "weights.bin" in refusal
    first_unit = np.eye(1, WIDTH, dtype=np.float32)
    assert np.float32(result) == run(package.executor(), [first_unit])[0][0, 0]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("-o model.so", "a shared library"),
        ("-o model.so --target any-x86-64", "a shared library"),
        ("-o model.a", "a static library"),
        ("--runner runner", "a runner"),
        ("--target windows-x86-64", "64-bit Linux"),
        ("--target cortex-m4", "64-bit Linux"),
    ],
)
def test_the_limit_is_told_before_compiling(
    flags, named, model, low_limit, monkeypatch, tmp_path, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stages, "views_of", None)
    assert main(["compile", str(model), *flags.split()]) == 4
    assert named in " ".join(capsys.readouterr().err.split())
    assert not os.listdir(tmp_path)


def test_weights_that_grow_past_the_limit_are_refused_before_linking(monkeypatch):
    m = RandomModel()
    grown = m.op("TILE", [m.c((1, 1024)), m.constant([8, 1])])
    content = m.output(m.op("ADD", [m.x((8, 1024)), grown])).content()
    monkeypatch.setattr(limits, "LINKED_WEIGHT_BYTES", 2 * len(content))
    with pytest.raises(ext.UnsupportedModelError, match="a static library holds at most"):
        ext.compile(content, static_library=True)


def test_the_room_for_repacking_does_not_count_against_the_linker(monkeypatch):
    monkeypatch.setattr(Plan, "repacked_bytes", 5 << 30)
    m = RandomModel()
    content = m.output(m.dense(m.x((1, 64)), 64, 64)).content()
    assert ext.compile(content, "any-aarch64", server=False).files["model.so"][:4] == b"\x7fELF"
