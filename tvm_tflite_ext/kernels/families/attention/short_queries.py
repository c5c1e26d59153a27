"""Attention for many queries, with both products in int16.

Each query, each key and each column of a block's values is scaled to a fixed Euclidean norm, so
that no sum can overflow. The powers are taken against the block's own highest score: against that
of all keys, a long run of small weights would round to nothing.

The int16 numbers replace the staged floats, two neighbouring terms to a word.
"""

import functools
import math

from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.functions import (
    INT16_NORM,
    nearest_int16,
    nearest_int16_pair,
    scale_for_norm,
)
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import fill
from tvm_tflite_ext.kernels.blocks.formulas import computed
from tvm_tflite_ext.kernels.blocks.powers import inverse, powers
from tvm_tflite_ext.kernels.blocks.totals import Totals, first_lanes
from tvm_tflite_ext.kernels.families.attention.many_queries import ManyQueries, Panel
from tvm_tflite_ext.kernels.families.attention.reach import Attempt, Reach
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import ceil_quotient, is_less
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Index, Vector
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import ShortQueriesSchedule

# What the block's highest power becomes.
_HIGHEST_WEIGHT = 2**14
# The largest int32, less room for rounding.
_LARGEST_SUM = 0.99 * 2**31


class ShortQueries(ManyQueries):
    def __init__(
        self, code: Code, step: Step, attention: Attention, schedule: ShortQueriesSchedule
    ) -> None:
        super().__init__(code, step, attention, schedule)
        self._computed = functools.partial(computed, code, self.isa)
        self.query_scales = View.scratch(code, Layout(slot=self.bands.size, query=self.panel_size))
        self.key_scales = View.scratch(code, Layout(row=self.block))
        self.value_scales = View.scratch(code, Layout(row=self.geometry.width))

    def _start_panel(self, panel: Panel, attempt: Attempt, band_reach: Reach) -> None:
        super()._start_panel(panel, attempt, band_reach)
        queries, scales = self.queries.at(slot=panel.slot), self.query_scales.at(slot=panel.slot)
        depth = self.geometry.depth
        self._narrow_across(queries, scales, "query", self.panel_size, depth, INT16_NORM)

    def _stage_block(self, batch: Index, head: Index, key: Index, count: Index) -> None:
        depth, width = self.geometry.depth, self.geometry.width
        with self.code.when(is_less(count, self.block)):
            fill(self.code, self.isa, self.keys.place(), self.block * depth, 0)
            fill(self.code, self.isa, self.values.place(), self.block * width, 0)
        super()._stage_block(batch, head, key, count)
        largest_weights_norm = _HIGHEST_WEIGHT * math.sqrt(self.block)
        value_norm = min(_LARGEST_SUM / largest_weights_norm, INT16_NORM)
        self._narrow(self.keys, self.key_scales, self.block, depth, INT16_NORM)
        self._narrow(self.values, self.value_scales, width, self.block, value_norm)

    def _narrow(self, stage: View, scales: View, rows: int, terms: int, norm: float) -> None:
        if stage.axes.strides["term"] == 1:
            self._narrow_along(stage, scales, rows, terms, norm)
        else:
            self._narrow_across(stage, scales, "row", rows, terms, norm)

    def _scale_of(self, squares: Vector, terms: int, norm: float) -> Vector:
        function = functools.partial(scale_for_norm, terms=terms, norm=norm)
        return self._computed(function, [squares])[0]

    def _narrow_along(self, stage: View, scales: View, rows: int, terms: int, norm: float) -> None:
        """Where a row's terms are neighbours."""
        code, lanes = self.code, self.isa.lanes
        for row in code.each(0, rows):
            squares = Totals(code, "sum", "float32", 1, lanes)
            for term, count in chunks(code, terms, lanes):
                x = stage.read(count, lanes, row=row, term=term)
                squares.add([first_lanes(tirx.Mul(x, x), count, squares.neutral)])
            scales.store(self._scale_of(squares.combined(), terms, norm), row=row)
        # In a loop of its own, so that no row waits for its root and its quotient.
        for row in code.each(0, rows):
            gain = code.let(v.splat(inverse(scales.read(1, row=row)), 2 * lanes))
            for word, count in chunks(code, terms // 2, lanes):
                x = stage.read(2 * count, 2 * lanes, row=row, term=2 * word)
                (shorts,) = self._computed(lambda x, gain: nearest_int16(x * gain), [x], [gain])
                stage.store(v.part(v.bits(shorts, "float32"), 0, count), row=row, term=word)

    def _narrow_across(
        self, stage: View, scales: View, axis: str, rows: int, terms: int, norm: float
    ) -> None:
        """Where the rows, which lie along `axis`, are neighbours."""
        code, lanes = self.code, self.isa.lanes
        for first, count in chunks(code, rows, lanes):
            part = stage.at(**{axis: first})
            squares = Totals(code, "sum", "float32", 1, lanes)
            for term in code.each(0, terms):
                x = part.read(count, lanes, term=term)
                squares.add([tirx.Mul(x, x)])
            scale = self._scale_of(squares.values()[0], terms, norm)
            scales.store(v.part(scale, 0, count), **{axis: first})
            gain = code.let(inverse(scale))
            for word in code.each(0, terms // 2):
                pair = ([part.read(count, lanes, term=2 * word + half)] for half in (0, 1))
                (words,) = self._computed(nearest_int16_pair, *pair, [gain])
                part.store(v.part(words, 0, count), term=word)

    def _as_scores(self, sums: Bundle, panel: Panel, key: Index) -> Bundle:
        query_scales = self._vectors(self.query_scales, slot=panel.slot)
        return self._scaled(sums, self.key_scales.read(1, self.isa.lanes, row=key), query_scales)

    def _scaled(self, sums: Bundle, row_scale: Vector, query_scales: Bundle) -> Bundle:
        def product(total: Element, by_row: Element, by_query: Element) -> Element:
            return total.astype("float32") * by_row * by_query

        return self._computed(product, sums, [row_scale] * len(sums), query_scales)

    def _add_values(self, panel: Panel, count: Index) -> None:
        code, isa = self.code, self.isa
        block_tops = code.let_all(self._highest_scores(count))
        tops, shrinkage = self._raise_tops(panel, block_tops)
        gains = powers(code, isa, block_tops, tops, self.beta)
        totals = self._narrow_powers(count, block_tops)
        added = list(map(tirx.Mul, totals, gains))
        self._add_shrunk(self.totals, shrinkage, added, slot=panel.slot)

        weight_scales = self._computed(lambda gain: gain * (1 / _HIGHEST_WEIGHT), gains)
        for row, sums in self._weighted_values(count):
            value_scale = self.value_scales.read(1, isa.lanes, row=row)
            added = self._scaled(sums, value_scale, weight_scales)
            self._add_shrunk(self.mixed, shrinkage, added, slot=panel.slot, row=row)

    def _narrow_powers(self, count: Index, tops: Bundle) -> Bundle:
        """Turn the scores into int16 weights. Gives the sum of their powers."""
        code, isa = self.code, self.isa
        # A last key without a partner gets one that weighs nothing.
        with code.when(is_less(count, self.block)):
            fill(code, isa, self.scores.place(term=count), self.panel_size, -math.inf)
        totals = Totals(code, "sum", "float32", self.columns, isa.lanes)
        is_rough = isa.multiplies_halves
        gains = [v.const(_HIGHEST_WEIGHT, "float32", isa.lanes)] * self.columns
        for word in code.each(0, ceil_quotient(count, 2)):
            scores = (self._vectors(self.scores, term=2 * word + half) for half in (0, 1))
            pair = [powers(code, isa, each, tops, self.beta, is_rough) for each in scores]
            self._store(self.scores, self._computed(nearest_int16_pair, *pair, gains), term=word)
            totals.add(list(map(tirx.Add, *pair)))
        return totals.values()
