"""Compile .tflite models through Apache TVM into small native libraries that give LiteRT's results.

Importing this package changes nothing and loads no compiler. A name is imported on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_tflite_ext.base.errors import (
    Error,
    ExecutionError,
    InternalError,
    InvalidModelError,
    OutOfMemoryError,
    PackageError,
    TargetError,
    UnsupportedModelError,
)
from tvm_tflite_ext.base.version import VERSION as __version__

if TYPE_CHECKING:
    from tvm_tflite_ext import cache as cache
    from tvm_tflite_ext import compiled_model as compiled_model
    from tvm_tflite_ext import interpreter as interpreter
    from tvm_tflite_ext import tvmc as tvmc
    from tvm_tflite_ext.compat.replacement import replace_litert
    from tvm_tflite_ext.convert.builder import Builder
    from tvm_tflite_ext.convert.node import Node
    from tvm_tflite_ext.convert.registry import converter, remove_converter
    from tvm_tflite_ext.convert.value import Value
    from tvm_tflite_ext.driver import compile, get_pipeline
    from tvm_tflite_ext.ir.formula import maximum, minimum, where
    from tvm_tflite_ext.model.chat_format import ChatFormat, chat_format
    from tvm_tflite_ext.plugin import from_tflite, initial_state, register, unregister
    from tvm_tflite_ext.runtime.executor import Executor
    from tvm_tflite_ext.runtime.package import Package, load
    from tvm_tflite_ext.verification.comparison import verify
    from tvm_tflite_ext.verification.inspection import inspect

# The module that defines each name.
_HOMES = {
    "compile": "driver",
    "get_pipeline": "driver",
    "from_tflite": "plugin",
    "initial_state": "plugin",
    "register": "plugin",
    "unregister": "plugin",
    "inspect": "verification.inspection",
    "ChatFormat": "model.chat_format",
    "chat_format": "model.chat_format",
    "Builder": "convert.builder",
    "Node": "convert.node",
    "converter": "convert.registry",
    "remove_converter": "convert.registry",
    "Value": "convert.value",
    "maximum": "ir.formula",
    "minimum": "ir.formula",
    "where": "ir.formula",
    "Executor": "runtime.executor",
    "Package": "runtime.package",
    "load": "runtime.package",
    "replace_litert": "compat.replacement",
    "verify": "verification.comparison",
}
_MODULES = ("cache", "compiled_model", "interpreter", "tvmc")
__all__ = [
    "Builder", "ChatFormat", "Error", "ExecutionError", "Executor", "InternalError",
    "InvalidModelError", "Node", "OutOfMemoryError", "Package", "PackageError", "TargetError",
    "UnsupportedModelError", "Value", "__version__", "chat_format", "compile", "converter",
    "from_tflite", "get_pipeline", "initial_state", "inspect", "load", "maximum", "minimum",
    "register", "remove_converter", "replace_litert", "unregister", "verify", "where",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
        return getattr(home, name)
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
