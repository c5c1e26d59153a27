"""Attention for a few queries, as in a decoder's step. Vectors lie as the keys and values do.

for each group of heads that share their keys:        (shared among threads)
    for each block of the keys that the masks leave:
        scores[row, key] = query[row] @ keys
        turn each row's scores into powers
        mixed[row] += scores[row] @ values
    divide and store

A row is one query of one head.
"""

import itertools
from collections.abc import Iterator
from typing import TypeAlias

from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.primitives import neutral_value
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import fill
from tvm_tflite_ext.kernels.blocks.elements import spans_along
from tvm_tflite_ext.kernels.blocks.powers import inverse, largest, powers, scale_row, store_powers
from tvm_tflite_ext.kernels.blocks.totals import across_lanes, combine, first_lanes
from tvm_tflite_ext.kernels.families.attention.operands import (
    COLUMN,
    RANK,
    ROW,
    Matrix,
    Operands,
    vector_axis,
)
from tvm_tflite_ext.kernels.families.attention.reach import Attempt, Reach
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunks, unrolled
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import FewQueriesSchedule

_MOST_VECTORS = 8
_MOST_COLUMNS = 4

# A batch entry, a head and a query.
_Origin: TypeAlias = tuple[Index, Index, Index]


class FewQueries:
    def __init__(
        self, code: Code, step: Step, attention: Attention, schedule: FewQueriesSchedule
    ) -> None:
        self.code = code
        self.isa = isa = schedule.isa
        self.beta = attention.beta
        self.geometry = geometry = attention.geometry
        self.operands = Operands(code, isa, step, attention)
        self.group = schedule.group
        self.queries_per_head = fixed(geometry.queries)
        self.rows = self.group * self.queries_per_head
        self.block = schedule.block
        self.queries = View.scratch(code, Layout(row=self.rows, column=geometry.depth))
        self.scores = View.scratch(code, Layout(row=self.rows, column=self.block))
        self.mixed = View.scratch(code, Layout(row=self.rows, column=geometry.width))
        self.tops = View.scratch(code, Layout(row=self.rows))
        self.totals = View.scratch(code, Layout(row=self.rows))

    def emit(self) -> None:
        code, geometry, operands = self.code, self.geometry, self.operands
        with code.tasks([geometry.batch, geometry.heads // self.group]) as (batch, group):
            head = code.let(group * self.group)
            attempt = Attempt(code, operands, as_index(geometry.keys))
            for _ in attempt.until_right():
                self._weigh_keys(attempt, batch, head)
            for row, origin in self._each_row(batch, head):
                factor = inverse(self.totals.read(1, row=row))
                target = operands.result_row(*origin)
                scale_row(code, self.isa, target, self.mixed.place(row=row), geometry.width, factor)

    def _weigh_keys(self, attempt: Attempt, batch: Index, head: Index) -> None:
        reach = Reach(attempt)
        for row, origin in self._each_row(batch, head):
            reach.include(*origin)
            self._start_row(row, origin)
        for key, count in reach.blocks(self.block):
            self._add_block(batch, head, key, count)
        for row, origin in self._each_row(batch, head):
            attempt.confirm(*origin, self.tops.read(1, row=row))

    def _each_row(self, batch: Index, head: Index) -> Iterator[tuple[Index, _Origin]]:
        with self.code.loop(self.group) as member, self.code.loop(self.queries_per_head) as query:
            yield member * self.queries_per_head + query, (batch, head + member, query)

    def _start_row(self, row: Index, origin: _Origin) -> None:
        code, lanes = self.code, self.isa.lanes
        for start, count in chunks(code, self.geometry.depth, lanes):
            spans = spans_along(RANK, count, lanes)
            (query,) = self.operands.query.evaluate((*origin, start), spans, lanes)
            self.queries.store(v.part(query, 0, count), row=row, column=start)
        fill(code, self.isa, self.mixed.place(row=row), self.geometry.width, 0)
        self.tops.store(v.const(neutral_value("max", "float32"), "float32"), row=row)
        self.totals.store(v.const(0, "float32"), row=row)

    def _add_block(self, batch: Index, head: Index, key: Index, count: Index) -> None:
        geometry, operands = self.geometry, self.operands
        keys = Matrix(operands.key, (batch, head, 0, key), geometry.depth, count)
        self._multiply(self.scores, self.queries, keys, adds=False)
        for row, origin in self._each_row(batch, head):
            self._mask(row, (*origin, key), count)
            self._weigh(row, count)
        values = Matrix(operands.value, (batch, head, key, 0), count, geometry.width)
        self._multiply(self.mixed, self.scores, values, adds=True)

    def _mask(self, row: Index, origin: tuple[Index, ...], count: Index) -> None:
        reader, lanes = self.operands.scores, self.isa.lanes
        if reader.function.formula.is_copy:
            return
        *position, key = origin
        for start, length in chunks(self.code, count, lanes):
            products = [self.scores.read(length, lanes, row=row, column=start)]
            spans = spans_along(RANK, length, lanes)
            (scores,) = reader.evaluate((*position, key + start), spans, lanes, products)
            self.scores.store(v.part(scores, 0, length), row=row, column=start)

    def _weigh(self, row: Index, count: Index) -> None:
        """Turn a row's scores into powers, and shrink what the blocks before have left."""
        code, isa = self.code, self.isa
        scores, mixed = self.scores.at(row=row).place(), self.mixed.at(row=row).place()
        before = self.tops.read(1, row=row)
        top = code.let(combine("max", before, largest(code, isa, scores, count)))
        (shrinkage,) = powers(code, isa, [before], [top], self.beta)
        added = store_powers(code, isa, scores, scores, count, top, self.beta)
        total = v.add_product(added, self.totals.read(1, row=row), shrinkage, in_order=False)
        self.tops.store(top, row=row)
        self.totals.store(total, row=row)
        scale_row(code, isa, mixed, mixed, self.geometry.width, shrinkage)

    def _multiply(self, target: View, left: View, right: Matrix, adds: bool) -> None:
        """target[row] = left[row] @ right, or that added to it."""
        if vector_axis(right.reader.function) == COLUMN:
            self._multiply_along_columns(target, left, right, adds)
        else:
            self._multiply_along_terms(target, left, right, adds)

    def _multiply_along_columns(self, target: View, left: View, right: Matrix, adds: bool) -> None:
        code, lanes = self.code, self.isa.lanes
        # A register for each sum, and for each vector of the right's row.
        vectors = min((self.isa.registers - 1) // (self.rows + 1), _MOST_VECTORS)
        for first, count in chunks(code, right.columns, lanes << (vectors.bit_length() - 1)):
            pieces = unrolled(count, lanes)
            places = list(itertools.product(range(self.rows), pieces))
            sums = []
            for row, (start, length) in places:
                initial = v.const(0, "float32", lanes)
                if adds:
                    initial = target.read(length, lanes, row=row, column=first + start)
                sums.append(Register(code, initial))
            for term in code.each(0, right.rows):
                loaded = right.read(term, first, count, lanes, COLUMN)
                factors = [left.read(1, lanes, row=row, column=term) for row in range(self.rows)]
                for total, pair in zip(sums, itertools.product(factors, loaded), strict=True):
                    total.set(v.add_product(total.get(), *pair, in_order=False))
            for total, (row, (start, length)) in zip(sums, places, strict=True):
                target.store(v.part(total.get(), 0, length), row=row, column=first + start)

    def _multiply_along_terms(self, target: View, left: View, right: Matrix, adds: bool) -> None:
        code, lanes = self.code, self.isa.lanes
        zero = v.const(0, "float32", lanes)
        # Several columns share the loads of the left's rows, and their sums do not wait in turn.
        together = min((self.isa.registers - 2) // self.rows - 1, _MOST_COLUMNS)
        for first, width in chunks(code, right.columns, 1 << (together.bit_length() - 1)):
            sums = [[Register(code, zero) for _ in range(width)] for _ in range(self.rows)]
            for term, count in chunks(code, right.rows, lanes):
                reads = [left.read(count, lanes, row=row, column=term) for row in range(self.rows)]
                factors = code.let_all(first_lanes(each, count, zero) for each in reads)
                for column in range(width):
                    right.prefetch(term, first + column + max(width, right.columns_ahead))
                    (loaded,) = right.read(term, first + column, count, lanes, ROW)
                    loaded = code.let(first_lanes(loaded, count, zero))
                    for totals, factor in zip(sums, factors, strict=True):
                        total = totals[column]
                        total.set(v.add_product(total.get(), factor, loaded, in_order=False))
            for row, totals in enumerate(sums):
                results = across_lanes(code, "sum", *(total.get() for total in totals))
                if adds:
                    results = tirx.Add(results, target.read(width, row=row, column=first))
                target.store(results, row=row, column=first)
