"""Compile .tflite models through Apache TVM into small native libraries that give LiteRT's results.

Importing this package changes nothing and loads no compiler; each name is imported when it is first used.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tvm_tflite_ext.base.errors import (
    Error,
    ExecutionError,
    InvalidModelError,
    OutOfMemoryError,
    PackageError,
    TargetError,
    UnsupportedModelError,
)
from tvm_tflite_ext.base.locks import no_fork as _no_fork
from tvm_tflite_ext.base.version import VERSION as __version__
from tvm_tflite_ext.compat import former_paths

if TYPE_CHECKING:
    from tvm_tflite_ext.compat import tvmc as tvmc
    from tvm_tflite_ext.convert.builder import Builder
    from tvm_tflite_ext.convert.node import Node
    from tvm_tflite_ext.convert.registry import converter, remove_converter
    from tvm_tflite_ext.convert.value import Value
    from tvm_tflite_ext.driver import compile, get_pipeline
    from tvm_tflite_ext.ir.formula import maximum, minimum, where
    from tvm_tflite_ext.plugin import from_tflite, register, unregister
    from tvm_tflite_ext.runtime.executor import Executor
    from tvm_tflite_ext.runtime.package import Package, load
    from tvm_tflite_ext.verification.comparison import verify
    from tvm_tflite_ext.verification.inspection import inspect

_HOMES = {
    "driver": "compile get_pipeline",
    "plugin": "from_tflite register unregister",
    "verification.inspection": "inspect",
    "convert.builder": "Builder",
    "convert.node": "Node",
    "convert.registry": "converter remove_converter",
    "convert.value": "Value",
    "ir.formula": "maximum minimum where",
    "runtime.executor": "Executor",
    "runtime.package": "Package load",
    "verification.comparison": "verify",
}
__all__ = [
    "Builder", "Error", "ExecutionError", "Executor", "InvalidModelError", "Node",
    "OutOfMemoryError", "Package", "PackageError", "TargetError", "UnsupportedModelError", "Value",
    "__version__", "compile", "converter", "from_tflite", "get_pipeline", "inspect", "load",
    "maximum", "minimum", "register", "remove_converter", "unregister", "verify", "where",
]  # fmt: skip

former_paths.install()


@_no_fork()
def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    if name in former_paths.MOVED:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
