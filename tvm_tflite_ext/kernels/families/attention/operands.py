"""What both forms of the attention kernel read and write."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import Reader, spans_along
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Index
from tvm_tflite_ext.kernels.language.variables import as_index

RANK = 4
# The axes of each map after the batch and the head.
ROW, COLUMN = 2, 3
_ELEMENTS_AHEAD = 1024


def vector_axis(function: Map) -> int:
    """The axis along which the elements of a matrix are read fastest."""
    has_plain_rows = all(access.has_plain_rows for access in function.accesses)
    return COLUMN if has_plain_rows else ROW


class Matrix(NamedTuple):
    """A part of one head's keys or values, from `origin` on."""

    reader: Reader
    origin: tuple[Index, Index, Index, Index]
    rows: Index
    columns: Index

    def read(self, row: Index, column: Index, count: int, lanes: int, axis: int) -> Bundle:
        """`count` neighbours along an axis."""
        batch, head, top, left = self.origin
        spans = spans_along(RANK, count, lanes, axis)
        return self.reader.evaluate((batch, head, top + row, left + column), spans, lanes)

    def vectors(self, code: Code, lanes: int, axis: int) -> Iterator[tuple[Index, Index, int]]:
        """A loop over its vectors along an axis. Gives the row, column and length of each."""
        lines, length = (self.columns, self.rows) if axis == ROW else (self.rows, self.columns)
        for line in code.each(0, lines):
            for start, count in chunks(code, length, lanes):
                yield (start, line, count) if axis == ROW else (line, start, count)

    def prefetch(self, row: Index, column: Index) -> None:
        """A long cache comes from main memory."""
        batch, head, top, left = self.origin
        self.reader.prefetch((batch, head, top + row, left + column))

    @property
    def columns_ahead(self) -> int:
        """How far a prefetch should be ahead of a loop that reads one column after another."""
        stride = self.reader.function.accesses[-1].strides[COLUMN]
        return _ELEMENTS_AHEAD // stride if isinstance(stride, int) and stride > 0 else 0


class Operands:
    def __init__(self, code: Code, isa: Isa, step: Step, attention: Attention) -> None:
        given = attention.split(step.operands)
        self.query = Reader(code, isa, attention.query, given.query)
        self.key = Reader(code, isa, attention.key, given.key)
        self.value = Reader(code, isa, attention.value, given.value)
        self.scores = Reader(code, isa, attention.scores, [None, *given.masks])
        self.reach = attention.reach and Reader(code, isa, attention.reach, given.reach)
        self._code = code
        self.attention = attention
        self._result = code.argument(step.results[0])

    def result_row(self, batch: Index, head: Index, query: Index) -> Place:
        start: Index = 0
        strides = self.attention.result.strides[:-1]
        for position, stride in zip((batch, head, query), strides, strict=True):
            if isinstance(stride, tuple):
                start += self._code.constant(np.array(stride, np.int32)).load(position)
            else:
                start += position * as_index(stride)
        return Place(self._result, self._code.let(start))
