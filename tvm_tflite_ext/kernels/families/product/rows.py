"""The rows of a tiled product: its bands and tiles, and their products in vector registers."""

import itertools
from collections.abc import Iterator

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ALIGNMENT, ceil_div
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.kernels.blocks.geometry import Pixel
from tvm_tflite_ext.kernels.blocks.storage import converted
from tvm_tflite_ext.kernels.blocks.tile import Tile
from tvm_tflite_ext.kernels.families.product.nest import Rows, Slab
from tvm_tflite_ext.kernels.families.product.parts import Band, Job, Panel, TileRows, Upcoming
from tvm_tflite_ext.kernels.families.product.row_sums import RowSums
from tvm_tflite_ext.kernels.families.product.sources import Source
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.language.indices import ceil_quotient, least, quotient
from tvm_tflite_ext.kernels.language.tasks import Tasks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index


class BandRows(Rows[Band, TileRows]):
    def __init__(self, job: Job, source: Source) -> None:
        self._code, _, self._product, self._schedule = job
        self._source = source
        self._tiling = job.schedule.tiling
        self.row_sums = RowSums(job, source.runs)

    def bands(self) -> Iterator[tuple[Band, Tasks]]:
        schedule, tiling, product = self._schedule, self._tiling, self._product
        bands = tiling.images, tiling.down.count, tiling.across.count
        panels = ceil_div(product.group_filters, schedule.panel_filters)
        grid = (*bands, product.groups, panels, schedule.shares)
        for tasks in Tasks.of_thread(self._code, grid, is_shared=schedule.isa.has_threads):
            for coordinates, groups in tasks.each(len(bands)):
                band = self._band(*coordinates)
                if not self._source.is_filled_by_slab:
                    self._fill(band, Slab(0, self._source.runs.length))
                for (group,), within in groups.each():
                    yield band._replace(group=group), within

    def _band(self, image: Index, down: Index, across: Index) -> Band:
        code, tiling = self._code, self._tiling
        height = as_index(tiling.band_height)
        top = code.let(down * height)
        if tiling.down.total % tiling.down.step:
            height = least(as_index(tiling.down.total * tiling.tile.height) - top, height)
        first_tile, stop_tile = (code.let(tiling.across.start(across + end)) for end in (0, 1))
        left, right = (code.let(tiling.tile.widths.start(end)) for end in (first_tile, stop_tile))
        return Band(Pixel(image, top, left), height, right - left, first_tile, stop_tile)

    def _fill(self, band: Band, slab: Slab) -> None:
        self._source.fill(band, slab)
        self.row_sums.fill(band, self._source.windows(band, slab), slab)

    def slabs(self, band: Band) -> Iterator[Slab]:
        code, terms, size = self._code, self._source.runs.length, self._schedule.slab
        if not size:
            yield Slab(0, self._source.terms())
            return
        for number in code.each(0, ceil_div(terms, size)):
            start = code.let(number * size)
            length = code.let(least(as_index(terms) - start, size)) if terms % size else size
            if self._source.is_filled_by_slab:
                self._fill(band, Slab(start, length))
            yield Slab(start, length)

    def tiles(self, band: Band, shares: Tasks) -> Iterator[TileRows]:
        code, tile = self._code, self._tiling.tile
        count = band.stop_tile - band.first_tile
        ends = (quotient(count * end, self._schedule.shares) for end in shares.outer())
        first, stop = (code.let(band.first_tile + end) for end in ends)
        for down in code.each(0, quotient(band.height, tile.height)):
            for x, width in tile.widths.parts(code, first, stop):
                offsets = list(itertools.product(range(tile.height), range(width)))
                yield TileRows(band, down * tile.height, x - band.corner.x, offsets)

    def multiply(self, tile: TileRows, panel: Panel, initial: Sums, block: Index = 0) -> Sums:
        """Adds the products of the panel's slab, or of one block of it."""
        code, schedule, dot = self._code, self._schedule, self._schedule.dot
        runs, length = self._source.runs, schedule.block or panel.slab.length
        units = as_index(ceil_quotient(length, dot.depth))
        windows = self._source.windows(tile.band, panel.slab)
        windows = windows.at(y=tile.y, x=tile.x, element=block * schedule.block)
        if panel.starts:
            initial = [list(map(tirx.Add, row, panel.starts)) for row in initial]
        sums = Tile(code, dot, self.row_sums.added_to(initial, tile, block))
        top, left = self._first_tap(panel)
        with code.loop(runs.rows - top) as row_step, code.loop(runs.per_row - left) as run_step:
            window_row, run = top + row_step, left + run_step
            inputs = windows.at(window_row=window_row, run=run)
            first_unit = (window_row * runs.per_row + run + block) * units
            weights = panel.weights.at(unit=first_unit)

            def load_inputs(row: int, unit: Index, count: int) -> Vector:
                down, across = tile.offsets[row]
                loaded = inputs.load(count * dot.depth, element=unit * dot.depth, y=down, x=across)
                return converted(loaded, dot.input_type, schedule.input_offset)

            def load_weights(column: int, unit: Index) -> Vector:
                return panel.form.load(weights, column, self._source.weights_unit(unit))

            def look_ahead(unit: Index, count: int) -> None:
                if panel.upcoming:
                    self._prefetch(tile, panel.upcoming, first_unit + unit, count)

            sums.multiply_run(length, load_inputs, load_weights, look_ahead)
        return sums.sums()

    def _first_tap(self, panel: Panel) -> tuple[Index, Index]:
        """The row of the window, and the run in each row, where the panel's weights begin."""
        if not self._schedule.first_taps:
            return 0, 0
        taps = self._code.constant(np.array(self._schedule.first_taps, np.int32))
        place = 2 * quotient(panel.first_vector, self._tiling.tile.columns)
        return self._code.let(taps.load(place)), self._code.let(taps.load(place + 1))

    def _prefetch(self, tile: TileRows, upcoming: Upcoming, unit: Index, count: int) -> None:
        """Each tile asks for its share of the next weights, so that they arrive at an even pace."""
        (memory, start), width = upcoming.place, highest(self._tiling.band_width)
        pixels = highest(self._tiling.band_height) * width
        start += (tile.y * width + tile.x) * (upcoming.units * upcoming.unit_items // pixels)
        pace = ceil_div(upcoming.unit_items * len(tile.offsets), pixels)
        for item in range(0, count * pace, ALIGNMENT // dtypes.item_size(memory.dtype)):
            self._code.prefetch(memory, start + unit * pace + item)
