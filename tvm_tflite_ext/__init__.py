"""Compile .tflite models through Apache TVM into small native libraries that give LiteRT's results.

Importing this package changes nothing and loads no compiler; each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_tflite_ext.errors import (
    Error,
    ExecutionError,
    InvalidModelError,
    PackageError,
    TargetError,
    UnsupportedModelError,
)
from tvm_tflite_ext.version import VERSION as __version__

if TYPE_CHECKING:
    from tvm_tflite_ext.driver import compile, get_pipeline
    from tvm_tflite_ext.frontend.hook import from_tflite, register, unregister
    from tvm_tflite_ext.inspection import inspect
    from tvm_tflite_ext.ops.builder import Builder
    from tvm_tflite_ext.ops.node import Node
    from tvm_tflite_ext.ops.registry import converter, remove_converter
    from tvm_tflite_ext.ops.value import Value
    from tvm_tflite_ext.primitives.formula import maximum, minimum, where
    from tvm_tflite_ext.runtime.executor import Executor
    from tvm_tflite_ext.runtime.package import Package, load
    from tvm_tflite_ext.verification import verify

_HOMES = {
    "driver": "compile get_pipeline",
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
__all__ = [
    "Builder", "Error", "ExecutionError", "Executor", "InvalidModelError", "Node", "Package", "PackageError",
    "TargetError", "UnsupportedModelError", "Value", "__version__", "compile", "converter", "from_tflite",
    "get_pipeline", "inspect", "load", "maximum", "minimum", "register", "remove_converter", "unregister", "verify",
    "where",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
