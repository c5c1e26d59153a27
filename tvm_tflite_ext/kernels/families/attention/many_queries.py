"""Attention for many queries, as in an encoder. Each query has a lane, so no lanes are combined.

for each head and band of queries:                    (shared among threads)
    transpose the queries into panels
    for each block of the keys that the masks leave:
        copy its keys and values to scratch memory
        for each panel:
            scores[key, query] = keys[key] @ queries
            turn them into powers
            mixed[element, query] += values[:, element] @ scores
    divide, transpose and store
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.primitives import Map, neutral_value
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import fill
from tvm_tflite_ext.kernels.blocks.elements import spans_along
from tvm_tflite_ext.kernels.blocks.powers import inverse, powers
from tvm_tflite_ext.kernels.blocks.tile import Tile, zero_sums
from tvm_tflite_ext.kernels.blocks.totals import Totals, combine
from tvm_tflite_ext.kernels.families.attention.operands import (
    RANK,
    ROW,
    Matrix,
    Operands,
    vector_axis,
)
from tvm_tflite_ext.kernels.families.attention.reach import Attempt, Reach
from tvm_tflite_ext.kernels.isa.bundles import each
from tvm_tflite_ext.kernels.isa.dot import Dot, Sums
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import is_less, least, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunk_pieces, chunks, unrolled
from tvm_tflite_ext.kernels.language.partitions import Partition
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import ManyQueriesSchedule


class Panel(NamedTuple):
    """`number` counts a head's panels, and `slot` those of the band."""

    batch: Index
    head: Index
    number: Index
    slot: Index


class ManyQueries:
    def __init__(
        self, code: Code, step: Step, attention: Attention, schedule: ManyQueriesSchedule
    ) -> None:
        self.code, self.schedule, self.isa = code, schedule, schedule.isa
        self.columns, self.bands, self.block = schedule.columns, schedule.bands, schedule.block
        self.geometry = geometry = attention.geometry
        self.beta = attention.beta
        self.operands = Operands(code, self.isa, step, attention)
        self.panel_size = size = self.columns * self.isa.lanes

        slots = self.bands.size
        self.queries = View.scratch(code, Layout(slot=slots, term=geometry.depth, query=size))
        self.mixed = View.scratch(code, Layout(slot=slots, row=geometry.width, query=size))
        self.tops = View.scratch(code, Layout(slot=slots, query=size))
        self.totals = View.scratch(code, Layout(slot=slots, query=size))
        self.stops = View.scratch(code, Layout(slot=slots), "int32")
        self.scores = View.scratch(code, Layout(term=self.block, query=size))
        self.keys = self._stage(attention.key, geometry.depth, self.block)
        self.values = self._stage(attention.value, self.block, geometry.width)

    def _stage(self, function: Map, terms: int, rows: int) -> View:
        """For a block of keys or of values, in the order that they come in.

        The rows of the map are the terms of a tile's sums, and its columns are the tile's rows.
        """
        if vector_axis(function) == ROW:
            return View.scratch(self.code, Layout(row=rows, term=terms))
        return View.scratch(self.code, Layout(term=terms, row=rows))

    def emit(self) -> None:
        code, geometry = self.code, self.geometry
        with code.tasks([geometry.batch, geometry.heads, self.bands.count]) as task:
            # A last tile reads spare keys, which would slow some CPUs down if they were subnormal.
            fill(code, self.isa, self.keys.place(), self.block * geometry.depth, 0)
            attempt = Attempt(code, self.operands, as_index(geometry.keys))
            for _ in attempt.until_right():
                self._weigh_keys(attempt, task)

    def _weigh_keys(self, attempt: Attempt, task: list[Index]) -> None:
        reach = Reach(attempt)
        for panel in self._panels(*task):
            self._start_panel(panel, attempt, reach)
        for key, count in reach.blocks(self.block):
            self._add_block(task, key, count)
        for panel in self._panels(*task):
            self._finish_panel(panel, attempt)

    def _panels(self, batch: Index, head: Index, band: Index) -> Iterator[Panel]:
        first = self.code.let(self.bands.start(band))
        for number in self.code.each(first, self.bands.start(band + 1)):
            yield Panel(batch, head, number, self.code.let(number - first))

    def _queries_of(self, panel: Panel) -> Iterator[Index]:
        first = panel.number * self.panel_size
        return self.code.each(first, least(first + self.panel_size, self.geometry.queries))

    def _vectors(self, view: View, **coordinates: Index) -> Bundle:
        lanes = self.isa.lanes
        starts = range(0, self.panel_size, lanes)
        return self.code.let_all(view.load(lanes, query=start, **coordinates) for start in starts)

    def _store(self, view: View, vectors: Bundle, **coordinates: Index) -> None:
        for column, vector in enumerate(vectors):
            view.store(vector, query=column * self.isa.lanes, **coordinates)

    def _start_panel(self, panel: Panel, attempt: Attempt, band_reach: Reach) -> None:
        code, isa, geometry, size = self.code, self.isa, self.geometry, self.panel_size
        queries = self.queries.at(slot=panel.slot)
        if geometry.queries % size:
            fill(code, isa, queries.place(), geometry.depth * size, 0)
        for first, count in chunk_pieces(code, panel.number, geometry.queries, size):
            target = queries.at(query=first - panel.number * size)
            spans = spans_along(RANK, count, isa.lanes, ROW)
            for term in code.each(0, geometry.depth):
                origin = (panel.batch, panel.head, first, term)
                vectors = self.operands.query.evaluate(origin, spans, isa.lanes)
                target.store(v.part(v.join(vectors), 0, count), term=term)
        fill(code, isa, self.mixed.place(slot=panel.slot), geometry.width * size, 0)
        fill(code, isa, self.tops.place(slot=panel.slot), size, neutral_value("max", "float32"))
        fill(code, isa, self.totals.place(slot=panel.slot), size, 0)

        reach = Reach(attempt)
        for query in self._queries_of(panel):
            reach.include(panel.batch, panel.head, query)
            band_reach.include(panel.batch, panel.head, query)
        self.stops.store(v.index_expr(reach.stop), slot=panel.slot)

    def _add_block(self, task: list[Index], key: Index, count: Index) -> None:
        code = self.code
        batch, head, _ = task
        self._stage_block(batch, head, key, count)
        for panel in self._panels(*task):
            kept = code.let(least(self.stops.read(1, slot=panel.slot) - key, count))
            with code.when(is_less(0, kept)):
                self._score(panel, kept)
                self._mask(panel, key, kept)
                self._add_values(panel, kept)

    def _stage_block(self, batch: Index, head: Index, key: Index, count: Index) -> None:
        geometry, operands = self.geometry, self.operands
        keys = Matrix(operands.key, (batch, head, 0, key), geometry.depth, count)
        values = Matrix(operands.value, (batch, head, key, 0), count, geometry.width)
        self._copy(self.keys, keys, next_block=(0, self.block))
        self._copy(self.values, values, next_block=(self.block, 0))

    def _copy(self, stage: View, matrix: Matrix, next_block: tuple[int, int]) -> None:
        """`next_block` is how many rows and columns further the same element of that block lies."""
        (down, across), axis = next_block, vector_axis(matrix.reader.function)
        for term, row, count in matrix.vectors(self.code, self.isa.lanes, axis):
            if self.schedule.prefetches:
                matrix.prefetch(term + down, row + across)
            (vector,) = matrix.read(term, row, count, self.isa.lanes, axis)
            stage.store(v.part(vector, 0, count), term=term, row=row)

    def _multiply(self, dot: Dot, rows: int, terms: Index, left: View, right: View) -> Sums:
        """Each element of the views holds one unit of the dot product."""

        def load_inputs(row: int, unit: Index, count: int) -> Vector:
            return v.bits(left.load(count, row=row, term=unit), dot.input_type)

        def load_weights(column: int, unit: Index) -> Vector:
            units = right.load(dot.lanes, term=unit, query=column * dot.lanes)
            return v.bits(units, dot.weight_type)

        tile = Tile(self.code, dot, zero_sums(dot, rows, self.columns))
        tile.multiply_run(terms, load_inputs, load_weights)
        return tile.sums()

    def _score(self, panel: Panel, count: Index) -> None:
        dot, rows = self.schedule.key_dot, self.schedule.key_rows
        queries = self.queries.at(slot=panel.slot)
        for tile in self.code.each(0, quotient(count + (rows - 1), rows)):
            keys, target = self.keys.at(row=tile * rows), self.scores.at(term=tile * rows)
            sums = self._multiply(dot, rows, self.geometry.depth, keys, queries)
            for row, vectors in enumerate(sums):
                self._store(target, self._as_scores(vectors, panel, tile * rows + row), term=row)

    def _as_scores(self, sums: Bundle, panel: Panel, key: Index) -> Bundle:
        return sums

    def _mask(self, panel: Panel, key: Index, count: Index) -> None:
        code, reader, lanes = self.code, self.operands.scores, self.isa.lanes
        if reader.function.formula.is_copy:
            return
        size = self.panel_size
        for first, length in chunk_pieces(code, panel.number, self.geometry.queries, size):
            scores = self.scores.at(query=first - panel.number * size)
            pieces, spans = unrolled(length, lanes), spans_along(RANK, length, lanes, ROW)
            for term in code.each(0, count):
                products = [scores.read(n, lanes, term=term, query=start) for start, n in pieces]
                origin = (panel.batch, panel.head, first, key + term)
                masked = reader.evaluate(origin, spans, lanes, products)
                for (start, n), vector in zip(pieces, masked, strict=True):
                    scores.store(v.part(vector, 0, n), term=term, query=start)

    def _highest_scores(self, count: Index) -> Bundle:
        highest_scores = Totals(self.code, "max", "float32", self.columns, self.isa.lanes)
        for term in self.code.each(0, count):
            highest_scores.add(self._vectors(self.scores, term=term))
        return highest_scores.values()

    def _raise_tops(self, panel: Panel, block_tops: Bundle) -> tuple[Bundle, Bundle]:
        """Gives the highest scores so far, and the factors for what the blocks before have left."""
        before = self._vectors(self.tops, slot=panel.slot)
        tops = each(self.code, functools.partial(combine, "max"), [before, block_tops])
        self._store(self.tops, tops, slot=panel.slot)
        return tops, powers(self.code, self.isa, before, tops, self.beta)

    def _add_shrunk(self, view: View, shrinkage: Bundle, added: Bundle, **where: Index) -> None:
        earlier = map(tirx.Mul, self._vectors(view, **where), shrinkage)
        self._store(view, list(map(tirx.Add, earlier, added)), **where)

    def _add_values(self, panel: Panel, count: Index) -> None:
        """Turn the scores into powers, and add the values with those weights."""
        code, isa = self.code, self.isa
        tops, shrinkage = self._raise_tops(panel, self._highest_scores(count))
        totals = Totals(code, "sum", "float32", self.columns, isa.lanes)
        for term in code.each(0, count):
            weights = powers(code, isa, self._vectors(self.scores, term=term), tops, self.beta)
            self._store(self.scores, weights, term=term)
            totals.add(weights)
        self._add_shrunk(self.totals, shrinkage, totals.values(), slot=panel.slot)
        for row, sums in self._weighted_values(count):
            self._add_shrunk(self.mixed, shrinkage, sums, slot=panel.slot, row=row)

    def _weighted_values(self, count: Index) -> Iterator[tuple[Index, Bundle]]:
        """Each block is summed from zero, since a long running sum loses its small terms."""
        tiles = Partition.at_most(self.geometry.width, self.schedule.value_rows)
        for first, rows in tiles.parts(self.code, 0, tiles.count):
            values = self.values.at(row=first)
            sums = self._multiply(self.schedule.value_dot, rows, count, values, self.scores)
            for row, vectors in enumerate(sums):
                yield first + row, vectors

    def _finish_panel(self, panel: Panel, attempt: Attempt) -> None:
        code = self.code
        for query in self._queries_of(panel):
            lane = code.let(query - panel.number * self.panel_size)
            top = self.tops.read(1, slot=panel.slot, query=lane)
            attempt.confirm(panel.batch, panel.head, query, top)
            factor = code.let(inverse(self.totals.read(1, slot=panel.slot, query=lane)))
            mixed = self.mixed.at(slot=panel.slot, query=lane)
            target = self.operands.result_row(panel.batch, panel.head, query)
            for first, count in chunks(code, self.geometry.width, self.isa.lanes):
                elements = v.join([mixed.load(1, row=first + row) for row in range(count)])
                shares = tirx.Mul(elements, v.splat(factor, count))
                code.store(target.memory, target.start + first, shares)
