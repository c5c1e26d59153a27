"""What kernels need from an instruction set, in its portable form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr

# A table with one column per channel, and the function that rescales a vector given its vectors from the rows.
Rescaling: TypeAlias = tuple[list[Array], Callable[[Code, Expr, Sequence[Expr]], Expr]]


@dataclass(frozen=True)
class Dot:
    """A multiply-accumulate in which each lane of a sum takes a unit: `depth` inputs times as many weights."""

    lanes: int
    input_type: str
    weight_type: str
    sum_type: str
    depth: int = 1
    # How many units of input one load brings, for instructions that take an operand from a lane.
    units_per_load: int = 1
    # Registers needed beside sums, inputs and weights.
    temporaries: int = 0
    # Cycles for one `add`, when enough are independent, and for one that waits on another.
    cost: float = 0.5
    latency: float = 4
    # How many vectors of channels a depthwise kernel should load at once.
    side_by_side: int = 1
    # Each product is rounded, and added to one running sum.
    in_order: bool = False
    row_multiple: ClassVar[int] = 1
    # How many registers hold the weights of one vector of channels.
    weight_parts: ClassVar[int] = 1

    def arrange(self, weights: Array) -> Array:
        """[..., lanes, depth] in the order that `add` takes them."""
        return weights

    def spread(self, inputs: Expr, unit: int) -> Expr:
        """One unit of `inputs` in every lane."""
        if self.depth == 1:
            return v.splat(v.part(inputs, unit, 1), self.lanes)
        return v.bits(
            v.splat(v.part(v.bits(inputs, "int32"), unit, 1), self.lanes), self.input_type
        )

    def interleave(self, rows: Bundle) -> Expr:
        """`depth` vectors as one whose units each hold one lane of all of them."""
        if len(rows) == 4:
            pairs = [v.bits(v.interleave(rows[first : first + 2]), "int16") for first in (0, 2)]
            return v.bits(v.interleave(pairs), v.element_of(rows[0]))
        return v.interleave(rows)

    def add(self, total: Expr, inputs: Expr, weights: Expr) -> Expr:
        if dtypes.is_float(self.sum_type):
            return add_product(total, inputs, weights, self.in_order)
        return tirx.Add(
            total, tirx.Mul(v.cast(inputs, self.sum_type), v.cast(weights, self.sum_type))
        )

    def step(
        self, code: Code, sums: list[Bundle], inputs: Bundle, unit: int, weights: Bundle
    ) -> list[Bundle]:
        """One unit for a whole tile: `sums` has a row per input and a column per weight vector."""
        rows = []
        for row, loaded in zip(sums, inputs, strict=True):
            spread = code.let(self.spread(loaded, unit))
            rows.append(
                [
                    code.let(self.add(total, spread, w))
                    for total, w in zip(row, weights, strict=True)
                ]
            )
        return rows

    def exchange(self, code: Code, sums: list[Bundle]) -> list[Bundle]:
        """Between a tile's rows and the layout that `step` keeps. It is its own inverse."""
        return sums


@dataclass(frozen=True)
class Isa:
    """Vectors of `lanes` 32-bit elements, using only what LLVM can lower for any CPU."""

    name: str = "portable"
    lanes: int = 4
    registers: int = 16
    # Cycles for a load, beside `Dot.cost`.
    load_cost: float = 0.5
    converts_halves: bool = False
    # `--rounding fast`: rescale in float32, as XNNPACK does.
    rounds_in_float: bool = False

    def fitting(self, channels: int) -> "Isa":
        """A form with shorter vectors, where they suit so few channels better."""
        return self

    def float_dot(self) -> Dot:
        return Dot(self.lanes, "float32", "float32", "float32", temporaries=1)

    def real_dot(self, in_order: bool) -> Dot:
        return (
            replace(self.float_dot(), in_order=True, temporaries=1)
            if in_order
            else self.float_dot()
        )

    def short_dot(self) -> Dot:
        """For 16-bit inputs and weights."""
        return Dot(self.lanes, "int16", "int16", "int32", temporaries=2)

    def byte_dot(self, weights: Array) -> Dot | None:
        """For 8-bit inputs and these int8 weights, whose last axis is summed over."""
        return None

    def depthwise_dot(self) -> Dot | None:
        """A `byte_dot` whose `add` takes a different unit in each lane."""
        return None

    def rescaling(self, multipliers: Array, shifts: Array, rectified: bool) -> Rescaling | None:
        """A short form of `composite.rescale`. If `rectified`, negative halves may round either way."""
        return None

    def lower(self, code: Code, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
        """A short form of an instruction, or None to use its meaning."""
        op, first = instruction.op, args[0][0]
        if op == "multiply_add" and dtypes.is_float(instruction.dtype):
            return each(code, lambda *vectors: v.lanewise("llvm.fmuladd", *vectors), args)
        if op == "rescale" and v.lanes_of(first) == self.lanes:
            multipliers, shifts = (
                np.full(self.lanes, number, np.int32) for number in instruction.params
            )
            if found := self.rescaling(multipliers, shifts, False):
                rows = [code.let(v.const_vector(row)) for row in found[0]]
                return each(code, lambda x: found[1](code, x, rows), args)
        return None


def add_product(total: Expr, a: Expr, b: Expr, in_order: bool) -> Expr:
    return (
        tirx.Add(total, v.rounded_product(a, b))
        if in_order
        else v.lanewise("llvm.fmuladd", a, b, total)
    )


def each(code: Code, function: Callable[..., Expr], args: Sequence[Bundle]) -> Bundle:
    return [code.let(function(*vectors)) for vectors in zip(*args, strict=True)]


def by_register(
    code: Code, bundle: Bundle, count: int, function: Callable[[Bundle], Expr]
) -> Bundle:
    """Apply a function from `count` vectors to one with as many lanes as they have together."""
    results: Bundle = []
    for start in range(0, len(bundle), count):
        group = bundle[start : start + count]
        joined = code.let(function((group * count)[:count]))
        results += map(code.let, v.split(joined, v.lanes_of(bundle[0]))[: len(group)])
    return results


def within(vector: Expr, low: int, high: int) -> Expr:
    """Clamp integers, leaving out the sides that their type already keeps."""
    lowest, highest = dtypes.finite_range(v.element_of(vector))
    vector = tirx.Max(vector, v.like(vector, low)) if low > lowest else vector
    return tirx.Min(vector, v.like(vector, high)) if high < highest else vector


def is_byte_table(instruction: Instruction, args: list[Bundle]) -> bool:
    return (
        instruction.op == "lookup"
        and instruction.dtype in dtypes.BYTES
        and v.element_of(args[0][0]) in dtypes.BYTES
    )


def narrows_to_bytes(instruction: Instruction, args: list[Bundle], lanes: int) -> bool:
    is_native = v.element_of(args[0][0]) == "int32" and v.lanes_of(args[0][0]) == lanes
    return instruction.op == "saturate" and instruction.dtype in dtypes.BYTES and is_native
