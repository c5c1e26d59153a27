"""WebAssembly with its fixed 128-bit vectors."""

import functools
from dataclasses import dataclass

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
    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return tirx.Add(total, v.intrinsic("llvm.wasm.dot", "int32", 4, inputs, weights))


DOT_PAIRS = _PairDot(
    "i32x4.dot_i16x8_s", "int16", "int16", "int32", depth=2, temporaries=3, latency=1
)
# A product of 64 bits has its point here, after the first of LiteRT's two roundings.
_FRACTION_BITS = 31


@dataclass(frozen=True)
class Wasm(Isa):
    def rescaling(self, factors: Factors) -> Rescaling | None:
        """All lanes must shift alike, so a product by a power of two takes the shift's place."""
        multipliers, shifts, rectified, _ = factors
        if shifts.max() >= 0:
            return None
        powers = 1 << (_FRACTION_BITS + shifts)
        return Rescaling(RescalingForm("by two products", 2, rectified), [multipliers, powers])

    def rescale(self, code: Code, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        multipliers, powers = tables
        product = _multiply_high(code, sums, multipliers)
        if not form.rectified:
            # The second product rounds halves up, so negative numbers first lose one.
            product = tirx.Add(product, tirx.RShift(product, v.like(product, 31)))
        return _multiply_high(code, product, powers)

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        def saturate(group: Bundle) -> Vector:
            return _saturate(group, instruction.dtype, *instruction.params)

        if narrows_to_bytes(instruction, args[0][0], self.lanes):
            return by_register(code, args[0], 4, saturate)
        if multiplies_shorts(instruction):
            multiply = functools.partial(v.lanewise, "llvm.wasm.q15mulr.sat.signed")
            return in_parts(code, multiply, args, self.lanes_for(2))
        return super().lower(code, instruction, args)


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
