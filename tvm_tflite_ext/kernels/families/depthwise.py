"""Depthwise convolution with constant weights.

Where a dot product takes several values per lane, they come from neighbouring input rows, interleaved in registers.
Rows of padding are read from a constant row; columns of padding are known in the tiles at the edges.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Depthwise
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import (
    Channels,
    as_input,
    centered_weights,
    input_offset,
    padded,
)
from tvm_tflite_ext.kernels.blocks.geometry import lengthened
from tvm_tflite_ext.kernels.blocks.tiles import Partition
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory, Register
from tvm_tflite_ext.kernels.language.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.language.vectors import Bundle, Index

# Rows of the window are unrolled while a tile has at most this many products.
_UNROLLED_PRODUCTS = 160
_MOST_WIDTH = 8


def depthwise(code: Code, isa: Isa, step: Step, layer: Depthwise) -> None:
    _Depthwise(code, isa.fitting(layer.channels), *lengthened(step, layer)).emit()


class _Depthwise:
    def __init__(self, code: Code, isa: Isa, step: Step, layer: Depthwise) -> None:
        self.code, self.layer, self.lanes = code, layer, isa.lanes
        self.source = code.argument(step.operands[0])
        weights = centered_weights(step, layer).reshape(layer.y.taps, layer.x.taps, layer.channels)
        fits_bytes = weights.dtype != np.float32 and np.array_equal(
            weights, weights.astype(np.int8)
        )
        integer_dot = (fits_bytes and isa.depthwise_dot()) or isa.short_dot()
        self.dot = dot = (
            isa.real_dot(layer.in_order) if weights.dtype == np.float32 else integer_dot
        )
        # An odd number of taps leaves room in the last unit for the row that the next output row adds.
        has_room = layer.y.stride == layer.y.dilation == 1 and layer.y.taps % dot.depth != 0
        self.height = 2 if has_room and 1 < layer.y.taps < 8 and layer.y.output > 1 else 1
        self.vectors = min(dot.side_by_side, -(-layer.channels // isa.lanes))
        held_weights = (
            min(layer.x.taps, 3) * self.vectors * (self.height if isa.registers > 16 else 1)
        )
        room = isa.registers - held_weights - self.vectors - dot.temporaries - 1 - (dot.depth > 1)
        self.tiles = Partition.at_most(
            layer.x.output, min(max(room // (self.height * self.vectors), 1), _MOST_WIDTH)
        )
        self.groups = -(-layer.y.taps // dot.depth)
        self.weights = code.constant(self._pack(weights.astype(dot.weight_type)))
        zero = layer.input_zero + input_offset(self.source.dtype, dot)
        self.channels = Channels(
            code, isa, step, layer, 1, -zero * weights.sum((0, 1), np.int64) if zero else 0
        )
        self.writer = epilogue_writer(code, isa, step)
        self.row_size = layer.x.size * layer.channels

    def _pack(self, weights: Array) -> Array:
        """[block of channels, group of rows, tap, output row, channel, row in the group]."""
        taps, depth, block = self.layer.y.taps, self.dot.depth, self.vectors * self.lanes
        shifted = [
            np.pad(weights, [(row, self.groups * depth - taps - row), (0, 0), (0, 0)])
            for row in range(self.height)
        ]
        split = padded(np.stack(shifted), 3, block).reshape(
            self.height, self.groups, depth, self.layer.x.taps, -1, block
        )
        return split.transpose(4, 1, 3, 0, 5, 2)

    def emit(self) -> None:
        code, layer = self.code, self.layer
        with code.tasks([layer.batch, -(-layer.y.output // self.height)]) as (_, self.image, band):
            self.y = code.let(band * self.height)
            products = self.groups * layer.x.taps * self.height * self.tiles.size * self.vectors
            self.rows = (
                [self._rows(group) for group in range(self.groups)]
                if products <= _UNROLLED_PRODUCTS
                else None
            )
            for x, width in self._tiles():
                for channel, count in code.chunks(layer.channels, self.vectors * self.lanes):
                    self._tile(x, width, channel, count)

    def _tiles(self) -> Iterator[tuple[Index, int]]:
        """Tiles that touch the padding have constant positions."""
        axis, tiles = self.layer.x, self.tiles
        first, stop = 0, tiles.count
        while first < stop and tiles.start(first) * axis.stride < axis.before:
            first += 1
        while stop > first and axis.span(tiles.start(stop)) - axis.before > axis.size:
            stop -= 1
        inner = [(first, stop)] if first < stop else []
        for bounds in [
            *itertools.pairwise(range(first + 1)),
            *inner,
            *itertools.pairwise(range(stop, tiles.count + 1)),
        ]:
            yield from tiles.parts(self.code, *bounds)

    def _rows(self, group: Index) -> list[Memory]:
        """The input rows of a group. Those past the window meet zero weights."""
        code, layer, depth = self.code, self.layer, self.dot.depth
        blank = code.constant(np.full(self.row_size, layer.input_zero, self.source.dtype))
        count = (
            min(depth, layer.y.taps + self.height - 1 - group * depth)
            if isinstance(group, int)
            else depth
        )
        rows = []
        for row in range(count):
            y = code.let(
                v.index_expr(
                    self.y * layer.y.stride
                    + (group * depth + row) * layer.y.dilation
                    - layer.y.before
                )
            )
            start = (self.image * layer.y.size + y) * self.row_size
            rows.append(code.either(v.is_below(y, layer.y.size), (self.source, start), blank))
        return rows

    def _units(
        self, rows: list[Memory], x: Index, offset: int, channel: Index, count: int
    ) -> Bundle | None:
        """The vectors of one input column, or None where it is padding that adds nothing."""
        code, layer, dot = self.code, self.layer, self.dot
        column, width = (
            x * layer.x.stride + (offset - layer.x.before),
            -(-count // self.lanes) * self.lanes,
        )
        if isinstance(column, int) and not 0 <= column < layer.x.size:
            zero = layer.input_zero + input_offset(self.source.dtype, dot)
            return (
                [v.const(zero, dot.input_type, self.lanes * dot.depth)] * (width // self.lanes)
                if zero
                else None
            )
        loaded = [code.load(row, column * layer.channels + channel, count, width) for row in rows]
        units = code.let(as_input(dot.interleave((loaded * dot.depth)[: dot.depth]), dot))
        return list(map(code.let, v.split(units, self.lanes * dot.depth)))

    def _tile(self, x: Index, width: int, channel: Index, count: int) -> None:
        code, layer, lanes = self.code, self.layer, self.lanes
        vectors, vector = range(-(-count // lanes)), code.let(v.quotient(channel, lanes))
        bias = [self.channels.bias(vector + which) for which in vectors]
        places = itertools.product(range(self.height), range(width), vectors)
        sums = {place: Register(code, bias[place[2]]) for place in places}
        size, block = lanes * self.dot.depth, self.vectors * lanes * self.dot.depth
        first_weight = code.let(
            channel * (self.groups * layer.x.taps * self.height * self.dot.depth)
        )
        readers: dict[int, list[tuple[int, int]]] = {}
        for column, tap in itertools.product(range(width), range(layer.x.taps)):
            readers.setdefault(column * layer.x.stride + tap * layer.x.dilation, []).append(
                (column, tap)
            )
        for group in range(self.groups) if self.rows else code.each(0, self.groups):
            rows = self.rows[group] if self.rows else self._rows(group)
            for offset in sorted(readers):
                units = self._units(rows, x, offset, channel, count) or []
                for (column, tap), row, (which, unit) in itertools.product(
                    readers[offset], range(self.height), enumerate(units)
                ):
                    at = (
                        first_weight
                        + group * (layer.x.taps * self.height * block)
                        + ((tap * self.height + row) * block + which * size)
                    )
                    total = sums[row, column, which]
                    total.set(self.dot.add(total.get(), unit, self.weights.load(at, size)))
        for row in range(self.height):
            places_in_row = list(itertools.product(range(width), vectors))
            spans = [
                span((0, row, column, which * lanes), min(lanes, count - which * lanes))
                for column, which in places_in_row
            ]
            finished = (
                self.channels.finish(vector + which, sums[row, column, which].get())
                for column, which in places_in_row
            )
            with code.when(
                not row or layer.y.output % self.height == 0 or self.y + row < layer.y.output
            ):
                self.writer.write((self.image, self.y, x, channel), spans, lanes, finished)
