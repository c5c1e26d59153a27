"""The loop nest of a depthwise convolution.

    for each image and band of one or two output rows:        (shared among threads)
        for each tile along the band, and each block of channels:
            sums = bias
            for each group of input rows, and each input column under the tile:
                load the column from the group's rows, interleaved into units
                add it to every output whose window covers it
            rescale the sums, apply the epilogue and store

Nothing is staged. A row of padding is read from a constant row, and the tiles that touch columns of
padding are written out one by one, so that it is known which those are. In a row that varies, each
tile asks instead whether its outermost columns exist.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import are_fixed, fixed, highest
from tvm_tflite_ext.ir.primitives import Depthwise, Sweep
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import Channels
from tvm_tflite_ext.kernels.blocks.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.blocks.geometry import input_layout, is_output
from tvm_tflite_ext.kernels.blocks.storage import converted
from tvm_tflite_ext.kernels.isa.bundles import filled
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import is_below, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import Piece, chunks, unrolled
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.partitions import Partition
from tvm_tflite_ext.kernels.language.types import Bundle, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import DepthwiseSchedule

# By the row and column in the tile, and the vector in the block.
_Sums: TypeAlias = dict[tuple[int, int, int], Register]


def weight_layout(layer: Depthwise, schedule: DepthwiseSchedule) -> Layout:
    """Of packed weights. A block is the channels of one tile.

    Each of the tile's rows has its own copy of the window, moved down by its number, so that all
    rows take the same groups of input rows.
    """
    dot, tile = schedule.dot, schedule.tile
    return Layout(
        block=ceil_div(layer.channels, tile.columns * dot.lanes),
        group=schedule.groups,
        tap=layer.x.taps,
        row=tile.height,
        vector=tile.columns,
        lane=dot.lanes,
        element=dot.depth,
    )


def tile_ranges(axis: Sweep, widths: Partition) -> list[range]:
    """The tiles of a fixed row, loop by loop. One that touches the padding has its own range."""
    first, stop = 0, widths.count
    while first < stop and widths.known_start(first) * axis.stride < axis.before:
        first += 1
    while stop > first and axis.span(widths.known_start(stop)) - axis.before > axis.size:
        stop -= 1
    ranges = [range(tile, tile + 1) for tile in range(first)]
    if first < stop:
        ranges.append(range(first, stop))
    return ranges + [range(tile, tile + 1) for tile in range(stop, widths.count)]


def _columns_inside(axis: Sweep, width: int) -> range:
    """Of the input columns under a tile that wide, those that are no padding wherever it lies."""
    return range(highest(axis.before), fixed(axis.span(width)) - highest(axis.after))


class _Band(NamedTuple):
    image: Index
    y: Index
    # The input column at which the views of its rows start.
    left: Index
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


class DepthwiseNest:
    def __init__(
        self, code: Code, step: Step, layer: Depthwise, schedule: DepthwiseSchedule
    ) -> None:
        self.code, self.layer, self.schedule = code, layer, schedule
        self.dot, self.tile = schedule.dot, schedule.tile
        self.source, self.weights = map(code.argument, step.operands[:2])
        self.row_layout = Layout(x=layer.x.size, channel=layer.channels)
        self.row_varies = not are_fixed(layer.x)
        self.zero = layer.input_zero + schedule.input_offset
        table = step.operands[2]
        self.channels = Channels(code, schedule.isa, table, self.dot.lanes, schedule.rescaling)
        self.writer = epilogue_writer(code, schedule.isa, step)

    def emit(self) -> None:
        code, layer, height = self.code, self.layer, self.tile.height
        with code.tasks([layer.batch, ceil_div(layer.y.output, height)]) as (image, band_number):
            for band, columns in self._tiles(image, code.let(band_number * height)):
                if self.schedule.lead is not None:
                    code.finish_reading()
                for block in chunks(code, layer.channels, self.tile.columns * self.dot.lanes):
                    self._compute_tile(band, columns, block)

    def _weights_of(self, block: Piece) -> View:
        layer = self.layer
        if not self.schedule.is_packed:
            layout = Layout(group=layer.y.taps, tap=layer.x.taps, channel=layer.channels)
            return View(self.code, self.weights, layout).at(channel=block.start)
        layout = weight_layout(layer, self.schedule)
        channel_size = fixed(layout.strides["block"]) // (self.tile.columns * self.dot.lanes)
        return View(self.code, self.weights, layout, self.code.let(block.start * channel_size))

    def _factors(self, weights: View, block: Piece, row: int, vector: int) -> Vector:
        """The weights of one tap, at which the view starts."""
        dot = self.dot
        if self.schedule.is_packed:
            return weights.load(dot.operand_size, row=row, vector=vector)
        first, count = unrolled(block.length, dot.lanes)[vector]
        stored = weights.read(count, dot.lanes, channel=first)
        return converted(stored, dot.weight_type, -self.layer.weight_zero)

    def _tiles(self, image: Index, y: Index) -> Iterator[tuple[_Band, Piece]]:
        code, axis, widths = self.code, self.layer.x, self.tile.widths
        if self.row_varies:
            # Rows are seen from each tile on, so that the blank row need not be as long as a bound.
            for columns in widths.parts(code, 0, widths.count):
                left = code.let(columns.start * axis.stride - as_index(axis.before))
                yield self._band(image, y, left), columns
            return
        assert isinstance(widths, Partition)
        band = self._band(image, y, left=0)
        for tiles in tile_ranges(axis, widths):
            for columns in widths.parts(code, tiles.start, tiles.stop):
                yield band, columns

    def _band(self, image: Index, y: Index, left: Index) -> _Band:
        band = _Band(image, y, left, rows_by_group=[])
        if self.schedule.unrolls_groups:
            for group in range(self.schedule.groups):
                band.rows_by_group.append(self._input_rows(band, group))
        return band

    def _input_rows(self, band: _Band, group: Index) -> list[View]:
        """The input rows of a group. Those past the window meet zero weights."""
        code, layer, depth = self.code, self.layer, self.dot.depth
        seen_columns = layer.x.span(self.tile.widths.size) if self.row_varies else layer.x.size
        blank_size = fixed(seen_columns) * layer.channels
        blank = code.constant(np.full(blank_size, layer.input_zero, self.source.dtype))
        count = depth
        if isinstance(group, int):
            rows_under_tile = layer.y.taps + self.tile.height - 1
            count = min(depth, rows_under_tile - group * depth)
        rows = []
        for row in range(count):
            tap = group * depth + row
            y = band.y * layer.y.stride + tap * layer.y.dilation - as_index(layer.y.before)
            y = code.let(v.index_expr(y))
            row_number = input_layout(layer).number(image=band.image, y=y)
            start = self.row_layout.index(row_number * as_index(self.row_layout.size), x=band.left)
            memory = code.either(is_below(y, layer.y.size), Place(self.source, start), blank)
            rows.append(View(code, memory, self.row_layout))
        return rows

    def _compute_tile(self, band: _Band, columns: Piece, block: Piece) -> None:
        code = self.code
        vectors = range(self.dot.vectors_for(block.length))
        first_vector = code.let(quotient(block.start, self.dot.lanes))
        biases = [self.channels.bias(first_vector + vector) for vector in vectors]
        sums: _Sums = {}
        for row, column in itertools.product(range(self.tile.height), range(columns.length)):
            for vector in vectors:
                sums[row, column, vector] = Register(code, biases[vector])

        weights = self._weights_of(block)
        if self.schedule.unrolls_groups:
            for number, rows in enumerate(band.rows_by_group):
                self._add_group(sums, band, rows, weights, number, columns, block)
        else:
            for group in code.each(0, self.schedule.groups):
                rows = self._input_rows(band, group)
                self._add_group(sums, band, rows, weights, group, columns, block)

        for row in range(self.tile.height):
            with code.when(is_output(self.layer.y, band.y, self.tile.height, row)):
                self._write_row(sums, band, row, columns, block, first_vector)

    def _add_group(
        self,
        sums: _Sums,
        band: _Band,
        rows: list[View],
        weights: View,
        group: Index,
        columns: Piece,
        block: Piece,
    ) -> None:
        axis, dot = self.layer.x, self.dot
        for offset, uses in _uses_by_input(axis, columns.length).items():
            if not self.row_varies:
                x = columns.start * axis.stride + (offset - fixed(axis.before))
                inputs = self._known_column(rows, x, block)
            elif offset in _columns_inside(axis, columns.length):
                inputs = self._input_column(rows, offset, block)
            else:
                inputs = self._checked_column(rows, band.left, offset, block)
            for (column, tap), row in itertools.product(uses, range(self.tile.height)):
                at_tap = dataclasses.replace(weights, start=weights.index(group=group, tap=tap))
                for vector, units in enumerate(inputs):
                    factors = self._factors(at_tap, block, row, vector)
                    total = sums[row, column, vector]
                    total.set(dot.add(total.current, units, factors))

    def _known_column(self, rows: list[View], x: Index, block: Piece) -> Bundle:
        """Of a fixed row. There are no vectors for padding that adds nothing."""
        if isinstance(x, int) and not 0 <= x < self.layer.x.size:
            return self._padding_column(block) if self.zero else []
        return self._input_column(rows, x, block)

    def _checked_column(self, rows: list[View], left: Index, offset: int, block: Piece) -> Bundle:
        """One that is padding in some runs or tiles."""
        registers = [Register(self.code, units) for units in self._padding_column(block)]
        with self.code.when(is_below(left + offset, self.layer.x.size)):
            inputs = self._input_column(rows, offset, block)
            for register, units in zip(registers, inputs, strict=True):
                register.set(units)
        return [register.get() for register in registers]

    def _padding_column(self, block: Piece) -> Bundle:
        dot = self.dot
        units = v.const(self.zero, dot.input_type, dot.operand_size)
        return [units] * dot.vectors_for(block.length)

    def _input_column(self, rows: list[View], x: Index, block: Piece) -> Bundle:
        """A vector of units for each vector of the block."""
        code, dot = self.code, self.dot
        lanes = dot.vectors_for(block.length) * dot.lanes
        loaded = [row.read(block.length, lanes, x=x, channel=block.start) for row in rows]
        interleaved = dot.interleave(filled(loaded, dot.depth))
        units = code.let(converted(interleaved, dot.input_type, self.schedule.input_offset))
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
        finishers = [self.channels.finisher(first_vector + each) for each in range(len(vectors))]
        results = (
            finish(sums[row, column, vector].current)
            for column in range(columns.length)
            for vector, finish in enumerate(finishers)
        )
        self.writer.write((band.image, band.y, columns.start, block.start), spans, lanes, results)
