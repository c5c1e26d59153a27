"""The multiply-accumulate at the heart of every tiled kernel, in its portable form."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

# A tile's sums: a row for each pixel, and in it a column for each vector of channels.
Sums: TypeAlias = list[Bundle]


@dataclass(frozen=True)
class Dot:
    """Adds one unit to each lane of a sum. A unit is `depth` inputs times as many weights.

    Each is a row in the table `Isa.dots`. A subclass writes an instruction that LLVM would miss.
    """

    name: str
    input_type: str
    weight_type: str
    sum_type: str
    depth: int = 1
    # `Isa.dots_for` sets these to what a register holds, and to how many there are.
    lanes: int = 1
    registers: int = 32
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
    # How many parts the sum of a lane is kept in.
    sum_parts: int = 1
    # How many rows of a tile one instruction works on.
    row_multiple: ClassVar[int] = 1
    # How many registers the weights of one vector take. Each holds a part of every lane's unit.
    weight_parts: ClassVar[int] = 1
    # How many units a sum holds, if that is limited.
    most_units: ClassVar[int | None] = None
    # Whether a small tile of several rows should take several units in each iteration.
    is_unrolled: ClassVar[bool] = True
    # Whether `add` works, which lets each lane have inputs of its own. Otherwise only `step` does.
    is_lanewise: ClassVar[bool] = True

    def takes(self, weights: Array | None, run: int) -> bool:
        """Whether it suits sums of `run` of these stored weights, which are None if computed."""
        return True

    @property
    def part_type(self) -> str:
        """The type in which each part of a sum is kept."""
        return self.sum_type

    @property
    def is_wide(self) -> bool:
        """Whether its vectors have 256 bits or more."""
        return self.lanes >= 8

    @property
    def operand_size(self) -> int:
        """The elements in a vector of units, one for each lane."""
        return self.lanes * self.depth

    @property
    def part_size(self) -> int:
        """The weights in one register."""
        return self.operand_size // self.weight_parts

    def vectors_for(self, channels: int) -> int:
        return ceil_div(channels, self.lanes)

    def units_for(self, elements: int) -> int:
        return ceil_div(elements, self.depth)

    def computed_rows(self, rows: int) -> int:
        """A tile's rows, with those that only fill up an instruction."""
        return ceil_div(rows, self.row_multiple) * self.row_multiple

    def spread(self, inputs: Vector, unit: int) -> Vector:
        """One unit of `inputs` in every lane."""
        if self.depth == 1:
            return v.splat(v.part(inputs, unit, 1), self.lanes)
        word = v.part(v.bits(inputs, "int32"), unit, 1)
        return v.bits(v.splat(word, self.lanes), self.input_type)

    def interleave(self, rows: Bundle) -> Vector:
        """`depth` vectors as one whose units each hold one lane of all of them."""
        if len(rows) != 4:
            return v.interleave(rows)
        # Bytes and then pairs of bytes, which is what the CPUs' instructions do.
        pairs = [v.bits(v.interleave(half), "int16") for half in (rows[:2], rows[2:])]
        return v.bits(v.interleave(pairs), v.element_of(rows[0]))

    def add(self, total: Vector, inputs: Vector, weights: Vector) -> Vector:
        if dtypes.is_float(self.sum_type):
            return v.add_product(total, inputs, weights, self.in_order)
        product = tirx.Mul(v.cast(inputs, self.sum_type), v.cast(weights, self.sum_type))
        return tirx.Add(total, product)

    def whole(self, total: Vector) -> Vector:
        """One sum for each lane, from its parts."""
        return total

    def step(self, code: Code, sums: Sums, inputs: Bundle, unit: int, weights: Bundle) -> Sums:
        """One unit for a whole tile: `inputs` has a load for each row, `weights` one per column."""
        updated = []
        for row, loaded in zip(sums, inputs, strict=True):
            spread = code.let(self.spread(loaded, unit))
            columns = zip(row, weights, strict=True)
            updated.append([code.let(self.add(total, spread, column)) for total, column in columns])
        return updated

    def exchange(self, code: Code, sums: Sums) -> Sums:
        """Between a tile's rows and the arrangement that `step` keeps. It is its own inverse."""
        return sums


FLOATS = Dot("multiply and add", "float32", "float32", "float32", temporaries=1)
SHORTS = Dot("multiply and add", "int16", "int16", "int32", temporaries=2)
WORDS = Dot("multiply and add", "int32", "int32", "int64", temporaries=2, cost=1, latency=1)
