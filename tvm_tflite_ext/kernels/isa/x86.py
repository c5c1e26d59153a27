"""x86-64: SSE2, AVX2 and AVX-512, with or without VNNI."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.composite import SMALL
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa import x86_rescaling
from tvm_tflite_ext.kernels.isa.base import Factors, Isa, Rescaling, RescalingForm, Turns
from tvm_tflite_ext.kernels.isa.bundles import (
    by_register,
    each,
    in_parts,
    is_byte_table,
    multiplies_shorts,
    narrows_to_bytes,
)
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector
from tvm_tflite_ext.kernels.language.view import View

# LLVM's names, by the 32-bit lanes of a vector. All but the last work within 128-bit parts.
_INTRINSICS = {
    "pmaddwd": {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"},
    "pmaddubsw": {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"},
    "packssdw": {4: "sse2.packssdw.128", 8: "avx2.packssdw", 16: "avx512.packssdw.512"},
    "packsswb": {4: "sse2.packsswb.128", 8: "avx2.packsswb", 16: "avx512.packsswb.512"},
    "packuswb": {4: "sse2.packuswb.128", 8: "avx2.packuswb", 16: "avx512.packuswb.512"},
    "pmulhrsw": {8: "avx2.pmul.hr.sw", 16: "avx512.pmul.hr.sw.512"},
    "pshufb": {4: "ssse3.pshuf.b.128", 8: "avx2.pshuf.b", 16: "avx512.pshuf.b.512"},
    "vpdpbusd": {4: "avx512.vpdpbusd.128", 8: "avx512.vpdpbusd.256", 16: "avx512.vpdpbusd.512"},
    "vpdpwssd": {4: "avx512.vpdpwssd.128", 8: "avx512.vpdpwssd.256", 16: "avx512.vpdpwssd.512"},
    "vpermi2b": {16: "avx512.vpermi2var.qi.512"},
}
# A table of 256 bytes, as `pshufb` and as `vpermi2b` take it.
_SHUFFLED_TABLE = Layout(half=2, row=8, entry=16)
_PERMUTED_TABLE = Layout(half=2, register=2, entry=64)
# Operands of AVX-512's instructions.
_ALL_LANES, _USUAL_ROUNDING, _DOWN = v.const(-1, "int16"), v.const(4, "int32"), v.const(9, "int32")
# 2**x from zero to one, by the degree and from the highest power down.
_POWERS_OF_FRACTION = {
    5: (0.00186712629, 0.0090170383, 0.0557999075, 0.240164452, 0.693151312, 1),
    3: (0.0770660193, 0.227646108, 0.695116536, 1),
}


def instruction(name: str, dtype: str, *args: Vector) -> Vector:
    """One of `_INTRINSICS`, as wide as its arguments."""
    intrinsic = _INTRINSICS[name][v.lanes_as(args[0], "int32")]
    return v.intrinsic(f"llvm.x86.{intrinsic}", dtype, v.lanes_as(args[0], dtype), *args)


class _ShortDot(Dot):
    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return tirx.Add(total, instruction("pmaddwd", "int32", inputs, weights))


class _VnniDot(Dot):
    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return instruction(self.name, "int32", total, inputs, weights)


class _UnsignedWeightsDot(Dot):
    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return instruction("vpdpbusd", "int32", total, weights, inputs)


class _NibbleDot(Dot):
    """Products with weights of 4 bits are so small that 16 of them fit int16."""

    most_units: ClassVar[int | None] = 8

    def takes(self, weights: Array | None, run: int) -> bool:
        return weights is not None and run % 32 == 0 and -8 <= weights.min() <= weights.max() < 8

    @property
    def part_type(self) -> str:
        return "int16"

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        return tirx.Add(total, instruction("pmaddubsw", "int16", weights, inputs))

    def whole(self, total: Vector) -> Vector:
        return instruction("pmaddwd", "int32", total, v.like(total, 1))


FMA = Dot("vfmadd", "float32", "float32", "float32")
PMADDWD = _ShortDot("pmaddwd", "int16", "int16", "int32", depth=2, temporaries=1, latency=1)
VPDPBUSD = _VnniDot("vpdpbusd", "uint8", "int8", "int32", depth=4)
VPDPBUSD_SWAPPED = _UnsignedWeightsDot("vpdpbusd", "int8", "uint8", "int32", depth=4)
VPDPWSSD = _VnniDot("vpdpwssd", "int16", "int16", "int32", depth=2)
PMADDUBSW = _NibbleDot(
    "pmaddubsw", "int8", "uint8", "int32", depth=4, temporaries=2, latency=1, sum_parts=2
)


@dataclass(frozen=True)
class X86(Isa):
    # Zen 4 runs a 512-bit instruction as two halves, so half-empty vectors cost it their full time.
    splits_vectors: bool = False

    @property
    def lanes_at_once(self) -> int:
        return 8 if self.splits_vectors else self.lanes

    @property
    def _has_few_registers(self) -> bool:
        """Before AVX-512, a long formula's constants crowd its vectors out."""
        return self.registers == 16

    @property
    def longest_fused_function(self) -> int:
        return 30 if self._has_few_registers else super().longest_fused_function

    @property
    def for_long_maps(self) -> Isa:
        return replace(self, turns=Turns(6, "x")) if self._has_few_registers else self

    @property
    def spill_alignment(self) -> int | None:
        """The stack is aligned to 16 bytes, so half of AVX2's spills could straddle two lines."""
        return 32 if self._has_few_registers and self.lanes == 8 else None

    def estimates_roots(self, lanes: int) -> bool:
        return self.lanes >= 8 and lanes % 8 == 0

    def fitting(self, channels: int) -> Isa:
        ends_half_empty = 0 < channels % 16 <= 8
        few_channels = 40 if self.splits_vectors else 8
        if self.lanes == 16 and ends_half_empty and channels <= few_channels:
            return replace(self, lanes=8)
        return self

    def unmasked(self, code: Code, loaded: Bundle) -> Bundle:
        """A load with an empty mask brings no page in, and is 80 times slower while that is out."""
        dtype = v.element_of(loaded[0])
        if self.lanes < 16 or v.lanes_as(loaded[0], "uint8") % 16:
            return loaded
        return code.let_all(v.bits(v.fenced(v.bits(each, "float32")), dtype) for each in loaded)

    def rescaling(self, factors: Factors) -> Rescaling | None:
        short_form = x86_rescaling.in_floats(factors) if self.lanes == 16 else None
        return short_form or x86_rescaling.in_wide_integers(factors)

    def rescale(self, code: Code, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        return x86_rescaling.WRITERS[form.name](code, sums, tables)

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        first = args[0][0]

        def saturate(group: Bundle) -> Vector:
            return _to_bytes(_to_shorts(group), instruction.dtype, *instruction.params)

        def saturate_halved(group: Bundle) -> Vector:
            return _to_bytes(_halved_shorts(code, group), instruction.dtype, *instruction.params)

        def look_up(group: Bundle) -> Vector:
            table = np.array(instruction.params, instruction.dtype).view(np.int8)
            method = _look_up_by_permuting if self.has_fast_tables else _look_up_by_shuffling
            return v.bits(method(code, v.join(group), table), instruction.dtype)

        if narrows_to_bytes(instruction, first, self.lanes):
            return by_register(code, args[0], 4, saturate)
        if instruction.op == "round_small" and v.lanes_of(first) >= 4:
            return each(code, _round_small, args)
        if instruction.op == "round_before_saturating" and v.lanes_of(first) >= 4:
            # The instruction gives the lowest int32 for NaN and for all that is out of range.
            return each(code, lambda x: _round_small(code.let(_at_most_small(x))), args)
        # SSE2 has none of the instructions below.
        if self.lanes < 8:
            return super().lower(code, instruction, args)
        if instruction.op == "saturate_halved" and v.lanes_of(first) == self.lanes:
            return by_register(code, args[0], 4, saturate_halved)
        if is_byte_table(instruction, first):
            return by_register(code, args[0], self.lanes_for(1) // v.lanes_of(first), look_up)
        if multiplies_shorts(instruction):
            return in_parts(code, _multiply_high_shorts, args, self.lanes_for(2))
        if instruction.op == "inverse_root_estimate":
            lanes = 16 if self.lanes == 16 and v.lanes_of(first) % 16 == 0 else 8
            return in_parts(code, _estimate_inverse_root, args, lanes)
        if instruction.op == "power_of_two" and v.lanes_of(first) == self.lanes == 16:
            return each(code, lambda x: _power_of_two(code, x, *instruction.params), args)
        return super().lower(code, instruction, args)


def _multiply_high_shorts(a: Vector, b: Vector) -> Vector:
    return instruction("pmulhrsw", "int16", a, b)


def _round_small(x: Vector) -> Vector:
    """Setting the last bit moves a half away from zero, and no other number onto or across one."""
    nudged = tirx.BitwiseOr(v.bits(x, "int32"), v.const(1, "int32", v.lanes_of(x)))
    return v.intrinsic("llvm.lrint", "int32", v.lanes_of(x), v.bits(nudged, "float32"))


def _at_most_small(x: Vector) -> Vector:
    """NaN stays."""
    limit = v.like(x, SMALL)
    return tirx.Select(tirx.LT(limit, x), limit, x)


def _estimate_inverse_root(x: Vector) -> Vector:
    if v.lanes_of(x) == 16:
        return v.lanewise("llvm.x86.avx512.rsqrt14.ps.512", x, x, _ALL_LANES)
    return v.lanewise("llvm.x86.avx.rsqrt.ps.256", x)


def _power_of_two(code: Code, x: Vector, gain: float, lowest: float | None, degree: int) -> Vector:
    """`vreduceps` takes the exponent's fraction, and `vscalefps` its whole part, of any size."""
    exponent = code.let(v.rounded_product(x, v.like(x, gain)) if gain != 1 else x)
    unmasked = exponent, _ALL_LANES, _USUAL_ROUNDING
    fraction = v.lanewise("llvm.x86.avx512.mask.reduce.ps.512", exponent, _DOWN, *unmasked)
    highest, *lower = _POWERS_OF_FRACTION[degree]
    fraction, power = code.let(fraction), v.like(x, highest)
    for coefficient in lower:
        power = v.add_product(v.like(x, coefficient), power, fraction, in_order=False)
    power = v.lanewise("llvm.x86.avx512.mask.scalef.ps.512", power, exponent, *unmasked)
    # A subnormal result would slow Intel's CPUs down.
    is_tiny = tirx.LT(exponent, v.like(x, -126))
    return power if lowest is None else tirx.Select(is_tiny, v.like(x, 0), power)


def _to_shorts(group: Bundle) -> Bundle:
    """Four vectors of int32 as two of int16, in the order that `_to_bytes` takes."""
    return [instruction("packssdw", "int16", *pair) for pair in (group[:2], group[2:])]


def _halved_shorts(code: Code, group: Bundle) -> Bundle:
    """The same from floats, which are truncated first, so that one instruction rounds two vectors.

    It multiplies by a little over a half, which takes an odd number away from zero.
    """
    shorts = _to_shorts([_truncate(code.let(_at_most_small(x))) for x in group])
    return [_multiply_high_shorts(half, v.like(half, (1 << 14) + 1)) for half in shorts]


def _truncate(x: Vector) -> Vector:
    """Unlike a cast, this gives the lowest int32 for NaN and for all that is out of range."""
    if v.lanes_of(x) == 8:
        return v.intrinsic("llvm.x86.avx.cvtt.ps2dq.256", "int32", 8, x)
    unmasked = v.const(0, "int32", 16), _ALL_LANES, _USUAL_ROUNDING
    return v.intrinsic("llvm.x86.avx512.mask.cvttps2dq.512", "int32", 16, x, *unmasked)


def _to_bytes(shorts: Bundle, dtype: str, zero: int, low: int, high: int) -> Vector:
    if zero:
        shorts = [v.lanewise("llvm.sadd.sat", half, v.like(half, zero)) for half in shorts]
    packed = instruction("packsswb" if dtype == "int8" else "packuswb", dtype, *shorts)
    # Each 128-bit part now holds a word of four bytes from every one of the vectors.
    parts = v.lanes_of(shorts[0]) // 8
    picks = [4 * part + vector for vector in range(4) for part in range(parts)]
    ordered = v.shuffle([v.bits(packed, "int32")], picks)
    return v.within(v.bits(ordered, dtype), low, high)


def _look_up_by_permuting(code: Code, indices: Vector, table: Array) -> Vector:
    """One instruction covers half of the table, and an index's top bit chooses the half."""
    entries = View(code, code.constant(table), _PERMUTED_TABLE)
    count = v.lanes_of(indices)
    indices = code.let(v.bits(indices, "int8"))
    indices = code.let(v.repeat_to(indices, 64))

    def look_up(half: int) -> Vector:
        first, second = (entries.load(64, half=half, register=which) for which in (0, 1))
        return instruction("vpermi2b", "int8", first, indices, second)

    is_upper = tirx.LT(indices, v.like(indices, 0))
    return v.part(tirx.Select(is_upper, look_up(half=1), look_up(half=0)), 0, count)


def _look_up_by_shuffling(code: Code, indices: Vector, table: Array) -> Vector:
    """Sixteen shuffles, each of which gives zero where its index is negative.

    Each half of the table is held as differences of its rows, so that the rows up to an index's
    own combine to it.
    """
    rows = table.reshape(*_SHUFFLED_TABLE.sizes.values())
    differences = rows.copy()
    differences[:, 1:] ^= rows[:, :-1]
    entries = View(code, code.constant(differences), _SHUFFLED_TABLE)
    indices = code.let(v.bits(indices, "int8"))
    result = v.like(indices, 0)
    for half in (0, 1):
        remaining = code.let(tirx.BitwiseXor(indices, v.like(indices, -128 * half)))
        for row in range(8):
            choices = entries.read(16, v.lanes_of(indices), half=half, row=row)
            found = instruction("pshufb", "int8", choices, remaining)
            result = code.let(tirx.BitwiseXor(result, found))
            remaining = code.let(v.lanewise("llvm.ssub.sat", remaining, v.like(remaining, 16)))
    return result
