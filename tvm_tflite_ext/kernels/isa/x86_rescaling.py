"""Two short forms of `composite.rescale` for x86, both exact.

Its two roundings are one: the result is floor(sum * factor + addend), where the addend is a little
above a half for a positive sum, and as much below it for a negative one.
"""

import numpy as np

from tvm_tflite_ext.kernels.isa.base import Factors, Rescaling, RescalingForm
from tvm_tflite_ext.kernels.isa.staircase import as_staircase
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

# Below 2, a float32 holds every multiple of this.
_GRID = 2.0**-23
# AVX-512's rounding control: towards minus infinity, and without exceptions.
_DOWNWARDS = 9


def in_floats(factors: Factors) -> Rescaling | None:
    """Four instructions of AVX-512, which can round downwards.

    The factor is a coarse part on the grid, and a fine rest. So sum * coarse is on the grid, as
    every integer is. And sum * fine + addend is below 2, so rounding it downwards passes no point
    of the grid. Neither rounding can thus change the floor.

    A channel whose numbers do not fit that can still be a staircase.
    """
    multipliers, shifts, rectified, sum_ranges = factors
    if sum_ranges is None or shifts.max() > 1:
        return None
    real = np.ldexp(multipliers.astype(np.float64), shifts - 31)
    fine = real % _GRID
    nudge = np.where(shifts < 0, np.ldexp(0.5, shifts), 0)
    addends = [0.5 + nudge] if rectified else [0.5 + nudge, 0.5 - nudge]
    rows = np.stack([real - fine, fine, *addends])
    stored = rows.astype(np.float32)
    has_small_sums = np.abs(sum_ranges).max(axis=0) * _GRID <= 1
    fits = has_small_sums & (stored == rows).all(axis=0)

    offsets = np.zeros(len(multipliers), np.int64)
    for channel in np.flatnonzero(~fits):
        lowest, highest = sum_ranges[:, channel].tolist()
        stairs = as_staircase(int(multipliers[channel]), int(shifts[channel]), lowest, highest)
        if stairs is None:
            return None
        offsets[channel] = stairs.origin
        stored[:2, channel] = stairs.slope, 0
        stored[2:, channel] = stairs.height
    return Rescaling(RescalingForm("in floats", len(stored)), list(stored.view(np.int32)), offsets)


def _rescale_in_floats(code: Code, sums: Vector, rows: Bundle) -> Vector:
    coarse, fine, *addends = (v.bits(row, "float32") for row in rows)
    real = code.let(v.cast(sums, "float32"))
    rest = multiply_add_downwards(real, fine, _addend(sums, *addends))
    return floor(multiply_add_downwards(real, coarse, rest))


def multiply_add_downwards(a: Vector, b: Vector, addend: Vector) -> Vector:
    return v.lanewise("llvm.x86.avx512.vfmadd.ps.512", a, b, addend, v.index_expr(_DOWNWARDS))


def floor(real: Vector) -> Vector:
    unused, all_lanes = v.const(0, "int32", 16), v.const(-1, "int16")
    operands = real, unused, all_lanes, v.index_expr(_DOWNWARDS)
    return v.intrinsic("llvm.x86.avx512.mask.cvtps2dq.512", "int32", 16, *operands)


def _addend(signed: Vector, upward: Vector, downward: Vector | None = None) -> Vector:
    if downward is None:
        return upward
    return tirx.Select(tirx.LT(signed, v.like(signed, 0)), downward, upward)


def in_wide_integers(factors: Factors) -> Rescaling | None:
    """Even and odd lanes multiply to 64 bits apart. The result is the high half, shifted."""
    multipliers, shifts, rectified, _ = factors
    if shifts.max() >= 0:
        return None
    half = np.int64(1 << 30)
    upward = half + (half << -shifts.astype(np.int64))
    wide_rows = [multipliers.astype(np.int64), upward]
    if not rectified:
        wide_rows.append(upward - 2 * half)
    # Each becomes two rows of int32: that of its even channels, and that of its odd ones.
    rows = [row[parity::2].copy().view(np.int32) for row in wide_rows for parity in (0, 1)]
    rows.append((-shifts - 1).astype(np.int32))
    return Rescaling(RescalingForm("in wide integers", len(rows)), rows)


def _rescale_in_wide_integers(code: Code, sums: Vector, rows: Bundle) -> Vector:
    *wide_rows, shifts = rows
    lanes = v.lanes_of(sums)
    odd_lanes = [lane | 1 for lane in range(lanes)]
    even = _rounded_product(code, sums, wide_rows[0::2])
    odd = _rounded_product(code, v.shuffle([sums], odd_lanes), wide_rows[1::2])
    high_halves = [odd_lanes[lane] + lane % 2 * lanes for lane in range(lanes)]
    return tirx.RShift(v.shuffle([even, odd], high_halves), shifts)


def _rounded_product(code: Code, sums: Vector, wide_rows: Bundle) -> Vector:
    """The even lanes times their multipliers, plus their addends, as pairs of int32."""
    multipliers, *addends = (v.bits(row, "int64") for row in wide_rows)
    product = code.let(tirx.Mul(_low_half(v.bits(sums, "int64")), _low_half(multipliers)))
    return v.bits(tirx.Add(product, _addend(product, *addends)), "int32")


def _low_half(wide: Vector) -> Vector:
    """Extended by its sign. LLVM turns a product of two of these into `pmuldq`."""
    return tirx.RShift(tirx.LShift(wide, v.like(wide, 32)), v.like(wide, 32))


WRITERS = {"in floats": _rescale_in_floats, "in wide integers": _rescale_in_wide_integers}
