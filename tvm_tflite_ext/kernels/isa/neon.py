"""Arm NEON: ARMv7, ARMv8.0, the dot-product extension and i8mm."""

import functools
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.arm_rescaling import RoundingIsa
from tvm_tflite_ext.kernels.isa.bundles import (
    by_register,
    each,
    in_parts,
    is_byte_table,
    multiplies_shorts,
    narrows_to_bytes,
)
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector
from tvm_tflite_ext.kernels.language.view import View

_ARMV7_NAMES = {
    "sqrdmulh": "vqrdmulh",
    "srshl": "vrshifts",
    "sqxtn": "vqmovns",
    "sqxtun": "vqmovnsu",
}
# A table of 256 bytes, as `tbl` takes it.
_TABLE = Layout(quarter=4, register=4, entry=16)
_QUARTER_ENTRIES = 64


@dataclass(frozen=True)
class Neon(RoundingIsa):
    is_64_bit: bool = True

    def best_half_type(self, features: Set[str]) -> str | None:
        return "float16" if "fullfp16" in features and self.dots_for("float16") else None

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        op, bundle = instruction.op, args[0]
        lanes = v.lanes_of(bundle[0])

        def saturate(group: Bundle) -> Vector:
            return self._saturate(group, instruction.dtype, *instruction.params)

        def look_up(group: Bundle) -> Vector:
            return _look_up(code, v.join(group), np.array(instruction.params, instruction.dtype))

        if narrows_to_bytes(instruction, bundle[0], self.lanes):
            return by_register(code, bundle, 4 if len(bundle) > 2 else 2, saturate)
        if is_byte_table(instruction, bundle[0]) and self.is_64_bit:
            return by_register(code, bundle, self.lanes_for(1) // lanes, look_up)
        if multiplies_shorts(instruction):
            return in_parts(code, self.multiply_high, args, self.lanes_for(2))
        if op == "multiply_high" and lanes == self.lanes:
            return each(code, self.multiply_high, args)
        if op == "clamp" and instruction.dtype == "float32":
            return each(code, functools.partial(_clamp, *instruction.params), args)
        if op == "round_to_int" and self.is_64_bit:
            return each(code, _round_to_int, args)
        return super().lower(code, instruction, args)

    def _instruction(self, name: str, dtype: str, *args: Vector) -> Vector:
        """By its name in ARMv8."""
        intrinsic = f"aarch64.neon.{name}" if self.is_64_bit else f"arm.neon.{_ARMV7_NAMES[name]}"
        return v.intrinsic(f"llvm.{intrinsic}", dtype, v.lanes_of(args[0]), *args)

    def multiply_high(self, a: Vector, b: Vector) -> Vector:
        return self._instruction("sqrdmulh", v.element_of(a), a, b)

    def rounding_shift(self, x: Vector, left_shifts: Vector) -> Vector:
        return self._instruction("srshl", "int32", x, left_shifts)

    def _saturate(self, group: Bundle, dtype: str, zero: int, low: int, high: int) -> Vector:
        """Two or four vectors of int32 as one of bytes."""
        narrow = "sqxtn" if dtype == "int8" else "sqxtun"
        halves = []
        for first in range(0, len(group), 2):
            pair = group[first : first + 2]
            shorts = v.join([self._instruction("sqxtn", "int16", words) for words in pair])
            if zero:
                shorts = v.lanewise("llvm.sadd.sat", shorts, v.like(shorts, zero))
            halves.append(self._instruction(narrow, dtype, shorts))
        return v.within(v.join(halves), low, high)


def _clamp(low: float | None, high: float | None, x: Vector) -> Vector:
    """These two pass NaN on, as the formula's clamp does."""
    if low is not None:
        x = v.lanewise("llvm.maximum", x, v.like(x, low))
    if high is not None:
        x = v.lanewise("llvm.minimum", x, v.like(x, high))
    return x


def _round_to_int(x: Vector) -> Vector:
    return v.cast(v.lanewise("llvm.round", x), "int32")


def _look_up(code: Code, indices: Vector, table: Array) -> Vector:
    """One lookup for each quarter of the table. `tbx` keeps the lanes whose index is outside."""
    entries = View(code, code.constant(table), _TABLE)
    indices = code.let(v.bits(indices, "uint8"))

    def look_up(name: str, quarter: int, *kept: Vector) -> Vector:
        registers = [entries.load(16, quarter=quarter, register=which) for which in range(4)]
        inside = tirx.BitwiseXor(indices, v.like(indices, quarter * _QUARTER_ENTRIES))
        intrinsic = f"llvm.aarch64.neon.{name}"
        return code.let(v.intrinsic(intrinsic, table.dtype.name, 16, *kept, *registers, inside))

    result = look_up("tbl4", 0)
    for quarter in (1, 2, 3):
        result = look_up("tbx4", quarter, result)
    return result
