"""The fixed-point functions behind LiteRT's quantized softmax, division, normalization and LSTM.

Numbers are int32 elements that hold `bits` bits, with the sign and `integer_bits` bits before the
binary point.
"""

import math

from tvm_tflite_ext.ir.composite import leading_zeros, multiply_high, rounding_shift
from tvm_tflite_ext.ir.formula import Element, Operand, maximum, minimum, where


def product(a: Element, b: Operand, bits: int = 32) -> Element:
    """The result has as many integer bits as both factors together."""
    return multiply_high(a, b) if bits == 32 else (a * b + (1 << 14)) >> 15


def shift_left(x: Element, amount: Element | int, bits: int = 32) -> Element:
    """Saturates."""
    largest = (1 << (bits - 1)) - 1
    if bits == 16:
        return (x << amount).clamp(-largest - 1, largest)
    limit = x.like(largest) >> amount
    return where(x > limit, largest, where(x < -limit, -largest - 1, x << amount))


def _constant(real: float, integer_bits: int = 0, bits: int = 32) -> int:
    """16-bit constants are rounded from the 32-bit ones."""
    wide = round(abs(real) * 2 ** (31 - integer_bits))
    return int(math.copysign(wide if bits == 32 else (wide + (1 << 15)) >> 16, real))


def exp_of_negative(x: Element, integer_bits: int, bits: int = 32) -> Element:
    """A Taylor series around -1/8 for the remainder modulo 1/4, times a factor per higher bit."""
    fraction_bits = bits - 1 - integer_bits
    one = (1 << (bits - 1)) - 1
    quarter = 1 << (fraction_bits - 2)
    remainder = (x & (quarter - 1)) - quarter
    t = (remainder << integer_bits) + (1 << (bits - 4))
    square = product(t, t, bits)
    higher = rounding_shift(product(square, square, bits), 2) + product(square, t, bits)
    series = t + rounding_shift(product(higher, _constant(1 / 3, 0, bits), bits) + square, 1)
    center = _constant(math.exp(-1 / 8), 0, bits)
    result = product(series, center, bits) + center
    if bits == 16:
        result = minimum(result, one)
    for exponent in range(-2, min(integer_bits, 5)):
        factor = _constant(math.exp(-(2.0**exponent)), 0, bits)
        is_set = ((remainder - x) & (1 << (fraction_bits + exponent))) > 0
        result = where(is_set, product(result, factor, bits), result)
    if integer_bits > 5:
        result = where(x < -(32 << fraction_bits), 0, result)
    return where(x.equals(0), one, result)


def inverse(x: Element, bits: int = 32) -> Element:
    """1 / x for x in [1/2, 1), with two integer bits, by three Newton steps."""
    estimate = product(x, _constant(-32 / 17, 2, bits), bits) + _constant(48 / 17, 2, bits)
    one = 1 << (bits - 3)
    for _ in range(3):
        error = one - product(x, estimate, bits)
        estimate = estimate + (product(estimate, error, bits) << 2)
    return estimate


def _inverse_of_half_sum(x: Element, bits: int) -> Element:
    return inverse((x >> 1) + (1 << (bits - 2)), bits)


def reciprocal(x: Element) -> tuple[Element, Element]:
    """Find r and k with 1 / x = r * 2**(-31 - k), for a positive integer x."""
    headroom = leading_zeros(x) - 1
    return shift_left(inverse(x << headroom), 1), 30 - headroom


def logistic16(x: Element) -> Element:
    """The input has three integer bits, and the result has none."""
    upper = shift_left(_inverse_of_half_sum(exp_of_negative(-abs(x), 3, 16), 16), 1, 16)
    return where(x > 0, upper, where(x < 0, 32767 - upper, 1 << 14))


def tanh16(x: Element, integer_bits: int) -> Element:
    falling = exp_of_negative(-abs(x), integer_bits + 1, 16)
    upper = shift_left(_inverse_of_half_sum(falling, 16) - (1 << 13), 2, 16)
    return where(x > 0, upper, where(x < 0, -upper, 0))


def inverse_root(x: Element) -> tuple[Element, Element]:
    """The multiplier and shift of 1 / sqrt(x), for a whole number x, by five Newton steps."""
    pairs = ((leading_zeros(maximum(x, 1)) - 1) >> 1) - 1
    normal = where(pairs < 0, x >> 2, x << (maximum(pairs, 0) << 1))
    half = rounding_shift(normal >> 1, 1)
    estimate = x.like(1 << 28)
    for _ in range(5):
        cube = shift_left(product(product(estimate, estimate), estimate), 6)
        estimate = shift_left(product(estimate, 3 << 27) - product(half, cube), 3)
    value = product(estimate, _constant(math.sqrt(0.5))) << maximum(pairs - 11, 0)
    return where(x > 1, value, 2**31 - 1), where(x > 1, minimum(pairs - 11, 0), 0)


def logarithm(x: Element, integer_bits: int, result_bits: int) -> Element:
    """ln x for x >= 1: a power of sqrt(2) is split off, and a rational function gives the rest."""
    point = 30 - result_bits
    quarter = 1 << (point - 2)
    fourth_root = 2**0.25
    root_half = _constant(math.sqrt(0.5))

    # x is normalized as it is, and after a division by sqrt(2). The smaller mantissa is taken.
    zeros = leading_zeros(x)
    scaled_zeros = leading_zeros(product(x, root_half)) - 1
    mantissa = shift_left(product(x << (zeros - 1), root_half), 1)
    r = minimum(mantissa, shift_left(x, scaled_zeros))
    exponent = ((integer_bits - zeros) << point) + quarter
    scaled_exponent = ((integer_bits - scaled_zeros) << point) - quarter
    power = maximum(exponent, scaled_exponent)

    center = _constant(1 / fourth_root)
    p = ((r.astype("int64") + center + 1) >> 1).astype("int32")
    q = (r - center) << 1
    square = product(q, q)
    numerator = product(q, r) + product(product(q, square), _constant(11 / 240 * fourth_root))
    linear = q + _constant(2 / fourth_root - fourth_root)
    quadratic = linear + product(square, _constant(fourth_root / 20))
    denominator = product(p, quadratic) + product(q, _constant(fourth_root / 4))
    over_denominator = shift_left(_inverse_of_half_sum(denominator, 32), 1)
    ratio = product(rounding_shift(numerator, result_bits + 1), over_denominator)
    return shift_left(product(power, _constant(math.log(2))) + ratio, 1)
