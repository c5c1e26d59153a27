"""Arm NEON: ARMv7, ARMv8.0, the dot-product extension and i8mm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.base import (
    Dot,
    Isa,
    Rescaling,
    by_register,
    each,
    is_byte_table,
    narrows_to_bytes,
    within,
)
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr

_ARMV7_NAMES = {
    "sqrdmulh": "vqrdmulh",
    "srshl": "vrshifts",
    "sqxtn": "vqmovns",
    "sqxtun": "vqmovnsu",
}


@dataclass(frozen=True)
class _WideningDot(Dot):
    """Bytes multiply to 16 bits, and neighbouring products are added into the sums in pairs."""

    is_64_bit: bool = True
    # Two products fit in 16 bits together unless both are -128 * -128.
    products_fit: bool = True
    weight_parts: ClassVar[int] = 2

    def arrange(self, weights: Array) -> Array:
        return weights.reshape(*weights.shape[:-1], 2, 2).swapaxes(-2, -3).reshape(weights.shape)

    def step(
        self, code: Code, sums: list[Bundle], inputs: Bundle, unit: int, weights: Bundle
    ) -> list[Bundle]:
        halves = [[code.let(v.cast(half, "int16")) for half in v.split(w, 8)] for w in weights]
        rows = []
        for row, loaded in zip(sums, inputs, strict=True):
            pairs = [v.part(v.bits(loaded, "int16"), 2 * unit + which, 1) for which in (0, 1)]
            spread = [code.let(v.cast(v.bits(v.splat(pair, 4), "int8"), "int16")) for pair in pairs]
            rows.append(
                [
                    code.let(self._add(total, spread, w))
                    for total, w in zip(row, halves, strict=True)
                ]
            )
        return rows

    def _add(self, total: Expr, inputs: Bundle, weights: Bundle) -> Expr:
        products = list(map(tirx.Mul, inputs, weights))
        for product in [tirx.Add(*products)] if self.products_fit else products:
            if self.is_64_bit:
                total = tirx.Add(
                    total, v.intrinsic("llvm.aarch64.neon.saddlp", "int32", 4, product)
                )
            else:
                total = v.lanewise("llvm.arm.neon.vpadals", total, product)
        return total


class _SignedDot(Dot):
    def add(self, total: Expr, inputs: Expr, weights: Expr) -> Expr:
        # Only the last operand can be taken from a lane.
        return v.lanewise("llvm.aarch64.neon.sdot", total, weights, inputs)


class _MatrixDot(Dot):
    """smmla multiplies two rows by two channels, so a pair of rows shares a pair of sums."""

    row_multiple: ClassVar[int] = 2

    def step(
        self, code: Code, sums: list[Bundle], inputs: Bundle, unit: int, weights: Bundle
    ) -> list[Bundle]:
        rows = []
        for first in range(0, len(sums), 2):
            both = code.let(
                v.join([v.part(loaded, 8 * unit, 8) for loaded in inputs[first : first + 2]])
            )
            for half in (0, 1):
                pairs = zip(sums[first + half], weights, strict=True)
                rows.append(
                    [
                        code.let(
                            v.lanewise("llvm.aarch64.neon.smmla", s, both, v.part(w, 16 * half, 16))
                        )
                        for s, w in pairs
                    ]
                )
        return rows

    def exchange(self, code: Code, sums: list[Bundle]) -> list[Bundle]:
        return [
            each(code, lambda a, b: v.shuffle([a, b], picks), sums[first : first + 2])
            for first in range(0, len(sums), 2)
            for picks in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]


@dataclass(frozen=True)
class Neon(Isa):
    is_64_bit: bool = True
    has_dot: bool = False
    has_i8mm: bool = False

    @property
    def _bytes_per_load(self) -> int:
        return 16 if self.is_64_bit else 8

    def float_dot(self) -> Dot:
        return Dot(
            4,
            "float32",
            "float32",
            "float32",
            1,
            self._bytes_per_load // 4,
            side_by_side=1 + self.is_64_bit,
        )

    def short_dot(self) -> Dot:
        return Dot(4, "int16", "int16", "int32", 1, 4, cost=1, side_by_side=2)

    def byte_dot(self, weights: Array) -> Dot | None:
        if self.has_i8mm and weights.shape[-1] >= 16:
            return _MatrixDot(4, "int8", "int8", "int32", 8, 2, temporaries=4)
        if self.has_dot:
            return self.depthwise_dot()
        lowest = weights == -128
        fit = not (lowest[..., 2:] & lowest[..., :-2]).any()
        units, temporaries = self._bytes_per_load // 4, 4 if self.is_64_bit else 2
        return _WideningDot(
            4,
            "int8",
            "int8",
            "int32",
            4,
            units,
            temporaries,
            2,
            is_64_bit=self.is_64_bit,
            products_fit=fit,
        )

    def depthwise_dot(self) -> Dot | None:
        return (
            _SignedDot(4, "int8", "int8", "int32", 4, 4, side_by_side=2) if self.has_dot else None
        )

    def _instruction(self, name: str, dtype: str, *args: Expr) -> Expr:
        full_name = (
            f"llvm.aarch64.neon.{name}" if self.is_64_bit else f"llvm.arm.neon.{_ARMV7_NAMES[name]}"
        )
        return v.intrinsic(full_name, dtype, v.lanes_of(args[0]), *args)

    def rescaling(self, multipliers: Array, shifts: Array, rectified: bool) -> Rescaling | None:
        grows = shifts.max() > 0

        def apply(code: Code, x: Expr, found: Sequence[Expr]) -> Expr:
            x = code.let(
                self._instruction(
                    "sqrdmulh", "int32", tirx.LShift(x, found[2]) if grows else x, found[0]
                )
            )
            if not rectified:
                # The shift rounds halves up, so negative numbers first lose one. The product is above the lowest int32.
                sign = x if shifts.max() < 0 else tirx.BitwiseAnd(x, found[1])
                x = tirx.Add(x, tirx.RShift(sign, v.like(x, 31)))
            return self._instruction("srshl", "int32", x, found[1])

        return [
            multipliers,
            np.minimum(shifts, 0),
            *([np.maximum(shifts, 0)] if grows else []),
        ], apply

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        op, first = instruction.op, args[0][0]
        if narrows_to_bytes(instruction, args, 4):
            count = 4 if len(args[0]) > 2 else 2
            return by_register(
                code,
                args[0],
                count,
                lambda group: self._saturate(group, instruction.dtype, *instruction.params),
            )
        if is_byte_table(instruction, args) and self.is_64_bit:
            table = np.array(instruction.params, instruction.dtype)
            return by_register(
                code,
                args[0],
                16 // v.lanes_of(first),
                lambda group: _look_up(code, v.join(group), table),
            )
        if op == "multiply_high" and v.lanes_of(first) == 4:
            return each(code, lambda a, b: self._instruction("sqrdmulh", "int32", a, b), args)
        if op == "clamp" and instruction.dtype == "float32":
            return each(code, lambda x: _clamp(x, *instruction.params), args)
        if op == "round_to_int" and self.is_64_bit:
            return each(code, lambda x: v.cast(v.lanewise("llvm.round", x), "int32"), args)
        return super().lower(code, instruction, args)

    def _saturate(self, group: Bundle, dtype: str, zero: int, low: int, high: int) -> Expr:
        halves = []
        for first in range(0, len(group), 2):
            shorts = v.join(
                [self._instruction("sqxtn", "int16", x) for x in group[first : first + 2]]
            )
            shorts = v.lanewise("llvm.sadd.sat", shorts, v.like(shorts, zero)) if zero else shorts
            halves.append(
                self._instruction("sqxtn" if dtype == "int8" else "sqxtun", dtype, shorts)
            )
        return within(v.join(halves), low, high)


def _clamp(x: Expr, low: float | None, high: float | None) -> Expr:
    x = x if low is None else v.lanewise("llvm.maximum", x, v.like(x, low))
    return x if high is None else v.lanewise("llvm.minimum", x, v.like(x, high))


def _look_up(code: Code, indices: Expr, table: Array) -> Expr:
    """Four lookups in 64 bytes each, of which all but the first keep the lanes whose index is outside."""
    memory, indices, result = code.constant(table), code.let(v.bits(indices, "uint8")), None
    for start in range(0, 256, 64):
        quarter = [memory.load(start + offset, 16) for offset in range(0, 64, 16)]
        index = tirx.BitwiseXor(indices, v.like(indices, start))
        kept: Bundle = [] if result is None else [result]
        name = "tbx4" if kept else "tbl4"
        result = code.let(
            v.intrinsic(f"llvm.aarch64.neon.{name}", table.dtype.name, 16, *kept, *quarter, index)
        )
    return result
