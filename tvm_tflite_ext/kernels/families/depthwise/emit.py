"""The loop nest of a depthwise convolution.

    for each image and band of one or two output rows:        (shared among threads)
        for each tile along the band, and each block of channels:
            sums = bias
            for each group of input rows, and each input column under the tile:
                load the column from the group's rows, interleaved into units
                add it to every output whose window covers it
            rescale the sums, apply the epilogue and store

Nothing is staged. A row of padding is read from a constant row, and the tiles that touch columns of
padding are written out one by one, so that it is known which those are.
"""

import collections
import itertools
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.ir.primitives import Depthwise, Sweep
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks import operands
from tvm_tflite_ext.kernels.blocks.channels import Channels
from tvm_tflite_ext.kernels.blocks.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.blocks.geometry import input_layout, is_output, lengthened
from tvm_tflite_ext.kernels.families.depthwise import packing, tiling
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.bundles import filled
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import is_below, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import Piece, chunks, unrolled
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Index
from tvm_tflite_ext.kernels.language.view import View

# By the row and column in the tile, and the vector in the block.
_Sums: TypeAlias = dict[tuple[int, int, int], Register]


def depthwise(code: Code, isa: Isa, step: Step, layer: Depthwise) -> None:
    isa = isa.fitting(layer.channels)
    step, layer = lengthened(step, layer)
    _Depthwise(code, isa, step, layer).emit()


class _Band(NamedTuple):
    image: Index
    y: Index
    # The input rows of each group, if the groups are unrolled.
    rows_by_group: list[list[View]]


class _Use(NamedTuple):
    """An input column meets this tap in the window of this column of the tile."""

    column: int
    tap: int


def _uses_by_input(axis: Sweep, width: int) -> dict[int, list[_Use]]:
    """For each input column under a tile, from the left, and counted from the first."""
    uses = collections.defaultdict(list)
    for column, tap in itertools.product(range(width), range(axis.taps)):
        uses[column * axis.stride + tap * axis.dilation].append(_Use(column, tap))
    return dict(sorted(uses.items()))


class _Depthwise:
    def __init__(self, code: Code, isa: Isa, step: Step, layer: Depthwise) -> None:
        self.code = code
        self.layer = layer
        self.source = code.argument(step.operands[0])
        self.row_layout = Layout(x=layer.x.size, channel=layer.channels)

        weights = operands.centered_weights(step, layer)
        weights = weights.reshape(layer.y.taps, layer.x.taps, layer.channels)
        self.dot = dot = tiling.choose_dot(isa, layer, weights)
        self.tiling = tiling.choose_tiling(isa, dot, layer)

        self.weight_layout = packing.weight_layout(layer, dot, self.tiling)
        packed = packing.pack_weights(self.weight_layout, weights.astype(dot.weight_type))
        self.weights = code.constant(packed)
        self.zero = operands.converted_zero(layer, self.source.dtype, dot)
        bias = operands.corrected_bias(step, weights.reshape(-1, layer.channels).T, self.zero)
        self.channels = Channels(code, isa, step, layer, bias)
        self.writer = epilogue_writer(code, isa, step)

    def emit(self) -> None:
        code, layer = self.code, self.layer
        height, widths = self.tiling.height, self.tiling.widths
        block_channels = self.tiling.vectors * self.dot.lanes
        with code.tasks([layer.batch, ceil_div(layer.y.output, height)]) as (image, band_number):
            band = _Band(image, code.let(band_number * height), rows_by_group=[])
            if self.tiling.unrolls_groups:
                for group in range(self.tiling.groups):
                    band.rows_by_group.append(self._input_rows(band, group))
            for tiles in tiling.tile_ranges(layer.x, widths):
                for columns in widths.parts(code, tiles.start, tiles.stop):
                    for block in chunks(code, layer.channels, block_channels):
                        self._compute_tile(band, columns, block)

    def _input_rows(self, band: _Band, group: Index) -> list[View]:
        """The input rows of a group. Those past the window meet zero weights."""
        code, layer, depth = self.code, self.layer, self.dot.depth
        blank = code.constant(np.full(self.row_layout.size, layer.input_zero, self.source.dtype))
        count = depth
        if isinstance(group, int):
            rows_under_tile = layer.y.taps + self.tiling.height - 1
            count = min(depth, rows_under_tile - group * depth)
        rows = []
        for row in range(count):
            tap = group * depth + row
            y = band.y * layer.y.stride + tap * layer.y.dilation - layer.y.before
            y = code.let(v.index_expr(y))
            start = input_layout(layer).number(image=band.image, y=y) * self.row_layout.size
            memory = code.either(is_below(y, layer.y.size), Place(self.source, start), blank)
            rows.append(View(code, memory, self.row_layout))
        return rows

    def _compute_tile(self, band: _Band, columns: Piece, block: Piece) -> None:
        code = self.code
        vectors = range(self.dot.vectors_for(block.length))
        first_vector = code.let(quotient(block.start, self.dot.lanes))
        biases = [self.channels.bias(first_vector + vector) for vector in vectors]
        sums: _Sums = {}
        for row, column in itertools.product(range(self.tiling.height), range(columns.length)):
            for vector in vectors:
                sums[row, column, vector] = Register(code, biases[vector])

        start = code.let(packing.block_start(self.weight_layout, block.start))
        weights = View(code, self.weights, self.weight_layout, start)
        if self.tiling.unrolls_groups:
            for number, rows in enumerate(band.rows_by_group):
                self._add_group(sums, rows, weights, number, columns, block)
        else:
            for group in code.each(0, self.tiling.groups):
                self._add_group(sums, self._input_rows(band, group), weights, group, columns, block)

        for row in range(self.tiling.height):
            with code.when(is_output(self.layer.y, band.y, self.tiling.height, row)):
                self._write_row(sums, band, row, columns, block, first_vector)

    def _add_group(
        self,
        sums: _Sums,
        rows: list[View],
        weights: View,
        group: Index,
        columns: Piece,
        block: Piece,
    ) -> None:
        axis, dot = self.layer.x, self.dot
        size = dot.operand_size
        for offset, uses in _uses_by_input(axis, columns.length).items():
            x = columns.start * axis.stride + (offset - axis.before)
            inputs = self._input_column(rows, x, block)
            for (column, tap), row in itertools.product(uses, range(self.tiling.height)):
                for vector, units in enumerate(inputs):
                    factors = weights.load(size, group=group, tap=tap, row=row, vector=vector)
                    total = sums[row, column, vector]
                    total.set(dot.add(total.get(), units, factors))

    def _input_column(self, rows: list[View], x: Index, block: Piece) -> Bundle:
        """A vector of units for each vector of the block, or none for padding that adds nothing."""
        code, dot = self.code, self.dot
        vectors = dot.vectors_for(block.length)
        is_padding = isinstance(x, int) and not 0 <= x < self.layer.x.size
        if is_padding and not self.zero:
            return []
        if is_padding:
            return [v.const(self.zero, dot.input_type, dot.operand_size) for _ in range(vectors)]
        lanes = vectors * dot.lanes
        loaded = [row.read(block.length, lanes, x=x, channel=block.start) for row in rows]
        interleaved = dot.interleave(filled(loaded, dot.depth))
        units = code.let(operands.as_input(interleaved, dot))
        return code.let_all(v.split(units, dot.operand_size))

    def _write_row(
        self, sums: _Sums, band: _Band, row: int, columns: Piece, block: Piece, first_vector: Index
    ) -> None:
        lanes = self.dot.lanes
        vectors = unrolled(block.length, lanes)
        spans = [
            span((0, row, column, channel), count)
            for column in range(columns.length)
            for channel, count in vectors
        ]
        results = (
            self.channels.finish(first_vector + vector, sums[row, column, vector].get())
            for column in range(columns.length)
            for vector in range(len(vectors))
        )
        self.writer.write((band.image, band.y, columns.start, block.start), spans, lanes, results)
