"""Float32 functions that round step for step like the C library under LiteRT's reference kernels.

That is glibc up to 2.40, whose expm1f and tanhf miss the nearest float32 in up to one value of
nine. So being more accurate would not match them, and calling them would not vectorize.
"""

import math

from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import Element, where

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 6.9313812256e-01, 9.0580006145e-06
# r coth(r / 2) / 2 as a polynomial of r * r / 2, from the highest power down to the first.
_COTANGENT = (-2.0109921e-07, 4.0082177e-06, -7.9365076e-05, 1.5873016e-03, -3.3333335e-02)
# Beyond this, expm1 of a negative number and tanh of its half are at their limits.
_SATURATED = 20


def _power_of_two(exponent: Element) -> Element:
    return ((exponent + 127) << 23).view("float32")


def _expm1(x: Element) -> Element:
    """Compute exp(x) - 1 for x from -20 to 0, or from 2 to 20."""
    n = (x * (1 / math.log(2)) + where(x < 0, -0.5, 0.5)).astype("int32")
    high = x - n.astype("float32") * _LN2_HIGH
    low = n.astype("float32") * _LN2_LOW
    r = high - low
    lost = (high - r) - low

    half_square = r * (r * 0.5)
    series = half_square * _COTANGENT[0]
    for coefficient in _COTANGENT[1:]:
        series = half_square * (series + coefficient)
    series = series + 1
    t = 3 - series * (r * 0.5)
    correction = half_square * ((series - t) / (6 - r * t))
    reduced = r - ((r * (correction - lost) - lost) - half_square)  # expm1 of the remainder

    power = _power_of_two(n)
    above = ((1 - _power_of_two(-n)) + reduced) * power
    below = where(n.equals(-1), reduced * 0.5 - 0.5, (reduced + 1) * power - 1)
    return where(n.equals(0), reduced, where(n > 0, above, below))


def elu(x: Element) -> Element:
    return where(x < 0, _expm1(where(x < 0, x, 0).clamp(-_SATURATED, None)), x)


def tanh(x: Element) -> Element:
    doubled = abs(x) * 2
    is_large = doubled >= 2
    bounded = where(doubled < _SATURATED, doubled, _SATURATED)
    t = _expm1(where(is_large, bounded, -bounded))
    quotient = where(is_large, 2, -t) / (t + 2)
    size = where(is_large, 1 - quotient, quotient)
    return where(x > 0, size, where(x < 0, -size, x))


def logistic(x: Element) -> Element:
    """Below -9, LiteRT takes the exponential itself."""
    power = functions.rounded_exp(where(x < -9, x, -x))
    return where(x < -9, power, 1 / (power + 1))
