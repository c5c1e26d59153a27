"""Transcendental functions in basic operations, which vectorize where the C library's do not.

Each is within a few units in the last place of a float32, except `gelu`, which is within 3e-7.
"""

import math
from collections.abc import Sequence

from tvm_tflite_ext.ir.formula import Element, multiply_add, where

SMALLEST_FLOAT = 2.0**-126
# No element of a row exceeds its norm, so with this one an int16 holds each after rounding.
INT16_NORM = 32_700
# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH
# Adding this leaves the nearest integer, plus the exponent bias, in the low bits of a float32.
EXPONENT_ROUNDER = 1.5 * 2**23 + 127
# The same without the bias.
EVEN_ROUNDER = 1.5 * 2**23
_WIDE_ROUNDER = 1.5 * 2**52 + 1023
_ROUNDER_BITS = 0x4B400000 + 127
_SQRT_HALF_BITS = 0x3F3504F3
# 2**x from -0.5 to 0.5, interpolated at Chebyshev points. It is within 6e-11.
_POWER_OF_TWO = (
    0.9999999999596, 0.6931471805568, 0.240226512135, 0.05550410906318,
    0.009618025613598, 0.001333347848089, 0.000154697291407, 1.530369900138e-05,
)  # fmt: skip
# By their degree, the same within 1e-7 and within 1e-4. Both are exact at zero.
_SHORT_POWERS_OF_TWO = {
    5: (1, 0.693146978, 0.24022242, 0.0555073377, 0.00967152039, 0.00132647461),
    3: (1, 0.693282932, 0.242210968, 0.055008931),
}
# Below this, a power of two has an exponent field of zero, and so is zero.
_LOWEST_LOGARITHM = -127 * math.log(2)
# tanh(x) / x as a quotient of two polynomials of x * x. From `_TANH_REACH` on it rounds to one.
_TANH_REACH = 10
_TANH_NUMERATOR = (1, 0.134032061, 0.00352192791, 2.10435784e-05, 1.39618154e-08)
_TANH_DENOMINATOR = (1, 0.467365307, 0.0259771846, 0.000332873905, 8.02378839e-07)
# (sin(x) - x) / x**3 as a polynomial of x * x, up to a right angle.
_SINE = (-0.166666595, 0.00833306413, -0.000198094371, 2.60539318e-06)
# Pi in three parts. Up to `_LARGEST_NEAR_ANGLE`, the multiples of the first two are exact.
_PI_PARTS = (201 / 64, 2029 / 2**21, math.pi - 201 / 64 - 2029 / 2**21)
_LARGEST_NEAR_ANGLE = 12_000
# The base-2 logarithm of the normal distribution's tail, fitted for the least error of GELU.
_GELU_REACH = 6
_LOG_OF_TAIL = (
    -0.999999351, -1.15113672, -0.458969703, -0.0531513951,
    0.00791661223, -0.000720606335, 2.76803048e-05,
)  # fmt: skip
# erfc for |x| below and above one, interpolated at Chebyshev points.
_ERFC_NEAR = (-1.12837913, 0.376123438, -0.112803167, 0.0267150542, -0.00492176203, 0.000564805987)
_ERFC_FAR = (
    0.56434269, 0.561912522, 0.288740753, -0.210215293, -1.36836003, 2.03594671, -0.90501967,
)  # fmt: skip


def polynomial(x: Element, coefficients: Sequence[float]) -> Element:
    """Coefficients go from the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = multiply_add(result, x, coefficient)
    return result


def _reduce(x: Element) -> tuple[Element, Element]:
    """x = n ln 2 + r. Returns the biased n in the low bits of an int32, and e**r."""
    rounded = multiply_add(x, 1 / math.log(2), EXPONENT_ROUNDER)
    n = rounded - EXPONENT_ROUNDER
    r = multiply_add(n, -_LN2_LOW, multiply_add(n, -_LN2_HIGH, x))
    return rounded.view("int32"), polynomial(r, [1 / math.factorial(k) for k in range(7)])


def _short_power_of_two(x: Element, gain: float, degree: int = 5) -> tuple[Element, Element]:
    """Two factors of 2 ** (x * gain), for an exponent from -127 to 128."""
    rounded = multiply_add(x, gain, EXPONENT_ROUNDER)
    rest = multiply_add(x, gain, EXPONENT_ROUNDER - rounded)
    whole = (rounded.view("int32") << 23).view("float32")
    return polynomial(rest, _SHORT_POWERS_OF_TWO[degree]), whole


def power_of_two(
    x: Element, gain: float = 1, lowest: float | None = None, degree: int = 5
) -> Element:
    """2 ** (x * gain), for an exponent from -127 to 128. Below a `lowest` x, it is zero."""
    return Element("power_of_two", x.dtype, (x,), (gain, lowest, degree))


def plain_power_of_two(x: Element, gain: float, lowest: float | None, degree: int) -> Element:
    bounded = x if lowest is None else x.clamp(lowest, None)
    fraction, whole = _short_power_of_two(bounded, gain, degree)
    return fraction * whole


def exp_of_negative(x: Element, is_rough: bool = False) -> Element:
    """For x <= 0. Subnormal results become zero, and a rough one errs by about 1e-4."""
    return power_of_two(x, 1 / math.log(2), _LOWEST_LOGARITHM, degree=3 if is_rough else 5)


def exp(x: Element) -> Element:
    if x.dtype != "float32":
        return x.call("exp")
    biased, fraction = _reduce(x.clamp(-104, 89))
    # Two half-sized powers reach both the subnormal numbers and infinity.
    doubled = biased - (_ROUNDER_BITS - 2 * 127)
    half = doubled >> 1
    return fraction * (half << 23).view("float32") * ((doubled - half) << 23).view("float32")


def rounded_exp(x: Element) -> Element:
    """Computed in float64, so that it is almost always the nearest float32, like C's."""
    if x.dtype != "float32":
        return x.call("exp")
    wide = x.clamp(-104, 89).astype("float64")
    rounded = multiply_add(wide, 1 / math.log(2), _WIDE_ROUNDER)
    rest = multiply_add(wide, 1 / math.log(2), _WIDE_ROUNDER - rounded)
    # The even and odd terms are summed apart, which halves the chain that each step waits on.
    even, odd = (polynomial(rest * rest, _POWER_OF_TWO[first::2]) for first in (0, 1))
    fraction = multiply_add(odd, rest, even)
    return (fraction * (rounded.view("int64") << 52).view("float64")).astype("float32")


def log_of_normal(x: Element, less_bits: Element | int = 0) -> Element:
    """The logarithm of x / 2**less_bits, where `x` is a positive, normal float32."""
    bits = x.view("int32")
    # This centres the mantissa on one.
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = (bits - (exponent << 23)).view("float32")
    s = (mantissa - 1) / (mantissa + 1)
    of_mantissa = s * polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)])
    return multiply_add((exponent - less_bits).astype("float32"), math.log(2), of_mantissa)


def log(x: Element) -> Element:
    if x.dtype != "float32":
        return x.call("log")
    tiny = x < SMALLEST_FLOAT
    if_finite = log_of_normal(where(tiny, x * 2.0**24, x), less_bits=where(tiny, 24, 0))
    otherwise = where(x.equals(0), -math.inf, math.nan)
    return where(x > 0, where(x < math.inf, if_finite, x), otherwise)


def is_not_positive_normal(x: Element) -> Element:
    """Adding one to the exponent makes an infinity negative, and normal numbers the greatest."""
    exponent_one = 1 << 23
    return x.view("int32") + exponent_one < 2 * exponent_one


def refined_inverse_root(x: Element, estimate: Element) -> Element:
    """One step of Newton's method, which doubles the number of right bits."""
    excess = multiply_add(x * estimate, estimate, -1)
    return multiply_add(estimate * -0.5, excess, estimate)


def logistic(x: Element) -> Element:
    """At the lower bound the power is infinite, and at the upper one it is zero."""
    x = x.clamp(-128 * math.log(2), -_LOWEST_LOGARITHM)
    fraction, whole = _short_power_of_two(x, -1 / math.log(2))
    return 1 / multiply_add(fraction, whole, 1)


def tanh(x: Element) -> Element:
    x = x.clamp(-_TANH_REACH, _TANH_REACH)
    numerator, denominator = (
        polynomial(x * x, each) for each in (_TANH_NUMERATOR, _TANH_DENOMINATOR)
    )
    return (x * numerator / denominator).clamp(-1, 1)


def near_sine(x: Element, quarter_turns: int) -> Element:
    """The sine of `x` plus zero or one quarter turn, where |x| is at most `_LARGEST_NEAR_ANGLE`."""
    # x is a whole or a half number of half turns, and a rest of at most a right angle.
    if quarter_turns:
        rounded = multiply_add(x, 1 / math.pi, 0.5) + EVEN_ROUNDER
        half_turns = (rounded - EVEN_ROUNDER) - 0.5
    else:
        rounded = multiply_add(x, 1 / math.pi, EVEN_ROUNDER)
        half_turns = rounded - EVEN_ROUNDER
    rest = x
    for part in _PI_PARTS:
        rest = multiply_add(half_turns, -part, rest)
    # Each half turn changes the sign.
    rest = (rest.view("int32") ^ (rounded.view("int32") << 31)).view("float32")
    return multiply_add(rest * (rest * rest), polynomial(rest * rest, _SINE), rest)


def is_far_angle(x: Element) -> Element:
    return abs(x) > _LARGEST_NEAR_ANGLE


def nearest_int16(x: Element) -> Element:
    """Of a float32 within its range. Any other, such as a NaN, gives some number."""
    return (x + EVEN_ROUNDER).view("int32").astype("int16")


def nearest_int16_pair(low: Element, high: Element, gain: Element) -> Element:
    """`nearest_int16` of two numbers times the gain, as the halves of a float32's bits."""
    low, high = (multiply_add(x, gain, EVEN_ROUNDER).view("int32") for x in (low, high))
    return ((low & 0xFFFF) | (high << 16)).view("float32")


def scale_for_norm(sum_of_squares: Element, terms: int, norm: float) -> Element:
    """What so many terms are divided by, so that their Euclidean norm is at most `norm`."""
    # Squares that were too small for a float still count.
    return (sum_of_squares + terms * SMALLEST_FLOAT).call("sqrt") * (1 / norm)


def gelu(x: Element) -> Element:
    """The positive part of x, less |x| times the normal distribution's tail beyond |x|."""
    size = abs(x).clamp(None, _GELU_REACH)
    tail = power_of_two(polynomial(size, _LOG_OF_TAIL))
    # As in LiteRT, this is NaN for minus infinity.
    positive_part = multiply_add(abs(x), 0.5, x * 0.5)
    return multiply_add(-size, tail, positive_part)


def close_erfc(x: Element) -> Element:
    """Mostly the nearest float32."""
    near = polynomial(x * x, _ERFC_NEAR)
    t = 1 / (abs(x) + 1)
    far = polynomial(t, _ERFC_FAR)
    tail = t * far * exp_of_negative(-x * x)
    return where(abs(x) < 1, x * near + 1, where(x < 0, 2 - tail, tail))


def erf(x: Element) -> Element:
    """Near zero, one less the complement would lose all its digits."""
    return where(abs(x) < 1, -x * polynomial(x * x, _ERFC_NEAR), 1 - close_erfc(x.clamp(-9, 9)))
