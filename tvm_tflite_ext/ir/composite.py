"""Operations that an instruction set may have a short form for, each with its meaning in basic operations."""

import functools
from collections.abc import Callable
from typing import Any

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.formula import (
    Element,
    Formula,
    Instruction,
    Operand,
    maximum,
    minimum,
    where,
)


def multiply_high(a: Element, b: Operand) -> Element:
    """The product of two Q31 numbers, with halves rounded up. They must not both be the lowest int32."""
    return Element("multiply_high", "int32", (a, a.like(b)))


def rounding_shift(x: Element, bits: Element | int) -> Element:
    """x / 2**bits, with halves rounded away from zero."""
    if isinstance(bits, int) and bits == 0:
        return x
    mask = (1 << bits) - 1
    return (x >> bits) + where(
        (x & mask) > x.like(mask >> 1) + where(x < 0, x.like(1), 0), x.like(1), 0
    )


def rescale(x: Element, multiplier: Element | int, shift: Element | int) -> Element:
    """int32 x * multiplier * 2**(shift - 31), rounded twice like LiteRT's MultiplyByQuantizedMultiplier."""
    if isinstance(multiplier, Element) or isinstance(shift, Element):
        shift = x.like(shift)
        return rounding_shift(multiply_high(x << maximum(shift, 0), multiplier), maximum(-shift, 0))
    if (multiplier, shift) == (1 << 30, 1):
        return x
    if shift >= 0:
        return multiply_high(x << min(shift, 31) if shift else x, multiplier)
    return Element("rescale", "int32", (x,), (multiplier, max(shift, -31)))


def saturate(
    x: Element, dtype: str, zero_point: int = 0, bounds: tuple[int, int] | None = None
) -> Element:
    """x + zero_point, clamped to `bounds` or else the type's range, as the narrower `dtype`."""
    return Element("saturate", dtype, (x,), (zero_point, *(bounds or dtypes.finite_range(dtype))))


def round_to_int(x: Element) -> Element:
    """The nearest int32, with halves away from zero. `x` must be in range."""
    return Element("round_to_int", "int32", (x,))


def leading_zeros(x: Element) -> Element:
    """Of a positive int32."""
    return Element("leading_zeros", "int32", (x,))


def _clamp(_: str, x: Element, low: Any, high: Any) -> Element:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _round_to_int(_: str, x: Element) -> Element:
    # Adding a whole half would carry the number just below one half up to one.
    almost_half = 0.5 - (2.0**-54 if x.dtype == "float64" else 2.0**-25)
    return (x + where(x < 0, x.like(-almost_half), almost_half)).astype("int32")


def _leading_zeros(_: str, x: Element) -> Element:
    # Clearing the bit below the highest keeps the conversion from rounding up to the next power of two.
    return 158 - ((x & ~(x >> 1)).astype("float32").view("int32") >> 23)


_MEANINGS: dict[str, Callable[..., Element]] = {
    "clamp": _clamp,
    "leading_zeros": _leading_zeros,
    "multiply_add": lambda _, a, b, c: a * b + c,
    "multiply_high": lambda _, a, b: (
        (a.astype("int64") * b.astype("int64") + (1 << 30)) >> 31
    ).astype("int32"),
    "rescale": lambda _, x, multiplier, shift: rounding_shift(multiply_high(x, multiplier), -shift),
    "round_to_int": _round_to_int,
    "saturate": lambda dtype, x, zero, low, high: (x.clamp(low - zero, high - zero) + zero).astype(
        dtype
    ),
}


def is_composite(op: str) -> bool:
    return op in _MEANINGS


@functools.lru_cache(maxsize=1024)
def meaning(instruction: Instruction, argument_types: tuple[str, ...]) -> Formula:
    """A composite instruction as a formula of its arguments."""
    define = _MEANINGS[instruction.op]
    return Formula.trace(
        lambda *args: define(instruction.dtype, *args, *instruction.params), argument_types
    )
