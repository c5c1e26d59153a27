"""A microcontroller's innermost loop, in its portable form: whole windows times a few filters."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.layout import zero_padded
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Index

_UNROLLED_TERMS = 4


class Windows(NamedTuple):
    """The inputs of a tile: `rows` runs of `length` elements, which start `pitch` apart."""

    first: Place
    rows: int
    length: int
    pitch: int

    def row(self, number: Index) -> Place:
        return Place(self.first.memory, self.first.start + number * self.pitch)


@dataclass(frozen=True)
class WindowDot:
    """Multiplies a tile of `rows` windows by `columns` vectors of `lanes` filters.

    It takes `unit` inputs at a time. Where a window is no whole number of units, the last one
    steps back to end with it, and has zero weights for what it reads twice. Weights are
    int8, or uint8 where the inputs are.
    """

    name: ClassVar[str] = "multiply and add"
    input_type: str
    rows: int
    columns: int
    lanes: int = 1
    unit: int = 1
    # If not zero, windows are first staged in scratch memory, with this many words for each unit.
    staged_words: ClassVar[int] = 0

    @property
    def is_signed(self) -> bool:
        return self.input_type != "uint8"

    @property
    def filters(self) -> int:
        """In a whole tile."""
        return self.columns * self.lanes

    def units_for(self, elements: int) -> int:
        return ceil_div(elements, self.unit)

    def packed_panel(self, weights: Array, length: int) -> Array:
        """From [filter, term] weights, for windows of `length` elements."""
        filters, units = self.stored_filters(len(weights)), self.units_for(length)
        weights = zero_padded(weights, (filters, length))
        last_start = (units - 1) * self.unit
        read_twice = np.zeros((filters, -length % self.unit), weights.dtype)
        parts = [weights[:, :last_start], read_twice, weights[:, last_start:]]
        return self.pack(np.concatenate(parts, axis=1).reshape(filters, units, -1)).reshape(-1)

    def stored_filters(self, filters: int) -> int:
        """With those that only fill up an instruction."""
        return filters + -filters % self.lanes

    def pack(self, weights: Array) -> Array:
        """A tile's [filter, unit, element] weights, in the order in which they are read."""
        return weights.transpose(1, 0, 2)

    def stage(self, code: Code, stage: Memory, windows: Windows, row: Index, source: Place) -> None:
        """Put the window at `source` into that row of the stage."""
        raise TypeError("this dot product reads windows where they lie")

    def multiply(self, code: Code, biases: Bundle, windows: Windows, weights: Place) -> Sums:
        """The sums, from a bias for each column on. Staged windows start at their stage."""
        sums = [[Register(code, bias) for bias in biases] for _ in range(windows.rows)]

        def word(place: Place, offset: Index) -> Index:
            return code.let(v.cast(place.memory.load(place.start + offset), "int32"))

        for start, count in chunks(code, windows.length, _UNROLLED_TERMS):
            code.keep_rolled()
            for term in (start + offset for offset in range(count)):
                columns = range(len(biases))
                factors = [word(weights, term * len(biases) + column) for column in columns]
                for row, totals in enumerate(sums):
                    x = word(windows.row(row), term)
                    for total, factor in zip(totals, factors, strict=True):
                        total.set(tirx.Add(total.current, tirx.Mul(x, factor)))
        return [[total.get() for total in totals] for totals in sums]
