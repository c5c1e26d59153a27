"""WebAssembly with its fixed 128-bit vectors."""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.base import Factors, Isa, Rescaling, RescalingForm
from tvm_tflite_ext.kernels.isa.bundles import (
    by_register,
    in_parts,
    multiplies_shorts,
    narrows_to_bytes,
)
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector


class _PairDot(Dot):
    # V8 starts an iteration with all of its loads, and would spill sums for them.
    is_unrolled: ClassVar[bool] = False

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return tirx.Add(total, v.intrinsic("llvm.wasm.dot", "int32", 4, inputs, weights))


DOT_PAIRS = _PairDot(
    "i32x4.dot_i16x8_s", "int16", "int16", "int32", depth=2, temporaries=4, latency=1
)
# A product of 64 bits has its point here, after the first of LiteRT's two roundings.
_FRACTION_BITS = 31
# Below this, a float64 holds a product and one more bit.
_EXACT_PRODUCTS = 2**52
# Adding this leaves the nearest integer in the low bits of a float64.
_ROUNDER = 1.5 * 2**52


@dataclass(frozen=True)
class Wasm(Isa):
    def rescaling(self, factors: Factors) -> Rescaling | None:
        if factors.shifts.max() >= 0:
            return None
        return _in_doubles(factors) or _by_two_products(factors)

    def rescale(self, code: Code, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        if form.name == "in doubles":
            return _rescale_in_doubles(code, sums, tables)
        return _rescale_by_two_products(code, sums, tables, form.rectified)

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        def saturate(group: Bundle) -> Vector:
            return _saturate(group, instruction.dtype, *instruction.params)

        if narrows_to_bytes(instruction, args[0][0], self.lanes):
            return by_register(code, args[0], 4, saturate)
        if multiplies_shorts(instruction):
            multiply = functools.partial(v.lanewise, "llvm.wasm.q15mulr.sat.signed")
            return in_parts(code, multiply, args, self.lanes_for(2))
        return super().lower(code, instruction, args)


def _in_doubles(factors: Factors) -> Rescaling | None:
    """LiteRT's two roundings are one, after a nudge away from zero. Small sums keep it exact."""
    multipliers, shifts, rectified, sum_ranges = factors
    if sum_ranges is None:
        return None
    largest_products = (np.abs(sum_ranges).max(axis=0) + 1.0) * multipliers
    if largest_products.max() >= _EXACT_PRODUCTS:
        return None
    last_bits = np.ldexp(1.0, shifts - _FRACTION_BITS)
    nudges = np.ldexp(0.5, shifts)
    # Half of the last bit sends a tie upwards.
    addends = [sign * nudges + last_bits / 2 for sign in ((1,) if rectified else (1, -1))]
    # Each becomes two rows of int32: for the first two lanes of a vector, and for the last two.
    pairs = [row.reshape(-1, 2, 2) for row in (multipliers * last_bits, *addends)]
    rows = [each[:, half].ravel().view(np.int32) for each in pairs for half in (0, 1)]
    return Rescaling(RescalingForm("in doubles", len(rows)), rows)


def _rescale_in_doubles(code: Code, sums: Vector, rows: Bundle) -> Vector:
    halves = []
    for half, picks in enumerate([(0, 1, 0, 1), (2, 3, 2, 3)]):
        factor, upward, *downward = (v.bits(row, "float64") for row in rows[half::2])
        real = code.let(v.cast(v.part(code.let(v.shuffle([sums], picks)), 0, 2), "float64"))
        addend = (
            tirx.Select(tirx.LT(real, v.like(real, 0)), *downward, upward) if downward else upward
        )
        nudged = tirx.Add(tirx.Mul(real, factor), addend)
        halves.append(v.bits(tirx.Add(code.let(nudged), v.like(real, _ROUNDER)), "int32"))
    return code.let(v.shuffle(halves, (0, 2, 4, 6)))


def _by_two_products(factors: Factors) -> Rescaling:
    """All lanes must shift alike, so a product by a power of two takes the shift's place."""
    powers = 1 << (_FRACTION_BITS + factors.shifts)
    form = RescalingForm("by two products", 2, factors.rectified)
    return Rescaling(form, [factors.multipliers, powers])


def _rescale_by_two_products(code: Code, sums: Vector, rows: Bundle, rectified: bool) -> Vector:
    multipliers, powers = rows
    product = _multiply_high(code, sums, multipliers)
    if not rectified:
        # The second product rounds halves up, so negative numbers first lose one.
        product = tirx.Add(product, tirx.RShift(product, v.like(product, 31)))
    return _multiply_high(code, product, powers)


def _multiply_high(code: Code, a: Vector, b: Vector) -> Vector:
    halves = []
    for pair in zip(v.split(code.let(a), 2), v.split(code.let(b), 2), strict=True):
        product = tirx.Mul(*(v.cast(each, "int64") for each in pair))
        rounded = tirx.Add(product, v.like(product, 1 << (_FRACTION_BITS - 1)))
        halves.append(v.bits(tirx.LShift(rounded, v.like(product, 1)), "int32"))
    return code.let(v.shuffle(halves, (1, 3, 5, 7)))


def _saturate(group: Bundle, dtype: str, zero: int, low: int, high: int) -> Vector:
    """Four vectors of int32 as one of bytes."""
    pairs = group[:2], group[2:]
    shorts = [v.intrinsic("llvm.wasm.narrow.signed", "int16", 8, *pair) for pair in pairs]
    if zero:
        shorts = [v.lanewise("llvm.sadd.sat", half, v.like(half, zero)) for half in shorts]
    narrow = "llvm.wasm.narrow.signed" if dtype == "int8" else "llvm.wasm.narrow.unsigned"
    return v.within(v.intrinsic(narrow, dtype, 16, *shorts), low, high)
