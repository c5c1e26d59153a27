"""TFLite's tensor types, and how each is held in memory."""

import functools
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.sizes import Size

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape = tuple[Size, ...]
FixedShape = tuple[int, ...]

# In the order of the schema's TensorType.
TYPE_NAMES = (
    "float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8",
    "float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4",
    "bfloat16", "int2", "uint4", "float8_e4m3fn", "float8_e5m2",
)  # fmt: skip
SUB_BYTE_BITS = {"int4": 4, "uint4": 4, "int2": 2}
NON_NUMERIC = ("string", "resource", "variant")
FLOATS = ("float32", "float16", "float64")
BYTES = ("int8", "uint8")
QUANTIZED = (*BYTES, "int16")
INDICES = ("int32", "int64")
INTEGERS = (*QUANTIZED, *INDICES, "uint16", "uint32", "uint64")
# Every integer up to this is a float32.
EXACT_FLOAT = 1 << 24

_HELD_AS = {
    "int4": "int8",
    "int2": "int8",
    "uint4": "uint8",
    "complex64": "float32",
    "complex128": "float64",
}


def type_name(code: int) -> str:
    return TYPE_NAMES[code] if 0 <= code < len(TYPE_NAMES) else f"unknown type {code}"


def held_as(name: str) -> str:
    """The element type inside an IRModule.

    Sub-byte values take a byte each, and complex ones a last axis of two.
    """
    return _HELD_AS.get(name, name)


def numpy_type(name: str) -> np.dtype[Any]:
    if name in SUB_BYTE_BITS:
        return np.dtype(held_as(name))
    if needs_ml_dtypes(name):
        return np.dtype(getattr(_ml_dtypes(name), name))
    return np.dtype(name)


def needs_ml_dtypes(name: str) -> bool:
    return name.startswith(("bfloat", "float8"))


def _ml_dtypes(wanted: str) -> ModuleType:
    """Import it on demand, so that a package with NumPy's own types needs nothing else."""
    try:
        import ml_dtypes
    except ImportError:
        raise PackageError(f"NumPy has no {wanted}; pip install ml_dtypes") from None
    return ml_dtypes


@functools.cache
def item_size(name: str) -> int:
    return numpy_type(name).itemsize


def is_float(name: str) -> bool:
    return "float" in name


def finite_range(name: str) -> tuple[Any, Any]:
    """The lowest and highest finite values of a type."""
    if name in SUB_BYTE_BITS:
        span = 1 << SUB_BYTE_BITS[name]
        return (0, span - 1) if name.startswith("u") else (-span // 2, span // 2 - 1)
    if name == "bool":
        return False, True
    if is_float(name):
        return float(np.finfo(name).min), float(np.finfo(name).max)
    return int(np.iinfo(name).min), int(np.iinfo(name).max)


def aligned_bytes(count: int) -> Array:
    """Zeros that start on a cache line, as TVM and kernels like them."""
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]
