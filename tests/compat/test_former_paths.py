"""The module paths of release 0.1.0, with the names that each offered."""

import importlib
import pickle
import subprocess
import sys

import pytest
from support import RandomModel

import tvm_tflite_ext as ext
from tvm_tflite_ext.compat.former_paths import MOVED

ERRORS = "Error ExecutionError InvalidModelError PackageError TargetError UnsupportedModelError"
# Each is also a name of the package itself.
EXPORTED = {
    "driver": "compile get_pipeline",
    "errors": ERRORS,
    "frontend.hook": "from_tflite register unregister",
    "inspection": "inspect",
    "ops.builder": "Builder",
    "ops.node": "Node",
    "ops.registry": "converter remove_converter",
    "ops.value": "Value",
    "primitives.formula": "maximum minimum where",
    "runtime.executor": "Executor",
    "runtime.package": "Package load",
    "verification": "verify",
}
OTHERS = {
    "cli.main": "main",
    "dtypes": "SUB_BYTE_BITS TYPE_NAMES numpy_type",
    "inspection": "Inspection OperatorInfo",
    "model.entry": "choose_entry",
    "model.options": "table_name",
    "model.reader": "read_model",
    "primitives.formula": "Element",
    "reference": "Reference difference varied_input",
    "runtime.emulator": "emulator_command",
    "runtime.manifest": "Manifest TensorInfo",
    "runtime.timing": "BenchmarkResult KernelTime",
    "tvmc": "TVMCException TVMCModel TVMCPackage TVMCResult compile load run tune",
    "verification": "TensorCheck Verification",
    "version": "VERSION",
}
# Where a pickle of that release looks for its classes.
PICKLED = {
    "errors": ERRORS,
    "inspection": "Inspection OperatorInfo",
    "verification": "TensorCheck Verification",
    "tvmc": "TVMCResult",
}


def module(path):
    return importlib.import_module(f"tvm_tflite_ext.{path}")


@pytest.mark.parametrize("path", EXPORTED)
def test_exported_names_are_the_same_objects(path):
    for name in EXPORTED[path].split():
        assert getattr(module(path), name) is getattr(ext, name)
        assert name in ext.__all__


@pytest.mark.parametrize("path", OTHERS)
def test_other_names_are_there(path):
    assert set(OTHERS[path].split()) <= set(dir(module(path)))


def test_every_former_path_leads_somewhere():
    for former, present in MOVED.items():
        if not hasattr(module(former), "__path__"):
            assert module(former) is module(present)
    with pytest.raises(ModuleNotFoundError):
        module("ops.no_such_module")


def test_each_way_to_import_works_first_and_loads_no_compiler():
    program = """
import sys
import tvm_tflite_ext as ext
assert ext.errors.Error is ext.Error and ext.version.VERSION == ext.__version__
from tvm_tflite_ext import tvmc
import tvm_tflite_ext.tvmc, tvm_tflite_ext.verification, tvm_tflite_ext.ops.value
import tvm_tflite_ext.ops.node as node
from tvm_tflite_ext.primitives import formula
assert ext.tvmc is tvmc and ext.verification.verify is ext.verify
assert ext.ops.value.Value is ext.Value and node.Node is ext.Node and formula.where is ext.where
assert "tvm" not in sys.modules and "ai_edge_litert" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("path", PICKLED)
def test_old_pickles_find_their_classes(path):
    for name in PICKLED[path].split():
        reference_to_class = f"ctvm_tflite_ext.{path}\n{name}\n.".encode()
        assert pickle.loads(reference_to_class) is getattr(module(path), name)


def test_errors_and_results_survive_pickling():
    for name in ERRORS.split():
        error = pickle.loads(pickle.dumps(getattr(ext, name)("the cause")))
        assert (type(error), str(error)) == (getattr(ext, name), "the cause")
    m = RandomModel()
    content = m.output(m.op("NEG", [m.x((4,))])).content()
    for result in (ext.inspect(content), ext.verify(content, runs=1)):
        assert pickle.loads(pickle.dumps(result)) == result
