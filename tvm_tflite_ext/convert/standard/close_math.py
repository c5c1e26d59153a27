"""Float32 functions that round step for step like the C library under LiteRT's reference kernels.

That is glibc up to 2.40, whose expm1f and tanhf miss the nearest float32 in up to one value of
nine. So being more accurate would not match them, and calling them would not vectorize.
"""

import math

from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import Element, multiply_add, where

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.9313812256e-01, 9.0580006145e-06
# r coth(r / 2) / 2 as a polynomial of r * r / 2, from the first power up. For no float32 does
# glibc's fifth power change a result, and neither does fusing the steps among these four.
_COTANGENT = (-3.3333335e-02, 1.5873016e-03, -7.9365076e-05, 4.0082177e-06)
# Beyond this, expm1 of a negative number and tanh of its half are at their limits.
_SATURATED = 20
_SIGN_BIT, _TWICE_ONES_BITS = -(2**31), 2 * 0x3F800000


def _expm1(x: Element) -> Element:
    """Compute exp(x) - 1 for x from -20 to 0, or from 2 to 20."""
    rounded = x * (1 / math.log(2)) + functions.EXPONENT_ROUNDER
    n = rounded - functions.EXPONENT_ROUNDER
    power = (rounded.view("int32") << 23).view("float32")
    high = multiply_add(n, -_LN2_HIGH, x)
    low = n * _LN2_LOW
    r = high - low
    lost = (high - r) - low

    half_square = r * (r * 0.5)
    series = half_square * functions.polynomial(half_square, _COTANGENT) + 1
    t = 3 - series * (r * 0.5)
    correction = half_square * ((series - t) / (6 - r * t))
    reduced = r - ((r * (correction - lost) - lost) - half_square)  # expm1 of the remainder

    # (reduced + 1) * 2**n - 1. The one comes off first or last, whichever glibc does.
    is_last = n < -1
    inverse_power = (_TWICE_ONES_BITS - power.view("int32")).view("float32")
    shifted = reduced + where(is_last, 1, 1 - inverse_power)
    return multiply_add(shifted, power, where(is_last, x.like(-1), 0))


def elu(x: Element) -> Element:
    return where(x < 0, _expm1(where(x < 0, x, 0).clamp(-_SATURATED, None)), x)


def tanh(x: Element) -> Element:
    bounded = abs(x).clamp(None, _SATURATED / 2)
    is_large = bounded >= 1
    t = _expm1(bounded * where(is_large, x.like(2), -2))
    quotient = where(is_large, 2, t) / (t + 2)
    size = where(is_large, 1 - quotient, abs(quotient))
    return (size.view("int32") | (x.view("int32") & _SIGN_BIT)).view("float32")


def logistic(x: Element) -> Element:
    """Below -9, LiteRT takes the exponential itself."""
    power = functions.rounded_exp(where(x < -9, x, -x))
    return where(x < -9, power, 1 / (power + 1))
