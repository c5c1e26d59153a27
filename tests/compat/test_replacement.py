"""Programs that import LiteRT by its own names, under `tvmc exec`."""

import os
import subprocess
import sys

import pytest
from pages import ROOT

EXEC = [sys.executable, "-m", "tvm_tflite_ext", "exec", "--"]
OURS = "tvm_tflite_ext.compat.litert.interpreter"
SHOW = "from ai_edge_litert.interpreter import Interpreter; print(Interpreter.__module__)"
ALL_NAMES = f"""
import subprocess, sys
import tensorflow as tf
import tflite_runtime.interpreter
from ai_edge_litert import compiled_model, schema_py_generated
from tensorflow.lite.python.interpreter import Interpreter

assert tf.lite.Interpreter is tflite_runtime.interpreter.Interpreter is Interpreter
assert tf.lite.experimental.OpResolverType.AUTO
assert compiled_model.CompiledModel.__module__.startswith("tvm_tflite_ext")
assert "site-packages" in schema_py_generated.__file__
subprocess.run([sys.executable, "-c", {SHOW!r}])
"""
WANTS_ALL_OF_TENSORFLOW = """
import importlib.util
print(importlib.util.find_spec("tensorflow"))
try:
    import tensorflow
except ImportError:
    print("absent")
"""


def printed(*command, folder=None):
    folders = [str(each) for each in (folder, ROOT) if each]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.check_output(command, text=True, env=environment).split()


def test_each_name_is_ours_in_child_processes_too():
    assert printed(*EXEC, sys.executable, "-c", ALL_NAMES) == [OURS]


def test_a_program_that_wants_all_of_tensorflow_finds_none():
    assert printed(*EXEC, sys.executable, "-c", WANTS_ALL_OF_TENSORFLOW) == ["None", "absent"]


def test_an_installed_tensorflow_and_a_sitecustomize_keep_the_rest(tmp_path):
    files = {
        "sitecustomize.py": "print('customized')",
        "tensorflow/__init__.py": "from tensorflow import lite\nkeras = 'theirs'",
        "tensorflow/lite/__init__.py": "from tensorflow.lite.python.interpreter import Interpreter",
        "tensorflow/lite/python/interpreter.py": "class Interpreter: ...",
    }
    (tmp_path / "tensorflow/lite/python").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    program = "import tensorflow as tf; print(tf.keras, tf.lite.Interpreter.__module__)"
    found = printed(*EXEC, sys.executable, "-uc", program, folder=tmp_path)
    assert found[-3:] == ["customized", "theirs", OURS]


def test_one_call_does_the_same_and_nothing_changes_before_it():
    child = f"subprocess.run([sys.executable, '-c', {SHOW!r}])"
    program = f"import subprocess, sys, tvm_tflite_ext as ext; {SHOW}; ext.replace_litert(); {SHOW}"
    found = printed(sys.executable, "-uc", f"{program}; {child}")
    assert found == ["ai_edge_litert.interpreter", OURS, OURS]


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [(["sh", "-c", "exit 7"], 7, ""), (["no such"], 4, "cannot run"), ([], 2, "name a program")],
)
def test_the_exit_code_is_the_programs(command, status, message):
    done = subprocess.run([*EXEC, *command], capture_output=True, text=True)
    assert done.returncode == status
    assert message in done.stderr
