"""What becomes of a tile's sums, on their way to the epilogue."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.kernels.blocks.channels import Channels
from tvm_tflite_ext.kernels.blocks.copies import fill
from tvm_tflite_ext.kernels.blocks.elements import Origin, Span, epilogue_writer, span, spans_along
from tvm_tflite_ext.kernels.blocks.tile import zero_sums
from tvm_tflite_ext.kernels.families.product.nest import Filters, Finisher
from tvm_tflite_ext.kernels.families.product.parts import Band, Job, Panel, TileRows
from tvm_tflite_ext.kernels.families.product.rows import BandRows
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.isa.folded_dot import FoldedDot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Register
from tvm_tflite_ext.kernels.language.indices import quotient, remainder
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunks, unrolled
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.view import View


class DirectFinish(Finisher[Band, TileRows, Panel]):
    """Sums start from the bias, if there is one. They are rescaled and stored from registers."""

    def __init__(self, job: Job, rows: BandRows) -> None:
        self.code, step, self.product, self.schedule = job
        self.rows = rows
        self.dot = job.schedule.dot
        self.tables = step.operands[2:]
        self.writer = epilogue_writer(job.code, job.schedule.isa, step)

    def channels(self) -> Channels:
        schedule = self.schedule
        return Channels(self.code, schedule.isa, self.tables[0], self.dot.lanes, schedule.rescaling)

    def compute(self, tile: TileRows, panel: Panel) -> None:
        if not self.tables:
            zeros = zero_sums(self.dot, len(tile.offsets), panel.columns)
            self.write(tile, panel, itertools.chain(*self.rows.multiply(tile, panel, zeros)))
            return
        dot, channels = self.dot, self.channels()
        vectors = [panel.first_vector + column for column in range(panel.columns)]
        biases = [channels.bias(vector) for vector in vectors]
        if isinstance(dot, FoldedDot):
            biases = self.code.let_all(map(dot.in_parts, biases))
        sums = self.rows.multiply(tile, panel, [biases for _ in tile.offsets])
        if isinstance(dot, FoldedDot):
            self._write_joined(tile, panel, dot.totals(self.code, sums))
            return
        finishers = [channels.finisher(vector) for vector in vectors]
        results = (finishers[column](total) for row in sums for column, total in enumerate(row))
        self.write(tile, panel, results)

    def _places(self, tile: TileRows, panel: Panel) -> tuple[Origin, list[Span]]:
        image, top, left = tile.band.corner
        vectors = unrolled(panel.filters, self.dot.lanes)
        places = itertools.product(tile.offsets, vectors)
        spans = [span((0, down, across, first), count) for (down, across), (first, count) in places]
        return (image, top + tile.y, left + tile.x, panel.first_filter), spans

    def write(self, tile: TileRows, panel: Panel, results: Iterable[Vector]) -> None:
        """The results come row by row."""
        self.writer.write(*self._places(tile, panel), self.dot.lanes, results)

    def _write_joined(self, tile: TileRows, panel: Panel, sums: Sums) -> None:
        """Pixels with few results share a vector, if they are neighbours in memory."""
        origin, spans = self._places(tile, panel)
        lanes = self.schedule.isa.lanes
        per_vector = lanes // panel.filters if self.product.groups == 1 else 1
        joined_spans, results = [], []
        for first, count in unrolled(len(spans), per_vector):
            joined_spans.append(np.concatenate(spans[first : first + count]))
            parts = [v.part(row, 0, panel.filters) for (row,) in sums[first : first + count]]
            results.append(self.code.let(v.repeat_to(v.join(parts), lanes)))
        self.writer.write(origin, joined_spans, lanes, results)


class ScaledFinish(DirectFinish):
    """The sums of each block are scaled into float totals. The tables are scales and zeros."""

    def __init__(self, job: Job, rows: BandRows) -> None:
        super().__init__(job, rows)
        self._dtype = self.writer.function.formula.input_types[0]
        self._blocks = fixed(job.product.terms) // job.schedule.block
        vectors = self.dot.vectors_for(fixed(job.product.filters))
        # Several of the kernel's blocks may share one of the file's, and so its scale.
        self._scale_count = fixed(self.tables[0].size) // (vectors * self.dot.lanes)
        layout = Layout(vector=vectors, block=self._scale_count, lane=self.dot.lanes)
        self._factors = [View(job.code, job.code.argument(each), layout) for each in self.tables]

    def compute(self, tile: TileRows, panel: Panel) -> None:
        if self._blocks == 1:
            scaled = itertools.starmap(v.rounded_product, self._terms(tile, panel, 0))
            self.write(tile, panel, scaled)
            return
        zero = v.const(0, self._dtype, self.dot.lanes)
        # Where these do not fit beside the sums, LLVM keeps them on the stack.
        totals = [Register(self.code, zero) for _ in range(len(tile.offsets) * panel.columns)]
        with self.code.loop(self._blocks) as block:
            for total, factors in zip(totals, self._terms(tile, panel, block), strict=True):
                total.set(v.add_product(total.get(), *factors, self.product.in_order))
        self.write(tile, panel, (total.get() for total in totals))

    def _terms(self, tile: TileRows, panel: Panel, block: Index) -> Iterator[tuple[Vector, Vector]]:
        """The sums of one block, row by row, each with its scales."""
        code, dot, dtype = self.code, self.dot, self._dtype
        rows, columns = range(len(tile.offsets)), range(panel.columns)
        sums = self.rows.multiply(tile, panel, zero_sums(dot, len(rows), len(columns)), block)
        number = quotient(block, self._blocks // self._scale_count)
        views = [each.at(vector=panel.first_vector, block=number) for each in self._factors]
        scales, *zeros = (
            code.let_all(v.cast(view.load(dot.lanes, vector=column), dtype) for column in columns)
            for view in views
        )

        def term(row: int, column: int) -> tuple[Vector, Vector]:
            total = v.cast(dot.whole(sums[row][column]), dtype)
            if zeros:
                inputs = v.cast(self.rows.row_sums.total(tile, row, block), dtype)
                share = v.rounded_product(zeros[0][column], v.splat(inputs, dot.lanes))
                total = tirx.Sub(total, share)
            return code.let(total), scales[column]

        return itertools.starmap(term, itertools.product(rows, columns))


class KeptFinish(DirectFinish):
    """A band's sums wait in scratch memory, for further slabs or for a width that varies."""

    def __init__(self, job: Job, rows: BandRows) -> None:
        super().__init__(job, rows)
        self._width = job.schedule.panel_filters
        layout = Layout(row=highest(job.schedule.tiling.band_width), filter=self._width)
        self._kept = View.scratch(job.code, layout, self.dot.sum_type)

    @contextmanager
    def around(self, band: Band, filters: Filters) -> Iterator[None]:
        code, lanes, (image, _, left) = self.code, self.dot.lanes, band.corner
        if self.schedule.slab:
            fill(code, self.schedule.isa, self._kept.place(), band.width * self._width, 0)
        yield
        for first, length in chunks(code, filters.width, self._width):
            for row in code.each(0, band.width):
                kept = self._kept.at(row=row, filter=first)
                sums = (kept.read(count, lanes, filter=at) for at, count in unrolled(length, lanes))
                origin = (image, 0, left + row, filters.start + first)
                self.writer.write(origin, spans_along(len(origin), length, lanes), lanes, sums)

    def compute(self, tile: TileRows, panel: Panel) -> None:
        lanes = self.dot.lanes
        kept = self._kept.at(row=tile.x, filter=remainder(panel.first_filter, self._width))
        sums = zero_sums(self.dot, len(tile.offsets), panel.columns)
        grid = list(itertools.product(range(len(sums)), range(panel.columns)))
        if self.schedule.slab:
            for row, column in grid:
                sums[row][column] = kept.read(lanes, row=row, filter=column * lanes)
        sums = self.rows.multiply(tile, panel, sums)
        for row, column in grid:
            kept.store(sums[row][column], row=row, filter=column * lanes)
