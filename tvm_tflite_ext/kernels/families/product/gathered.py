"""The parts of a microcontroller's integer product, which gathers a few windows at a time.

Without a cache, nothing is gained by long bands. So a band is one tile, and pixels are finished in
order, which lets the output take the place of the input.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import Channels
from tvm_tflite_ext.kernels.blocks.elements import epilogue_writer, spans_along
from tvm_tflite_ext.kernels.blocks.geometry import Pixel
from tvm_tflite_ext.kernels.families.product.nest import Filters, Finisher, PanelSupply, Rows, Slab
from tvm_tflite_ext.kernels.families.product.windows import Gatherer
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.isa.window_dot import Windows
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import quotient, unravel
from tvm_tflite_ext.kernels.language.loops import Piece, chunks
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.tasks import Tasks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.schedules import GatheredSchedule

# In place of the start of a panel whose weights are all zero.
LEFT_OUT = -1


class _Tile(NamedTuple):
    first_pixel: Index
    group: Index
    windows: Windows
    # What the weights' zero point adds to each pixel's sums. It is empty if they have none.
    excesses: Bundle


class _Panel(NamedTuple):
    """Both numbers count through all groups."""

    weights: Place
    first_filter: Index
    first_vector: Index
    filters: int
    # None if all panels are stored.
    is_stored: Expr | None


class GatheredRows(Rows[_Tile, _Tile]):
    def __init__(
        self, code: Code, step: Step, product: Product, schedule: GatheredSchedule
    ) -> None:
        self._code, self._product, self._schedule = code, product, schedule
        self._dot = schedule.dot
        self._input = code.argument(step.operands[0])
        self._weight_type = step.operands[1].dtype
        self._gatherer = Gatherer(code, schedule.isa, product, self._input)
        self._gathered = code.scratch(schedule.gathered_elements, self._input.dtype)
        self._staged = code.scratch(schedule.staged_words, "int32")

    def bands(self) -> Iterator[tuple[_Tile, Tasks]]:
        code, product = self._code, self._product
        panels = ceil_div(product.group_filters, self._dot.filters)
        for pixels in chunks(code, product.pixels, self._dot.rows):
            for group in code.each(0, product.groups):
                windows = self._windows(pixels, group)
                code.finish_reading()
                excesses = self._excesses(windows) if product.weight_zero else []
                yield _Tile(pixels.start, group, windows, excesses), Tasks(code, (panels,))

    def slabs(self, band: _Tile) -> Iterator[Slab]:
        yield Slab(0, self._schedule.length)

    def tiles(self, band: _Tile, shares: Tasks) -> Iterator[_Tile]:
        yield band

    def _windows(self, pixels: Piece, group: Index) -> Windows:
        """Those of a tile, as the dot product takes them."""
        code, length, pitch = self._code, self._schedule.length, self._schedule.pitch
        if self._dot.staged_words:
            windows = Windows(Place(self._staged), pixels.length, length, pitch=0)
            for row in code.each(0, pixels.length):
                code.keep_rolled()
                window = self._as_run(pixels.start + row, group, Place(self._gathered))
                self._dot.stage(code, self._staged, windows, row, window)
            return windows
        if pitch is not None:
            first = self._as_run(pixels.start, group, Place(self._gathered))
            return Windows(first, pixels.length, length, pitch)
        windows = Windows(Place(self._gathered), pixels.length, length, pitch=length)
        for row in code.each(0, pixels.length):
            code.keep_rolled()
            self._as_run(pixels.start + row, group, windows.row(row))
        return windows

    def _as_run(self, pixel: Index, group: Index, spare: Place) -> Place:
        """Where a pixel's window is one run: in the input, or else gathered at `spare`."""
        code, pitch = self._code, self._schedule.pitch
        first_channel = group * fixed(self._product.group_channels)
        if pitch is not None:
            return Place(self._input, code.let(pixel * pitch + first_channel))
        position = unravel(pixel, self._product.result_shape[:-1])
        self._gatherer.gather(spare, Pixel(*map(code.let, position)), first_channel)
        return spare

    def _excesses(self, windows: Windows) -> Bundle:
        code, dot, product = self._code, self._dot, self._product
        zeros = np.full((1, fixed(product.terms)), product.weight_zero, self._weight_type)
        panel = Place(code.constant(dot.packed_panel(zeros, self._schedule.length)))
        sums = dot.multiply(code, [v.const(0, "int32", dot.lanes)], windows, panel)
        return code.let_all(v.part(total, 0, 1) for (total,) in sums)

    def multiply(self, tile: _Tile, panel: _Panel, biases: Bundle) -> Sums:
        sums = self._dot.multiply(self._code, biases, tile.windows, panel.weights)
        for row, excess in enumerate(tile.excesses):
            sums[row] = [tirx.Sub(total, v.splat(excess, self._dot.lanes)) for total in sums[row]]
        return sums


class WindowPanels(PanelSupply[_Tile, _Panel]):
    def __init__(
        self, code: Code, step: Step, product: Product, schedule: GatheredSchedule
    ) -> None:
        self._code, self._dot = code, schedule.dot
        _, self._weights, _, *self._starts = map(code.argument, step.operands)
        self._filter_size = self._dot.units_for(schedule.length) * self._dot.unit
        self.filters, self.width = product.group_filters, self._dot.filters

    def open(self, band: _Tile, filters: Filters, slab: Slab) -> Iterator[_Panel]:
        assert isinstance(filters.width, int)
        code, dot, group_filters = self._code, self._dot, fixed(self.filters)
        code.keep_rolled()
        is_stored = None
        if self._starts:
            panels_before = band.group * ceil_div(group_filters, self.width)
            loaded = code.load(
                self._starts[0], panels_before + quotient(filters.start, self.width), 1
            )
            start, is_stored = as_index(loaded), loaded > LEFT_OUT
        else:
            rest = group_filters % self.width
            stored_filters = group_filters - rest + (dot.stored_filters(rest) if rest else 0)
            start = (band.group * stored_filters + filters.start) * self._filter_size
        vectors_before = band.group * ceil_div(group_filters, dot.lanes)
        first_vector = code.let(vectors_before + quotient(filters.start, dot.lanes))
        first_filter = band.group * group_filters + filters.start
        yield _Panel(
            Place(self._weights, start), first_filter, first_vector, filters.width, is_stored
        )


class GatheredFinish(Finisher[_Tile, _Tile, _Panel]):
    """It finishes a column at a time, so that few registers hold its rescaling."""

    def __init__(
        self, code: Code, step: Step, schedule: GatheredSchedule, rows: GatheredRows
    ) -> None:
        self._code, self._rows, self._lanes = code, rows, schedule.dot.lanes
        table = step.operands[2]
        self._channels = Channels(code, schedule.isa, table, self._lanes, schedule.rescaling)
        self._writer = epilogue_writer(code, schedule.isa, step)

    def compute(self, tile: _Tile, panel: _Panel) -> None:
        grid = self._writer.function.shape
        spans = spans_along(len(grid), panel.filters, self._lanes)
        vectors = [panel.first_vector + column for column in range(len(spans))]
        sums = self._sums(tile, panel, [self._channels.bias(each) for each in vectors])
        for column, (vector, span) in enumerate(zip(vectors, spans, strict=True)):
            finish = self._channels.finisher(vector)
            for row, totals in enumerate(sums):
                origin = (*unravel(tile.first_pixel + row, grid[:-1]), panel.first_filter)
                self._writer.write(origin, [span], self._lanes, [finish(totals[column])])

    def _sums(self, tile: _Tile, panel: _Panel, biases: Bundle) -> Sums:
        if panel.is_stored is None:
            return self._rows.multiply(tile, panel, biases)
        code = self._code
        registers = [[Register(code, bias) for bias in biases] for _ in range(tile.windows.rows)]
        with code.when(panel.is_stored):
            sums = itertools.chain(*self._rows.multiply(tile, panel, biases))
            for register, total in zip(itertools.chain(*registers), sums, strict=True):
                register.set(total)
        return [[register.get() for register in row] for row in registers]
