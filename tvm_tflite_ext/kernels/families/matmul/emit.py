"""The loop nest of a matrix product.

for each matrix, band of the left's rows and panel of the right's columns:  (shared among threads)
    on entering a band: widen its rows into scratch memory, if they are bytes
    pack the panel into scratch memory
    for each tile of the band:
        sums[row, vector] = left[row] @ panel[vector]
        apply the epilogue and store

A depth with a loose bound passes through that in slabs. Then, and where the number of columns
varies, the band's sums wait in scratch memory, and the epilogue has a loop of its own.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import fill
from tvm_tflite_ext.kernels.blocks.elements import Origin, epilogue_writer, span
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.blocks.tile import Tile, zero_sums
from tvm_tflite_ext.kernels.families.matmul import tiling
from tvm_tflite_ext.kernels.families.matmul.packing import Packer, Slab
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import least, quotient
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.loops import chunk_lengths, chunks, unrolled
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View


def matmul(code: Code, isa: Isa, step: Step, product: MatMul) -> None:
    _MatMul(code, isa.fitting(highest(product.columns)), step, product).emit()


class _Band(NamedTuple):
    """The rows of a task, as tiles and as rows."""

    matrix: Index
    first_tile: Index
    stop_tile: Index
    top: Index
    rows: Index


class _MatMul:
    def __init__(self, code: Code, isa: Isa, step: Step, product: MatMul) -> None:
        self.code = code
        self.isa = isa
        self.product = product
        left, right = map(code.argument, step.operands)
        self.dot = dot = tiling.choose_dot(isa, product, left.dtype)
        self.tiling = tiling.choose_tiling(isa, dot, product)
        self.slab_depth = tiling.slab_depth(product.depth)
        self.has_slabs = self.slab_depth < highest(product.depth)

        # The rows of all left matrices follow each other.
        right_layout = Layout(matrix=product.batch, row=product.depth, column=product.columns)
        self.left = View(code, left, Strides(row=product.depth, unit=dot.depth, element=1))
        self.right = View(code, right, right_layout)
        self.writer = epilogue_writer(code, isa, step)

        band_rows = self.tiling.band_rows
        units = dot.units_for(self.slab_depth)
        self.panels = Panels(dot, units, self.tiling.columns, Storage(dot.weight_type))
        self.packer = Packer(code, isa, self.panels, product)
        self.panel = self._scratch(self.panels.layout(self.panels.columns), dot.weight_type)
        self.widened: View | None = None
        if left.dtype != dot.input_type:
            layout = Layout(row=band_rows, unit=self.panels.units, element=dot.depth)
            self.widened = self._scratch(layout, dot.input_type)
        self.sums: View | None = None
        if self.has_slabs or not isinstance(product.columns, int):
            layout = Layout(row=band_rows, column=self.panels.columns, lane=dot.lanes)
            self.sums = self._scratch(layout, dot.sum_type)

    def _scratch(self, layout: Layout, dtype: str) -> View:
        return View(self.code, self.code.scratch(layout.size, dtype), layout)

    def emit(self) -> None:
        code, product = self.code, self.product
        tiles, bands = self.tiling.tiles, self.tiling.bands
        panel_count = ceil_div(product.columns, self.panels.channels)
        with code.tasks([product.batch, bands.count, panel_count]) as (matrix, number, panel):
            first_tile = code.let(bands.start(number))
            stop_tile = code.let(bands.start(number + 1))
            top = code.let(tiles.start(first_tile))
            band = _Band(matrix, first_tile, stop_tile, top, tiles.start(stop_tile) - top)
            column = code.let(panel * self.panels.channels)
            if self.sums and self.has_slabs:
                fill(code, self.isa, self.sums.place(), band.rows * self.panels.channels, 0)
            for slab in self._slabs():
                left = self.left.at(row=matrix * as_index(product.rows) + top, element=slab.start)
                if self.widened:
                    with code.when(self.has_slabs or code.enters_band(panel, panel_count)):
                        self.packer.widen(self.widened, left, slab, band.rows)
                for width in self._widths(panel):
                    self._compute_panel(band, self.widened or left, slab, column, width)
            if self.sums:
                for width in self._widths(panel):
                    self._write_sums(self.sums, band, column, width)

    def _slabs(self) -> Iterator[Slab]:
        code, depth, unit = self.code, self.product.depth, self.dot.depth
        if not self.has_slabs:
            yield Slab(0, as_index(depth), ceil_div(depth, unit))
            return
        for number in code.each(0, ceil_div(depth, self.slab_depth)):
            start = code.let(number * self.slab_depth)
            length = code.let(least(as_index(depth) - start, self.slab_depth))
            yield Slab(start, length, code.let(quotient(length + (unit - 1), unit)))

    def _widths(self, panel: Index) -> Iterator[Index]:
        """How many columns the panel has."""
        columns, whole = self.product.columns, self.panels.channels
        if isinstance(columns, int):
            yield from chunk_lengths(self.code, panel, columns, whole)
        else:
            yield self.code.let(least(as_index(columns) - panel * whole, whole))

    def _compute_panel(
        self, band: _Band, left: View, slab: Slab, column: Index, width: Index
    ) -> None:
        dot = self.dot
        right = self.right.at(matrix=band.matrix, row=slab.start, column=column)
        self.packer.pack(self.panel, right, slab, width)
        for row, height in self.tiling.tiles.parts(self.code, band.first_tile, band.stop_tile):
            rows = left.at(row=row - band.top)
            if self.sums:
                self._keep_tile(rows, slab, self.sums.at(row=row - band.top), height, width)
                continue
            assert isinstance(width, int)
            zeros = zero_sums(dot, height, dot.vectors_for(width))
            sums = itertools.chain(*self._multiply(rows, slab, self.panel, zeros))
            self._write((band.matrix, row, column), height, width, sums)

    def _multiply(self, rows: View, slab: Slab, panel: View, initial: Sums) -> Sums:
        dot = self.dot

        def load_inputs(row: int, unit: Index, count: int) -> Vector:
            return rows.load(count * dot.depth, row=row, unit=unit)

        def load_weights(column: int, unit: Index) -> Vector:
            return panel.load(dot.operand_size, unit=unit, column=column)

        tile = Tile(self.code, dot, initial)
        tile.multiply(slab.units, load_inputs, load_weights)
        return tile.sums()

    def _keep_tile(self, rows: View, slab: Slab, kept: View, height: int, width: Index) -> None:
        lanes = self.dot.lanes
        vectors = quotient(width + (lanes - 1), lanes)
        for first, count in chunks(self.code, vectors, self.panels.columns):
            target = kept.at(column=first)
            initial = zero_sums(self.dot, height, count)
            grid = list(itertools.product(range(height), range(count)))
            if self.has_slabs:
                for row, column in grid:
                    initial[row][column] = target.read(lanes, row=row, column=column)
            sums = self._multiply(rows, slab, self.panel.at(column=first), initial)
            for row, column in grid:
                target.store(sums[row][column], row=row, column=column)

    def _write_sums(self, kept: View, band: _Band, column: Index, width: Index) -> None:
        lanes = self.dot.lanes
        for first, length in chunks(self.code, width, self.panels.channels):
            vectors = unrolled(length, lanes)
            for row in self.code.each(0, band.rows):
                source = kept.at(row=row, lane=first)
                sums = (source.read(count, lanes, lane=lane) for lane, count in vectors)
                self._write((band.matrix, band.top + row, column + first), 1, length, sums)

    def _write(self, origin: Origin, height: int, width: int, sums: Iterable[Vector]) -> None:
        vectors = unrolled(width, self.dot.lanes)
        spans = [span((0, row, first), count) for row in range(height) for first, count in vectors]
        self.writer.write(origin, spans, self.dot.lanes, sums)
