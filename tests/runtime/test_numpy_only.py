"""Running where there is no compiler: wheels, and this package installed without dependencies."""

import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from commands import negation
from comparing import scaling
from pages import ROOT
from runtime_cases import VECTOR, unary
from support import RandomModel

import tvm_tflite_ext as ext
from tvm_tflite_ext.cli.main import main

USES_WHEEL = """
import digits
module = digits.load().executor(threads=2)
module.set_input(0, [1, 2, 3, 4])
module.run()
print(module.get_output(0).numpy().sum())
try:
    module.set_input(0, [1])
except digits.Error as error:
    print(type(error).__name__)
"""
USES_PACKAGE = """
import tvm_tflite_ext as ext
from tvm_tflite_ext.interpreter import Interpreter
module = ext.load("model.tar").executor()
module.run()
interpreter = Interpreter("model.tar")
interpreter.allocate_tensors()
interpreter.invoke()
print(module.get_output(0).numpy().shape, interpreter.get_output_details()[0]["dtype"].__name__)
"""
USES_CACHE = """
import numpy as np
import tvm_tflite_ext
tvm_tflite_ext.replace_litert()
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tensor_buffer import TensorBuffer

interpreter = Interpreter("model.tflite")
scale = interpreter.get_signature_runner()
threes = np.full((5, 2), 3, "float32")
print(scale(x=threes[:4], y=threes[:4])["result"].max(), interpreter.get_tensor(2).max())
try:
    scale(x=threes, y=threes)
except RuntimeError as error:
    print(error)
"""


@pytest.fixture
def python(tmp_path):
    """Runs a Python that finds only the standard library and what `tmp_path` holds."""
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (tmp_path / folder.name).symlink_to(folder)

    def call(*arguments, status=0):
        command = [sys.executable, "-E", "-S", *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return call


def test_pip_installs_a_wheel_that_needs_only_numpy(python, tmp_path):
    wheel = unary(module_name="digits").save(tmp_path / "My-Digits-1.2.whl")
    assert wheel.name.startswith("my_digits-1.2-py3-none-manylinux_2_")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path, wheel], check=True)
    assert python("-c", USES_WHEEL).split() == ["-10.0", "ExecutionError"]


@pytest.mark.parametrize(
    ("target", "platform"),
    [
        ("any-aarch64", "manylinux_2_17_aarch64"),
        ("raspberry-pi-armv7", "manylinux_2_17_armv7l"),
    ],
)
def test_a_wheel_names_its_platform(target, platform, tmp_path):
    wheel = unary(target=target, server=False).save(tmp_path / "model.whl")
    assert wheel.name == f"model-0.1.0-py3-none-{platform}.whl"


def test_a_wheel_asks_for_ml_dtypes_if_its_types_need_it(tmp_path):
    m = RandomModel()
    m.output(m.op("CAST", [m.x((4,))], m.y("bfloat16"), table=False))
    wheel = ext.compile(m.content()).save(tmp_path / "model.whl")
    metadata = zipfile.ZipFile(wheel).read("model-0.1.0.dist-info/METADATA")
    assert b"Requires-Dist: ml_dtypes" in metadata


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({}, "a b.whl", "pip cannot install"),
        ({"module_name": "json"}, "model.whl", "could not import"),
        ({"target": "cortex-m4", "server": False}, "model.whl", "needs a Linux target"),
    ],
)
def test_wheels_that_could_not_be_used_are_refused(options, name, message, tmp_path):
    with pytest.raises(ext.PackageError, match=message):
        unary(**options).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_packages_run_without_this_packages_dependencies(python, tmp_path):
    (tmp_path / "tvm_tflite_ext").symlink_to(ROOT / "tvm_tflite_ext")
    unary().save(tmp_path / "model.tar")
    assert python("-c", USES_PACKAGE) == "(4,) float32\n"

    np.save(tmp_path / "in.npy", VECTOR)
    reports = "--print-top 1 --print-time --profile"
    printed = python(*f"-m tvm_tflite_ext run model.tar -i in.npy -o out.npz {reports}".split())
    assert "NEG#0" in printed
    assert (np.load(tmp_path / "out.npz")["output_0"] == -VECTOR).all()

    (tmp_path / "model.tflite").write_bytes(negation((4,), "x"))
    refusal = python("-m", "tvm_tflite_ext", "compile", "model.tflite", status=5)
    assert len(refusal.splitlines()) == 1


def test_a_filled_cache_serves_without_a_compiler(python, tmp_path, monkeypatch):
    model, filled = tmp_path / "model.tflite", tmp_path / "filled"
    model.write_bytes(scaling())
    monkeypatch.setenv("TVM_TFLITE_CACHE", str(filled))
    wishes = ["--input-shapes", "x:[n=1..4,2] y:[n,2]", "--inner-tensors", "2"]
    assert main(["cache", "--add", str(model), *wishes[:2]]) == 0
    assert main(["cache", "--add", str(model), *wishes]) == 0
    assert all(path.stat().st_mode & stat.S_IROTH for path in filled.iterdir())

    # As on another machine: other paths and times, and no programs.
    shutil.copytree(ROOT / "tvm_tflite_ext", tmp_path / "tvm_tflite_ext", copy_function=shutil.copy)
    monkeypatch.setenv("TVM_TFLITE_CACHE", str(filled.rename(tmp_path / "shipped")))
    monkeypatch.setenv("PATH", "")
    results, refusal = python("-c", USES_CACHE).splitlines()
    assert results == "10.0 9.0"
    assert "tvmc cache --add model.tflite" in refusal and "scale/0:[5,2]" in refusal


def test_a_wheel_installs_a_module_of_its_own_name_with_the_runtimes_licence(tmp_path):
    wheel = zipfile.ZipFile(unary().save(tmp_path / "Double-It.whl"))
    folders = {name.partition("/")[0] for name in wheel.namelist()}
    assert folders == {"double_it", "double_it-0.1.0.dist-info"}
    assert wheel.read("double_it-0.1.0.dist-info/LICENSE") == (ROOT / "LICENSE").read_bytes()
