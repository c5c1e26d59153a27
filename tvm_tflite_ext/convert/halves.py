"""The 16-bit floats. They are only stored: arithmetic on them happens in float32."""

from collections.abc import Callable

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.formula import Element, where

HALVES = ("float16", "bfloat16")
ALL_FLOATS = (*dtypes.FLOATS, "bfloat16")
_SIGN_BIT, _QUIET_NAN = 0x80000000, 0x7FC00000


def widened(x: Element) -> Element:
    """A 16-bit float as float32. Other types stay."""
    if x.dtype == "bfloat16":
        return (x.view("uint16").astype("uint32") << 16).view("float32")
    return x.astype("float32") if x.dtype == "float16" else x


def narrowed(x: Element, dtype: str) -> Element:
    """Round a float32 to the nearest 16-bit float, with ties to even."""
    if dtype == "float16":
        return x.astype(dtype)
    bits = x.view("uint32")
    is_odd = (bits >> 16) & 1
    rounded = where(x.equals(x), bits + 0x7FFF + is_odd, (bits & _SIGN_BIT) | _QUIET_NAN)
    return (rounded >> 16).astype("uint16").view(dtype)


def in_float32(function: Callable[..., Element]) -> Callable[..., Element]:
    """Extend a function to elements that are 16-bit floats."""

    def wrapper(*elements: Element) -> Element:
        dtype = elements[0].dtype
        if dtype not in HALVES:
            return function(*elements)
        result = function(*map(widened, elements))
        return narrowed(result, dtype) if result.dtype == "float32" else result

    return wrapper
