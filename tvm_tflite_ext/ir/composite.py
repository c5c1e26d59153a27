"""Operations that an instruction set may have a short form for, each with its plain meaning."""

import functools
from collections.abc import Callable

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import (
    Element,
    Formula,
    Instruction,
    Operand,
    maximum,
    minimum,
    where,
)

# Up to here, a float32 that lies halfway between two integers has a zero as its last bit.
SMALL = 2.0**21


def multiply_high(a: Element, b: Operand) -> Element:
    """The product of two Q31 or Q15 numbers, with halves rounded up. Not both may be the lowest."""
    return Element("multiply_high", a.dtype, (a, a.like(b)))


def rounding_shift(x: Element, bits: Element | int) -> Element:
    """x / 2**bits, with halves rounded away from zero."""
    if isinstance(bits, int) and bits == 0:
        return x
    mask = (1 << bits) - 1
    one = x.like(1)
    threshold = x.like(mask >> 1) + where(x < 0, one, 0)
    return (x >> bits) + where((x & mask) > threshold, one, 0)


def rescale(x: Element, multiplier: Element | int, shift: Element | int) -> Element:
    """int32 x * multiplier * 2**(shift - 31), rounded twice like MultiplyByQuantizedMultiplier."""
    if isinstance(multiplier, Element) or isinstance(shift, Element):
        shift = x.like(shift)
        left, right = maximum(shift, 0), maximum(-shift, 0)
        return rounding_shift(multiply_high(x << left, multiplier), right)
    is_one = (multiplier, shift) == (1 << 30, 1)
    if is_one:
        return x
    if shift == 0:
        return multiply_high(x, multiplier)
    if shift > 0:
        return multiply_high(x << min(shift, 31), multiplier)
    return Element("rescale", "int32", (x,), (multiplier, max(shift, -31)))


def rescale_sum(
    x: Element, multiplier: Element, shift: Element, rectified: bool = False
) -> Element:
    """`rescale` of a layer's sum, which a pass hands to the layer's kernel.

    `rectified` promises that the rounding of negative results cannot show.
    """
    return Element("rescale_sum", "int32", (x, multiplier, shift), (rectified,))


def saturate(
    x: Element, dtype: str, zero_point: int = 0, bounds: tuple[int, int] | None = None
) -> Element:
    """x + zero_point, clamped to `bounds` or else the type's range, as the narrower `dtype`."""
    low, high = bounds or dtypes.finite_range(dtype)
    return Element("saturate", dtype, (x,), (zero_point, low, high))


def saturate_halved(x: Element, dtype: str, zero_point: int, bounds: tuple[int, int]) -> Element:
    """Half of any float32, through `round_before_saturating` and `saturate`."""
    return Element("saturate_halved", dtype, (x,), (zero_point, *bounds))


def round_to_int(x: Element) -> Element:
    """The nearest int32, with halves away from zero. `x` must be in range."""
    return Element("round_to_int", "int32", (x,))


def round_small(x: Element) -> Element:
    """`round_to_int` of a float32 that is at most `SMALL` in magnitude, which x86 does faster."""
    return Element("round_small", "int32", (x,))


def round_before_saturating(x: Element) -> Element:
    """`round_small` of any float32. Beyond `SMALL` only the side is kept, and NaN counts as low."""
    return Element("round_before_saturating", "int32", (x,))


def sine(x: Element, quarter_turns: int = 0) -> Element:
    """The sine, or with one quarter turn the cosine. Its last bit may not be the C library's."""
    return Element("sine", x.dtype, (x,), (quarter_turns,))


def inverse_root(x: Element) -> Element:
    """1 / sqrt(x). Its last two bits may be wrong."""
    return Element("inverse_root", x.dtype, (x,))


def inverse_root_estimate(x: Element) -> Element:
    """Of a positive, normal float32, within 4e-4."""
    return Element("inverse_root_estimate", x.dtype, (x,))


def logarithm(x: Element) -> Element:
    return Element("logarithm", x.dtype, (x,))


def leading_zeros(x: Element) -> Element:
    """Of a positive int32."""
    return Element("leading_zeros", "int32", (x,))


# A meaning takes the result's type, the instruction's arguments, and then its parameters.


def _clamp(_: str, x: Element, low: float | None, high: float | None) -> Element:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _erf(dtype: str, x: Element) -> Element:
    return functions.erf(x.astype("float32")).astype(dtype)


def _inverse_root(_: str, x: Element) -> Element:
    return 1 / x.call("sqrt")


def _leading_zeros(_: str, x: Element) -> Element:
    # Clearing the bit below the highest keeps the conversion from rounding up to a power of two.
    biased_exponent = (x & ~(x >> 1)).astype("float32").view("int32") >> 23
    return 31 + 127 - biased_exponent


def _logarithm(_: str, x: Element) -> Element:
    return functions.log(x)


def _multiply_add(_: str, a: Element, b: Element, c: Element) -> Element:
    return a * b + c


def _multiply_high(dtype: str, a: Element, b: Element) -> Element:
    bits = 8 * dtypes.item_size(dtype)
    product = a.astype(f"int{2 * bits}") * b.astype(f"int{2 * bits}")
    return ((product + (1 << (bits - 2))) >> (bits - 1)).astype(dtype)


def _rescale(_: str, x: Element, multiplier: int, shift: int) -> Element:
    return rounding_shift(multiply_high(x, multiplier), -shift)


def _rescale_sum(_: str, x: Element, multiplier: Element, shift: Element, __: bool) -> Element:
    return rescale(x, multiplier, shift)


def _round_before_saturating(_: str, x: Element) -> Element:
    return round_small(where(x > -SMALL, x, -SMALL).clamp(None, SMALL))


def _round_to_int(_: str, x: Element) -> Element:
    # Adding a whole half would carry the number just below one half up to one.
    almost_half = 0.5 - (2.0**-54 if x.dtype == "float64" else 2.0**-25)
    return (x + where(x < 0, x.like(-almost_half), almost_half)).astype("int32")


def _sine(_: str, x: Element, quarter_turns: int) -> Element:
    return x.call("cos" if quarter_turns else "sin")


def _saturate(dtype: str, x: Element, zero_point: int, low: int, high: int) -> Element:
    return (x.clamp(low - zero_point, high - zero_point) + zero_point).astype(dtype)


def _saturate_halved(dtype: str, x: Element, zero_point: int, low: int, high: int) -> Element:
    return saturate(round_before_saturating(x * 0.5), dtype, zero_point, (low, high))


_MEANINGS: dict[str, Callable[..., Element]] = {
    "clamp": _clamp,
    "erf": _erf,
    "inverse_root": _inverse_root,
    "inverse_root_estimate": _inverse_root,
    "leading_zeros": _leading_zeros,
    "logarithm": _logarithm,
    "multiply_add": _multiply_add,
    "multiply_high": _multiply_high,
    "power_of_two": lambda _, *args: functions.plain_power_of_two(*args),
    "rescale": _rescale,
    "rescale_sum": _rescale_sum,
    "round_before_saturating": _round_before_saturating,
    "round_small": lambda _, x: round_to_int(x),
    "round_to_int": _round_to_int,
    "saturate": _saturate,
    "saturate_halved": _saturate_halved,
    "sine": _sine,
}


def is_composite(op: str) -> bool:
    return op in _MEANINGS


@functools.lru_cache(maxsize=1024)
def meaning(instruction: Instruction, argument_types: tuple[str, ...]) -> Formula:
    """A composite instruction as a formula of its arguments."""

    def expand(*args: Element) -> Element:
        return _MEANINGS[instruction.op](instruction.dtype, *args, *instruction.params)

    return Formula.trace(expand, argument_types)
