"""Where a tiled product's weights come from: constants that are packed, or a computed tensor."""

import abc
import dataclasses
import itertools
from collections.abc import Iterator

from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.kernels.blocks.storage import Storage, converted
from tvm_tflite_ext.kernels.blocks.tile import Tile, zero_sums
from tvm_tflite_ext.kernels.blocks.totals import first_lanes
from tvm_tflite_ext.kernels.families.product.nest import Filters, PanelSupply, Slab
from tvm_tflite_ext.kernels.families.product.parts import Band, Job, Panel, Upcoming
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.indices import (
    ceil_quotient,
    is_less,
    least,
    quotient,
    remainder,
)
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.loops import chunks, unrolled
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

# Bytes are interleaved a whole register at a time, on the narrowest CPUs too.
_FEWEST_INTERLEAVED = 16


class StoredPanels(PanelSupply[Band, Panel]):
    def __init__(self, job: Job) -> None:
        self.code, step, self.product, self.schedule = job
        self.weights = job.code.argument(step.operands[1])
        self.form, self.dot = job.schedule.panels, job.schedule.dot
        self.filters, self.width = job.product.group_filters, job.schedule.panel_filters

    def open(self, band: Band, filters: Filters, slab: Slab) -> Iterator[Panel]:
        assert isinstance(filters.width, int)
        axes = self.form.strides(self.dot.vectors_for(filters.width))
        weights = View(self.code, self.weights, axes)
        panel = self.panel_of(weights, band, filters.start, filters.width, slab)
        start = axes.index(
            self.form.start(panel.first_vector), unit=quotient(slab.start, self.dot.depth)
        )
        weights = dataclasses.replace(weights, start=self.code.let(start))
        units = self.schedule.slab // self.dot.depth or self.form.units
        unit_items = panel.columns * self.form.vector_items
        following = Place(self.weights, weights.start + units * unit_items)
        upcoming = Upcoming(following, units, unit_items) if self.schedule.prefetches else None
        yield panel._replace(weights=weights, upcoming=upcoming)

    def panel_of(self, weights: View, band: Band, start: Index, width: int, slab: Slab) -> Panel:
        code, lanes = self.code, self.dot.lanes
        group_vectors = as_index(ceil_quotient(self.filters, lanes))
        first_filter = code.let(band.group * as_index(self.filters) + start)
        first_vector = code.let(band.group * group_vectors + quotient(start, lanes))
        return Panel(self.form, weights, first_filter, first_vector, width, slab)


class WidenedPanels(StoredPanels):
    """Narrow weights are widened into scratch memory once for all the tiles of a band."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        columns, storage = job.schedule.tiling.tile.columns, Storage(self.dot.weight_type)
        self._wide_form = dataclasses.replace(self.form, columns=columns, storage=storage)
        self._wide = View.scratch(job.code, self._wide_form.layout(columns), storage.dtype)

    def open(self, band: Band, filters: Filters, slab: Slab) -> Iterator[Panel]:
        (stored,) = super().open(band, filters, slab)
        for unit in self.code.each(0, self.form.units):
            for column in range(stored.columns):
                weights = self.form.load(stored.weights, column, unit)
                self._wide.store(weights, unit=unit, column=column)
        yield stored._replace(form=self._wide_form, weights=self._wide)


class PanelsInPlace(StoredPanels):
    """A [term, filter] matrix of whole vectors, for a band so short that packing would not pay."""

    def open(self, band: Band, filters: Filters, slab: Slab) -> Iterator[Panel]:
        assert isinstance(filters.width, int)
        row, size = self.filters, self.filters * self.product.terms
        axes = Strides(image=size, unit=row, column=self.dot.lanes, part=0, filter=1)
        weights = View(self.code, self.weights, axes)
        weights = weights.at(image=band.corner.image, unit=slab.start, filter=filters.start)
        yield self.panel_of(weights, band, filters.start, filters.width, slab)


class _ComputedPanels(StoredPanels):
    """The kernel packs each panel into scratch memory, as the compiler does with constants."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        layout = self.form.layout(self.form.columns)
        self.packed = View.scratch(job.code, layout, self.dot.weight_type)
        # The stored number that becomes a weight of zero.
        self.blank = job.product.weight_zero + self.form.excess

    @abc.abstractmethod
    def pack(self, band: Band, filters: Filters, slab: Slab) -> None: ...

    def as_weights(self, stored: Vector) -> Vector:
        return converted(stored, self.dot.weight_type, -self.blank)

    def open(self, band: Band, filters: Filters, slab: Slab) -> Iterator[Panel]:
        lanes = self.dot.lanes
        self.pack(band, filters, slab)
        vectors = ceil_quotient(filters.width, lanes)
        for first, count in chunks(self.code, vectors, self.form.columns):
            width = filters.width if isinstance(filters.width, int) else count * lanes
            start = filters.start + first * lanes
            panel = self.panel_of(self.packed.at(column=first), band, start, width, slab)
            yield panel._replace(starts=self._starts(panel))

    def _starts(self, panel: Panel) -> Bundle | None:
        """Less the product of the panel with a row of inputs that are all at their zero point."""
        dot, runs = self.dot, self.product.runs.total
        zero = self.product.input_zero + self.schedule.input_offset
        if not zero:
            return None
        tile = Tile(self.code, dot, zero_sums(dot, 1, panel.columns))
        tile.multiply(
            as_index(ceil_quotient(panel.slab.length, dot.depth)) * runs,
            lambda row, unit, count: v.const(zero, dot.input_type, count * dot.depth),
            lambda column, unit: self.form.load(panel.weights, column, unit),
        )
        of_excess = v.index_expr(as_index(panel.slab.length) * (runs * zero * self.form.excess))
        negated = v.splat(v.cast(-of_excess, dot.sum_type), dot.lanes)
        return self.code.let_all(tirx.Sub(negated, total) for total in tile.sums()[0])


class PackedByTerms(_ComputedPanels):
    """From the right operand of a matrix product, which is [image, term, filter]."""

    def pack(self, band: Band, filters: Filters, slab: Slab) -> None:
        code, dot, product, width = self.code, self.dot, self.product, filters.width
        layout = Layout(image=product.batch, term=product.terms, filter=product.filters)
        source = View(code, self.weights, layout)
        source = source.at(image=band.corner.image, term=slab.start, filter=filters.start)
        if isinstance(width, int):
            self._pack_filters(self.packed, source, slab, width, fills_lanes=True)
            return
        # What spare lanes held before could be subnormal, which slows some CPUs down.
        with code.when(is_less(0, remainder(width, dot.lanes))):
            last = self.packed.at(column=quotient(width, dot.lanes))
            for unit in code.each(0, ceil_quotient(slab.length, dot.depth)):
                last.store(v.const(0, dot.weight_type, dot.operand_size), unit=unit)
        for first, count in chunks(code, width, self.width):
            column, lane = quotient(first, dot.lanes), remainder(first, dot.lanes)
            target = self.packed.at(column=column, lane=lane)
            self._pack_filters(target, source.at(filter=first), slab, count, fills_lanes=False)

    def _pack_filters(
        self, target: View, source: View, slab: Slab, width: int, fills_lanes: bool
    ) -> None:
        """With `fills_lanes`, a last vector that is short is filled up with copies."""
        code, dot = self.code, self.dot
        elements = dot.depth // dot.weight_parts
        at_once = max(dot.lanes, _FEWEST_INTERLEAVED) if dot.depth > 1 else dot.lanes
        pieces = list(itertools.product(range(dot.weight_parts), unrolled(width, at_once)))
        for unit in code.each(0, ceil_quotient(slab.length, dot.depth)):
            for part, (first, count) in pieces:
                lanes = dot.vectors_for(count) * dot.lanes if fills_lanes else count
                terms = (unit * dot.depth + part * elements + each for each in range(elements))
                rows = [self._row(source.at(filter=first), term, slab, count) for term in terms]
                interleaved = dot.interleave([v.repeat_to(row, lanes) for row in rows])
                weights = code.let(self.as_weights(interleaved))
                vectors = v.split(weights, min(lanes, dot.lanes) * elements)
                for column, vector in enumerate(vectors, first // dot.lanes):
                    target.store(vector, unit=unit, column=column, part=part)

    def _row(self, source: View, term: Index, slab: Slab, count: int) -> Vector:
        """A term past the slab's end, which only fills up a unit, has weights of zero."""
        if not self.product.terms % self.dot.depth:
            return source.read(count, term=term)
        loaded = source.read(count, term=least(term, as_index(slab.length) - 1))
        exists = v.index_expr(term) < as_index(slab.length)
        return self.code.let(tirx.Select(exists, loaded, v.like(loaded, self.blank)))


class PackedByFilters(_ComputedPanels):
    """From a convolution's weights, which are [filter, term]. Squares of them are transposed."""

    def pack(self, band: Band, filters: Filters, slab: Slab) -> None:
        assert isinstance(filters.width, int)
        code, dot, runs = self.code, self.dot, self.product.runs
        layout = Layout(
            group=self.product.groups, filter=self.filters, run=runs.total, term=runs.length
        )
        source = View(code, self.weights, layout).at(group=band.group, filter=filters.start)
        run_units = dot.units_for(fixed(runs.length))
        with code.loop(runs.total) as run:
            for term, count in chunks(code, runs.length, dot.part_size):
                target = self.packed.at(unit=run * run_units + quotient(term, dot.depth))
                for first, lanes in chunks(code, filters.width, dot.lanes):
                    square = source.at(run=run, term=term, filter=first)
                    rows = [square.read(count, dot.part_size, filter=at) for at in range(lanes)]
                    self._store(target.at(column=quotient(first, dot.lanes)), rows, count)

    def _store(self, target: View, rows: Bundle, terms: int) -> None:
        """Each row has so many terms of one filter. The last filter fills the spare lanes."""
        code, dot = self.code, self.dot
        blank = v.like(rows[0], self.blank)
        rows = code.let_all(self.as_weights(first_lanes(row, terms, blank)) for row in rows)
        rows += rows[-1:] * (dot.lanes - len(rows))
        parts = v.transposed(rows, code.let)[: dot.units_for(terms) * dot.weight_parts]
        for number, weights in enumerate(parts):
            unit, part = divmod(number, dot.weight_parts)
            target.store(weights, unit=unit, part=part)
