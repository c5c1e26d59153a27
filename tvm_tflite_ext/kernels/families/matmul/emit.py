"""The loop nest of a matrix product.

for each matrix, band of the left's rows and panel of the right's columns:  (shared among threads)
    on entering a band: widen its rows into scratch memory, if they are bytes
    pack the panel into scratch memory
    for each tile of the band:
        sums[row, vector] = left[row] @ panel[vector]
        apply the epilogue and store
"""

import functools
import itertools

from tvm import tirx

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy
from tvm_tflite_ext.kernels.blocks.elements import Origin, epilogue_writer, span
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.tile import Tile, zero_sums
from tvm_tflite_ext.kernels.families.matmul import tiling
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.loops import chunk_lengths, unrolled
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.view import View


def matmul(code: Code, isa: Isa, step: Step, product: MatMul) -> None:
    _MatMul(code, isa.fitting(product.columns), step, product).emit()


class _MatMul:
    def __init__(self, code: Code, isa: Isa, step: Step, product: MatMul) -> None:
        self.code = code
        self.isa = isa
        self.product = product
        left, right = map(code.argument, step.operands)
        self.dot = dot = tiling.choose_dot(isa, product, left.dtype)
        self.tiling = tiling.choose_tiling(isa, dot, product)

        # The rows of all left matrices follow each other.
        left_axes = Strides(row=product.depth, unit=dot.depth)
        right_layout = Layout(matrix=product.batch, row=product.depth, column=product.columns)
        self.left = View(code, left, left_axes)
        self.right = View(code, right, right_layout)
        self.writer = epilogue_writer(code, isa, step)

        self.panels = Panels(dot, dot.units_for(product.depth), self.tiling.columns)
        panel_layout = self.panels.layout(self.panels.columns)
        self.panel = View(code, code.scratch(panel_layout.size, dot.weight_type), panel_layout)
        self.widened: View | None = None
        if left.dtype != dot.input_type:
            memory = code.scratch(self.tiling.band_rows * product.depth, dot.input_type)
            self.widened = View(code, memory, left_axes)

    def emit(self) -> None:
        code, product = self.code, self.product
        tiles, bands = self.tiling.tiles, self.tiling.bands
        panel_count = ceil_div(product.columns, self.panels.channels)
        with code.tasks([product.batch, bands.count, panel_count]) as (matrix, band, panel):
            first_tile = code.let(bands.start(band))
            stop_tile = code.let(bands.start(band + 1))
            top = code.let(tiles.start(first_tile))
            column = code.let(panel * self.panels.channels)
            rows = self.left.at(row=matrix * product.rows + top)
            if self.widened:
                with code.when(code.enters_band(panel, panel_count)):
                    self._widen(self.widened, rows, tiles.start(stop_tile) - top)
                rows = self.widened
            for width in chunk_lengths(code, panel, product.columns, self.panels.channels):
                self._pack(self.right.at(matrix=matrix, column=column), width)
                for row, height in tiles.parts(code, first_tile, stop_tile):
                    self._compute_tile(rows.at(row=row - top), (matrix, row, column), height, width)

    def _centered(self, vector: Vector, zero: int) -> Vector:
        wide = v.cast(vector, self.dot.input_type)
        return tirx.Sub(wide, v.like(wide, zero)) if zero else wide

    def _widen(self, widened: View, rows: View, count: Index) -> None:
        target = Place(widened.memory, widened.start)
        source = Place(rows.memory, rows.start)
        centered = functools.partial(self._centered, zero=self.product.left_zero)
        copy(self.code, self.isa, target, source, count * self.product.depth, centered)

    def _pack(self, right: View, width: int) -> None:
        """The first `width` columns of `right`, as the panel."""
        dot = self.dot
        for unit in self.code.each(0, self.panels.units):
            rows = [unit * dot.depth + element for element in range(dot.depth)]
            for vector, (column, count) in enumerate(unrolled(width, dot.lanes)):
                loaded = [right.read(count, dot.lanes, row=row, column=column) for row in rows]
                units = self._centered(dot.interleave(loaded), self.product.right_zero)
                self.panel.store(units, unit=unit, column=vector)

    def _compute_tile(self, rows: View, origin: Origin, height: int, width: int) -> None:
        dot = self.dot

        def load_inputs(row: int, unit: Index, count: int) -> Vector:
            return rows.load(count * dot.depth, row=row, unit=unit)

        def load_weights(column: int, unit: Index) -> Vector:
            return self.panel.load(dot.operand_size, unit=unit, column=column)

        tile = Tile(self.code, dot, zero_sums(dot, height, dot.vectors_for(width)))
        tile.multiply(self.panels.units, load_inputs, load_weights)
        spans = [
            span((0, row, column), count)
            for row in range(height)
            for column, count in unrolled(width, dot.lanes)
        ]
        self.writer.write(origin, spans, dot.lanes, itertools.chain(*tile.sums()))
