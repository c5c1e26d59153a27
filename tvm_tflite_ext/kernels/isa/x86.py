"""x86-64: SSE2, AVX2 and AVX-512, with or without VNNI."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.base import (
    Dot,
    Isa,
    Rescaling,
    by_register,
    is_byte_table,
    narrows_to_bytes,
    within,
)
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr

# The intrinsics for vectors of 4, 8 and 16 lanes.
_NAMES = {
    "pmaddwd": ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512"),
    "packssdw": ("sse2.packssdw.128", "avx2.packssdw", "avx512.packssdw.512"),
    "packsswb": ("sse2.packsswb.128", "avx2.packsswb", "avx512.packsswb.512"),
    "packuswb": ("sse2.packuswb.128", "avx2.packuswb", "avx512.packuswb.512"),
    "pshufb": ("ssse3.pshuf.b.128", "avx2.pshuf.b", "avx512.pshuf.b.512"),
    "vpdpbusd": ("avx512.vpdpbusd.128", "avx512.vpdpbusd.256", "avx512.vpdpbusd.512"),
}


def instruction(name: str, dtype: str, *args: Expr) -> Expr:
    """One of `_NAMES`, as wide as its arguments. All of them work within 128-bit parts."""
    lanes = v.lanes_of(v.bits(args[0], "int32"))
    full_name = f"llvm.x86.{_NAMES[name][(4, 8, 16).index(lanes)]}"
    return v.intrinsic(full_name, dtype, v.lanes_of(v.bits(args[0], dtype)), *args)


class _ShortDot(Dot):
    def add(self, total: Expr, inputs: Expr, weights: Expr) -> Expr:
        return tirx.Add(total, instruction("pmaddwd", "int32", inputs, weights))


class _VnniDot(Dot):
    def add(self, total: Expr, inputs: Expr, weights: Expr) -> Expr:
        return instruction("vpdpbusd", "int32", total, inputs, weights)


@dataclass(frozen=True)
class X86(Isa):
    has_vnni: bool = False
    has_fma: bool = False
    has_vbmi: bool = False
    # Zen 4 runs a 512-bit instruction as two halves, so half-empty vectors cost it their full time.
    splits_vectors: bool = False

    def fitting(self, channels: int) -> Isa:
        half_empty = 0 < channels % 16 <= 8 and channels <= (40 if self.splits_vectors else 8)
        return dataclasses.replace(self, lanes=8) if self.lanes == 16 and half_empty else self

    def float_dot(self) -> Dot:
        return Dot(
            self.lanes, "float32", "float32", "float32", temporaries=0 if self.has_fma else 1
        )

    def short_dot(self) -> Dot:
        return _ShortDot(self.lanes, "int16", "int16", "int32", depth=2, temporaries=1, latency=1)

    def byte_dot(self, weights: Array) -> Dot | None:
        return self.depthwise_dot()

    def depthwise_dot(self) -> Dot | None:
        return _VnniDot(self.lanes, "uint8", "int8", "int32", depth=4) if self.has_vnni else None

    def rescaling(self, multipliers: Array, shifts: Array, rectified: bool) -> Rescaling | None:
        """Even and odd lanes multiply to 64 bits apart. Both roundings become one addend, which depends on the sign."""
        if shifts.max() >= 0:
            return None
        upward = (1 << 30) + (np.int64(1 << 30) << -shifts.astype(np.int64))
        wide = [multipliers.astype(np.int64), upward, *([] if rectified else [upward - (1 << 31)])]
        rows = [np.ascontiguousarray(row[odd::2]).view(np.int32) for row in wide for odd in (0, 1)]

        def apply(code: Code, x: Expr, found: Sequence[Expr]) -> Expr:
            halves = []
            for odd in (0, 1):
                factor, up, *down = (v.bits(vector, "int64") for vector in found[odd:-1:2])
                lanes = v.shuffle([x], (lane | 1 for lane in range(self.lanes))) if odd else x
                product = code.let(tirx.Mul(_low_half(v.bits(lanes, "int64")), _low_half(factor)))
                addend = (
                    tirx.Select(tirx.LT(product, v.like(product, 0)), down[0], up) if down else up
                )
                halves.append(v.bits(tirx.Add(product, addend), "int32"))
            high = v.shuffle(
                halves, ((lane | 1) + lane % 2 * self.lanes for lane in range(self.lanes))
            )
            return tirx.RShift(high, found[-1])

        return [*rows, (-shifts - 1).astype(np.int32)], apply

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        if narrows_to_bytes(instruction, args, self.lanes):
            return by_register(
                code,
                args[0],
                4,
                lambda group: self._saturate(group, instruction.dtype, *instruction.params),
            )
        if is_byte_table(instruction, args) and self.lanes >= 8:
            count = 4 * self.lanes // v.lanes_of(args[0][0])
            table = np.array(instruction.params, instruction.dtype)
            look_up = _permute if self.has_vbmi else _look_up
            return by_register(
                code, args[0], count, lambda group: look_up(code, v.join(group), table)
            )
        return super().lower(code, instruction, args)

    def _saturate(self, group: Bundle, dtype: str, zero: int, low: int, high: int) -> Expr:
        shorts = [instruction("packssdw", "int16", *group[first : first + 2]) for first in (0, 2)]
        shorts = [v.lanewise("llvm.sadd.sat", x, v.like(x, zero)) if zero else x for x in shorts]
        packed = v.bits(
            instruction("packsswb" if dtype == "int8" else "packuswb", dtype, *shorts), "int32"
        )
        parts = self.lanes // 4
        ordered = v.shuffle(
            [packed], (lane % parts * 4 + lane // parts for lane in range(self.lanes))
        )
        return within(v.bits(ordered, dtype), low, high)


def _low_half(x: Expr) -> Expr:
    return tirx.RShift(tirx.LShift(x, v.like(x, 32)), v.like(x, 32))


def _permute(code: Code, indices: Expr, table: Array) -> Expr:
    """One instruction covers half of the table, and an index's top bit chooses the half."""
    memory, count = code.constant(table.view(np.int8)), v.lanes_of(indices)
    indices = code.let(v.repeat_to(code.let(v.bits(indices, "int8")), 64))
    low, high = (
        v.lanewise(
            "llvm.x86.avx512.vpermi2var.qi.512",
            memory.load(start, 64),
            indices,
            memory.load(start + 64, 64),
        )
        for start in (0, 128)
    )
    chosen = tirx.Select(tirx.LT(indices, v.like(indices, 0)), high, low)
    return v.bits(v.part(chosen, 0, count), table.dtype.name)


def _look_up(code: Code, indices: Expr, table: Array) -> Expr:
    """Sixteen shuffles, each of which gives zero where its index is negative.

    Each half of the table is held as differences of its rows, so that the rows up to an index's own combine to it.
    """
    rows = table.view(np.int8).reshape(2, 8, 16).copy()
    rows[:, 1:] ^= rows[:, :-1].copy()
    memory, indices = code.constant(rows), code.let(v.bits(indices, "int8"))
    result = v.like(indices, 0)
    for half in (0, 1):
        index = code.let(tirx.BitwiseXor(indices, v.like(indices, -128 * half)))
        for row in range(8):
            entries = code.load(memory, (half * 8 + row) * 16, 16, v.lanes_of(indices))
            result = code.let(
                tirx.BitwiseXor(result, instruction("pshufb", "int8", entries, index))
            )
            index = code.let(v.lanewise("llvm.ssub.sat", index, v.like(index, 16)))
    return v.bits(result, table.dtype.name)
