"""What both forms of the attention kernel read and write."""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import Reader, span, spans_along
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import greatest, least
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

RANK = 4
# The axes of each map after the batch and the head.
ROW, COLUMN = 2, 3


def vector_axis(function: Map) -> int:
    """The axis along which the elements of a matrix are read fastest."""
    has_plain_rows = all(access.has_plain_rows for access in function.accesses)
    return COLUMN if has_plain_rows else ROW


def scratch(code: Code, layout: Layout, dtype: str = "float32") -> View:
    return View(code, code.scratch(layout.size, dtype), layout)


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


class Operands:
    def __init__(self, code: Code, isa: Isa, step: Step, attention: Attention) -> None:
        given = attention.split(step.operands)
        self.query = Reader(code, isa, attention.query, given.query)
        self.key = Reader(code, isa, attention.key, given.key)
        self.value = Reader(code, isa, attention.value, given.value)
        self.scores = Reader(code, isa, attention.scores, [None, *given.masks])
        self.reach = attention.reach and Reader(code, isa, attention.reach, given.reach)
        self._code = code
        self._attention = attention
        self._result = code.argument(step.results[0])

    def result_row(self, batch: Index, head: Index, query: Index) -> Place:
        start: Index = 0
        strides = self._attention.result.strides[:-1]
        for position, stride in zip((batch, head, query), strides, strict=True):
            if isinstance(stride, tuple):
                start += self._code.constant(np.array(stride, np.int32)).load(position)
            else:
                start += position * as_index(stride)
        return Place(self._result, self._code.let(start))


class Reach:
    """The keys that the masks leave to any of some queries."""

    def __init__(self, code: Code, operands: Operands, keys: Index) -> None:
        self._reader = operands.reach
        self._keys = keys
        self._first, self._stop = Register(code, keys), Register(code, 0)

    def include(self, batch: Index, head: Index, query: Index) -> None:
        if self._reader:
            ends = [span((0, 0, 0, end), 1) for end in (0, 1)]
            first, stop = self._reader.evaluate((batch, head, query, 0), ends, lanes=1)
            self._first.set(least(self._first.get(), first))
            self._stop.set(greatest(self._stop.get(), stop))

    @property
    def first(self) -> Index:
        return self._first.get() if self._reader else 0

    @property
    def stop(self) -> Index:
        return self._stop.get() if self._reader else self._keys
