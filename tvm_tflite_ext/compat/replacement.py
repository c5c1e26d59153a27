"""Serving LiteRT's Python modules to a program that imports them by their own names.

Every Python under `tvmc exec` loads this as it starts, so it imports little.
"""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

PRECISION_SETTING = "TVM_TFLITE_PRECISION"

_INTERPRETER, _COMPILED_MODEL = "tvm_tflite_ext.interpreter", "tvm_tflite_ext.compiled_model"
# Each has the names of one of our modules. TensorFlow takes tf.lite.Interpreter from the last.
_REPLACED = {
    "tflite_runtime.interpreter": _INTERPRETER,
    "ai_edge_litert.interpreter": _INTERPRETER,
    "ai_edge_litert.compiled_model": _COMPILED_MODEL,
    "tensorflow.lite.python.interpreter": _INTERPRETER,
}
_OPTIONS = ("cpu_kernel_mode", "cpu_options", "environment", "hardware_accelerator", "options")
# What stands around them where their package is not installed. None means an empty package.
_SUPPLIED = {
    "tflite_runtime": None,
    "ai_edge_litert": None,
    **{f"ai_edge_litert.{name}": _COMPILED_MODEL for name in (*_OPTIONS, "tensor_buffer")},
    "tensorflow": None,
    "tensorflow.lite": _INTERPRETER,
    "tensorflow.lite.experimental": _INTERPRETER,
    "tensorflow.lite.python": None,
}
# Programs reach these as attributes, without importing them.
_ATTRIBUTES = {"tensorflow": "lite", "tensorflow.lite": "experimental"}
_STARTUP_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


class _Loader:
    """Makes a module that has the public names of the module `ours`."""

    def __init__(self, ours: str | None) -> None:
        self._ours = ours

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if self._ours:
            ours = importlib.import_module(self._ours)
            vars(module).update({name: getattr(ours, name) for name in ours.__all__})
        if attribute := _ATTRIBUTES.get(module.__name__):
            importlib.import_module(f"{module.__name__}.{attribute}")


def _spec(name: str, ours: str | None, is_package: bool) -> ModuleSpec:
    return ModuleSpec(name, _Loader(ours), origin=__name__, is_package=is_package)  # type: ignore[arg-type]


class _Replacer:
    """Is asked before Python's own finders."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return _spec(name, _REPLACED[name], is_package=False) if name in _REPLACED else None


class _Supplier:
    """Is asked after Python's own finders, and so only for what is not installed."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _SUPPLIED or (name == "tensorflow" and not _importer_uses_lite()):
            return None
        return _spec(name, _SUPPLIED[name], is_package=True)


def _importer_uses_lite() -> bool:
    """Many programs try to import TensorFlow, and if they find it, expect all of it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__name__, "importlib")):
        if frame.f_globals["__name__"] == "importlib.util":  # It only asks what is installed.
            return False
        frame = frame.f_back
    return any("lite" in word.split(".") for word in _words(frame.f_code))


def _words(code: CodeType) -> Iterator[str]:
    """List the names and the strings in a piece of code, and in the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant


def replace_in_this_process() -> None:
    if _Replacer in sys.meta_path:
        return
    sys.meta_path.insert(0, _Replacer)
    sys.meta_path.append(_Supplier)
    for name in _REPLACED.keys() & sys.modules.keys():
        del sys.modules[name]
        importlib.import_module(name)
    # A TensorFlow that is already imported has made its own copies of the names.
    if lite := getattr(sys.modules.get("tensorflow"), "lite", None):
        lite.Interpreter = importlib.import_module(_INTERPRETER).Interpreter


def replace_in_child_processes() -> None:
    folders = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if _STARTUP_FOLDER not in folders:
        os.environ["PYTHONPATH"] = os.pathsep.join([_STARTUP_FOLDER, *filter(None, folders)])


def replace_litert() -> None:
    """From now on, serve LiteRT's interpreters from this package, here and in child processes."""
    replace_in_this_process()
    replace_in_child_processes()
