"""Helium, the vector extension of the Cortex-M55 and M85."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.isa.arm_rescaling import RoundingIsa
from tvm_tflite_ext.kernels.isa.bundles import each, is_byte_table
from tvm_tflite_ext.kernels.isa.dot import FLOATS, SHORTS, WORDS, Dot, Sums
from tvm_tflite_ext.kernels.isa.helium_floats import with_fences
from tvm_tflite_ext.kernels.isa.microcontroller import BYTE_WEIGHTS, Microcontroller
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot, Windows
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.thumb import Block
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

_VECTOR_BYTES = 16
_UNROLLED_UNITS = 4
# Only a register with an even number can be a sum.
_SUMS = ("r0", "r2", "r4", "r6", "r8", "r10", "r12", "lr")
_ROWS, _WEIGHTS, _COUNTER = ("r1", "r3"), "r5", "r9"
_UNITS, _FACTORS = ("q0", "q1"), "q2"
# By the number of lanes.
_GATHERED_TYPES = {4: "uint32", 8: "uint16", 16: "uint8"}


@dataclass(frozen=True)
class Helium(Microcontroller, RoundingIsa):
    lanes: int = 4
    registers: int = 8
    converts_in_memory: bool = True
    copies_by_words: bool = False
    dots: tuple[Dot, ...] = (FLOATS, replace(BYTE_WEIGHTS, temporaries=0), SHORTS, WORDS)

    def window_dots(self, input_type: str, pixels: int) -> list[WindowDot]:
        rows = min(pixels, len(_ROWS))
        columns = len(_SUMS) // (rows * self.lanes)
        unit = _VECTOR_BYTES // dtypes.item_size(input_type)
        return [AcrossDot(input_type, rows, columns, self.lanes, unit)]

    def multiply_high(self, a: Vector, b: Vector) -> Vector:
        return v.lanewise("llvm.arm.mve.vqrdmulh", a, b)

    def rounding_shift(self, x: Vector, left_shifts: Vector) -> Vector:
        saturates, rounds, is_unsigned = (v.const(flag, "int32") for flag in (0, 1, 0))
        shift = "llvm.arm.mve.vshl.vector"
        return v.lanewise(shift, x, left_shifts, saturates, rounds, is_unsigned)

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        lanes = v.lanes_of(args[0][0])
        if instruction.op == "multiply_high" and lanes == self.lanes:
            return each(code, self.multiply_high, args)
        if is_byte_table(instruction, args[0][0]) and lanes in _GATHERED_TYPES:
            table = code.constant(np.array(instruction.params, instruction.dtype))
            return each(code, functools.partial(_look_up, table), args)
        return super().lower(code, instruction, args)

    def guarded(self, body: tirx.Stmt) -> tirx.Stmt:
        return with_fences(body)


def _look_up(table: Memory, indices: Vector) -> Vector:
    """One gather, whose lanes are as wide as fills a register."""
    lanes = v.lanes_of(indices)
    lane_type = _GATHERED_TYPES[lanes]
    offsets = v.cast(v.bits(indices, "uint8"), lane_type)
    bits, scale, is_unsigned = (v.const(number, "int32") for number in (8, 0, 1))
    gather = "llvm.arm.mve.vldr.gather.offset"
    found = v.intrinsic(
        gather, lane_type, lanes, table.address(0), offsets, bits, scale, is_unsigned
    )
    return v.cast(found, table.dtype)


@dataclass(frozen=True)
class AcrossDot(WindowDot):
    """VMLADAV adds the products of all lanes to one scalar, so a unit fills a register."""

    name: ClassVar[str] = "vmladav"

    def multiply(self, code: Code, biases: Bundle, windows: Windows, weights: Place) -> Sums:
        filters = len(biases) * self.lanes
        sums = [_SUMS[row * filters : (row + 1) * filters] for row in range(windows.rows)]
        pointers = _ROWS[: windows.rows]
        item_size = dtypes.item_size(self.input_type)
        lane_type = f"{'s' if self.is_signed else 'u'}{8 * item_size}"
        block = Block()
        block.point(_WEIGHTS, weights)
        for row, pointer in enumerate(pointers):
            block.point(pointer, windows.row(row))

        def add_unit(instruction: str) -> None:
            for pointer, unit in zip(pointers, _UNITS, strict=False):
                block.load("vldrb.s8", unit, pointer, _VECTOR_BYTES)
            for totals in zip(*sums, strict=True):
                block.load(f"vldrb.{lane_type}", _FACTORS, _WEIGHTS, self.unit)
                for total, unit in zip(totals, _UNITS, strict=False):
                    block.emit(f"{instruction}.{lane_type}", total, unit, _FACTORS)

        whole_units, rest = divmod(windows.length, self.unit)
        add_unit("vmladav")
        for _ in block.repeat(whole_units - 1, _UNROLLED_UNITS, _COUNTER):
            add_unit("vmladava")
        if rest:
            for pointer in pointers:
                block.emit("sub", pointer, f"#{(self.unit - rest) * item_size}")
            add_unit("vmladava")

        words = iter(block.run(code, [total for totals in sums for total in totals]))

        def with_bias(bias: Vector) -> Vector:
            return code.let(tirx.Add(v.join([next(words) for _ in range(self.lanes)]), bias))

        return [[with_bias(bias) for bias in biases] for _ in sums]
