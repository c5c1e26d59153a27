"""Python runs this as it starts, wherever `tvmc exec` has put this folder on its path."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec

_FOLDER = os.path.dirname(__file__)
_ABOVE_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))
_OLDEST_PYTHON = (3, 10)


def _load(spec: "ModuleSpec | None") -> None:
    if spec and spec.loader:
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])


sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
if sys.version_info >= _OLDEST_PYTHON:
    # This Python may not have the package on its own path.
    if "tvm_tflite_ext" not in sys.modules:
        _load(PathFinder.find_spec("tvm_tflite_ext", [_ABOVE_PACKAGE]))
    from tvm_tflite_ext.compat.replacement import replace_in_this_process

    replace_in_this_process()
# This file has hidden any other of its name.
_load(PathFinder.find_spec("sitecustomize"))
