"""Dense and grouped convolution with constant weights, which includes fully connected layers.

A task is one band of pixels times one panel of output channels. The band stays in cache while the panels pass by.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import (
    Channels,
    as_input,
    centered_weights,
    input_offset,
    padded,
)
from tvm_tflite_ext.kernels.blocks.geometry import lengthened
from tvm_tflite_ext.kernels.blocks.staging import Stage
from tvm_tflite_ext.kernels.blocks.tiles import Partition, Tile, choose_tile
from tvm_tflite_ext.kernels.isa.base import Dot, Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr, Index

# A band's inputs and outputs should fit the first cache, but it needs enough pixels to pay for reading the weights.
_BAND_BYTES, _BAND_PIXELS = 24 << 10, 96
# With fewer pixels than this, reading the weights takes longer than widening them.
_FEW_PIXELS = 12


def convolution(code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> None:
    _Convolution(
        code, isa.fitting(layer.filters // layer.groups), *lengthened(step, layer), room
    ).emit()


def pack_panels(weights: Array, dot: Dot, columns: int) -> Array:
    """[groups, filters, runs, run length] as panels, in the order that a tile reads them."""
    weights = padded(padded(weights, 3, dot.depth), 1, dot.lanes)
    by_vector = weights.reshape(
        len(weights), weights.shape[1] // dot.lanes, dot.lanes, -1, dot.depth
    )
    units = dot.arrange(by_vector.transpose(0, 3, 1, 2, 4))
    panels = [
        units[:, :, first : first + columns].reshape(len(units), -1)
        for first in range(0, units.shape[2], columns)
    ]
    return np.concatenate(panels, 1)


class _Convolution:
    def __init__(self, code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> None:
        self.code, self.isa, self.layer = code, isa, layer
        self.source = code.argument(step.operands[0])
        self.filters = layer.filters // layer.groups
        # A run is a stretch of input that is contiguous in memory: a row of the window where possible, or else a tap.
        self.runs_per_row = 1 if layer.groups == layer.x.dilation == 1 else layer.x.taps
        weights = centered_weights(step, layer).reshape(
            layer.groups, self.filters, layer.y.taps * self.runs_per_row, -1
        )
        self.dot, self.excess = self._choose_dot(weights)
        self.units = -(-weights.shape[3] // self.dot.depth)
        self.vectors = -(-self.filters // isa.lanes)
        self.tile_height, self.tiles, self.columns = choose_tile(
            isa, self.dot, layer.y.output, layer.x.output, self.vectors
        )
        self.weights = code.constant(
            pack_panels(self._narrowest(weights - self.excess), self.dot, self.columns)
        )
        zero = layer.input_zero + input_offset(self.source.dtype, self.dot)
        self.channels = Channels(
            code,
            isa,
            step,
            layer,
            layer.groups,
            -zero * weights.sum((2, 3), np.int64).reshape(-1) if zero else 0,
        )
        self.writer = epilogue_writer(code, isa, step)
        # A single pixel is cheap to convert each time it is loaded.
        is_converted = self.source.dtype != self.dot.input_type and (
            layer.pixels > 1 or 2 * self.source.size <= room
        )
        is_staged = (
            is_converted
            or layer.y.is_padded
            or layer.x.is_padded
            or weights.shape[3] % self.dot.depth != 0
        )
        self.band_height, self.band_tiles = self._choose_band(
            step.results[0].dtype, room if is_staged else None
        )
        self.band_width = min(self.band_tiles * self.tiles.size, layer.x.output)
        spans = layer.y.span(self.band_height), layer.x.span(self.band_width)
        self.stage = Stage(code, isa, self.dot, layer, self.source, *spans) if is_staged else None
        self.excess_sums = (
            code.scratch(self.band_height * self.band_width, "int32") if self.excess else None
        )

    def _choose_dot(self, weights: Array) -> tuple[Dot, int]:
        """The dot product, and what must come off every weight to fit its type."""
        if weights.dtype == np.float32:
            return self.isa.real_dot(self.layer.in_order), 0
        excess = max(int(weights.max()) - 127, 0) + min(int(weights.min()) + 128, 0)
        if not excess or (self.layer.groups == 1 and abs(excess) <= 127):
            return (
                (dot, excess)
                if (dot := self.isa.byte_dot(weights - excess))
                else (self.isa.short_dot(), 0)
            )
        return self.isa.short_dot(), 0

    def _narrowest(self, weights: Array) -> Array:
        """Weights in the type that they are stored in, from which the kernel widens them."""
        is_float, has_few_pixels = weights.dtype == np.float32, self.layer.pixels < _FEW_PIXELS
        if is_float:
            saves = has_few_pixels and self.isa.converts_halves
        else:
            saves = has_few_pixels or not self.layer.rescaled or self.dot.depth == 1
        with np.errstate(over="ignore"):
            narrow = weights.astype(np.float16 if is_float else np.int8)
        return (
            narrow
            if saves and np.array_equal(narrow, weights)
            else weights.astype(self.dot.weight_type)
        )

    def _choose_band(self, result_type: str, room: int | None) -> tuple[int, int]:
        """A band's height, and its width in tiles: whole rows, or a part of one."""
        layer, tiles = self.layer, self.tiles
        pixel_bytes = layer.channels * dtypes.item_size(self.dot.input_type)
        moved = pixel_bytes * layer.y.stride * layer.x.stride + layer.filters * dtypes.item_size(
            result_type
        )
        pixels = max(_BAND_BYTES // moved, _BAND_PIXELS)

        def fits(height: int, width: int) -> bool:
            return room is None or layer.y.span(height) * layer.x.span(width) * pixel_bytes <= room

        if layer.y.output == 1:
            count = max(min(pixels // tiles.size, tiles.count), 1)
            while count > 1 and not fits(1, count * tiles.size):
                count -= 1
            return 1, Partition.at_most(tiles.count, count).size
        # Rows that two bands share are staged twice, so a band is at least as high as the window.
        count = max(max(pixels // layer.x.output, layer.y.reach - 1) // self.tile_height, 1)
        while count > 1 and not fits(count * self.tile_height, layer.x.output):
            count -= 1
        return Partition.at_most(
            layer.y.output // self.tile_height, count
        ).size * self.tile_height, tiles.count

    def emit(self) -> None:
        code, layer, lanes = self.code, self.layer, self.isa.lanes
        bands = -(-layer.y.output // self.band_height), -(-self.tiles.count // self.band_tiles)
        panels = -(-self.vectors // self.columns)
        with code.tasks([layer.batch, *bands, layer.groups, panels]) as (
            task,
            image,
            down,
            across,
            group,
            panel,
        ):
            top, first_tile = code.let(down * self.band_height), code.let(across * self.band_tiles)
            self.corner = image, top, code.let(self.tiles.start(first_tile))
            if self.stage or self.excess_sums:
                is_new_band = layer.groups * panels == 1 or tirx.Or(
                    tirx.EQ(task, code.first), tirx.EQ(group + panel, v.index_expr(0))
                )
                with code.when(is_new_band):
                    if self.stage:
                        self.stage.load(
                            image, top * layer.y.stride, self.corner[2] * layer.x.stride
                        )
                    if self.excess_sums:
                        for y, x, pixels in self._tiles_of_band(first_tile):
                            self._sum_excess(self.excess_sums, y, x, pixels)
            for filters in code.lengths(panel, self.filters, self.columns * lanes):
                for y, x, pixels in self._tiles_of_band(first_tile):
                    self._tile(y, x, pixels, group, code.let(panel * self.columns), filters)

    def _tiles_of_band(
        self, first_tile: Index
    ) -> Iterator[tuple[Index, Index, list[tuple[int, int]]]]:
        """Each tile's corner, and its pixels' offsets from there."""
        code, top = self.code, self.corner[1]
        height = (
            v.least(self.layer.y.output - top, self.band_height)
            if self.layer.y.output % self.band_height
            else self.band_height
        )
        for row in code.each(0, v.quotient(height, self.tile_height)):
            for x, width in self.tiles.parts(
                code, first_tile, v.least(first_tile + self.band_tiles, self.tiles.count)
            ):
                yield (
                    code.let(top + row * self.tile_height),
                    x,
                    list(itertools.product(range(self.tile_height), range(width))),
                )

    def _multiply(
        self,
        y: Index,
        x: Index,
        pixels: list[tuple[int, int]],
        group: Index,
        initial: list[Bundle],
        weights: Callable[[int, Index], Expr],
    ) -> list[Bundle]:
        code, layer, dot = self.code, self.layer, self.dot
        image, top, left = self.corner
        if self.stage:
            memory, row_stride, origin = self.stage.memory, self.stage.row_stride, 0
            y, x = y - top, x - left
        else:
            memory, row_stride = self.source, layer.x.size * layer.channels
            origin = image * layer.y.size * row_stride
        down, across = layer.y.stride * row_stride, layer.x.stride * layer.channels
        origin = code.let(origin + y * down + x * across + group * (layer.channels // layer.groups))
        tile = Tile(code, dot, initial)
        with code.loop(layer.y.taps) as tap_row, code.loop(self.runs_per_row) as run:
            start = code.let(
                origin
                + tap_row * layer.y.dilation * row_stride
                + run * layer.x.dilation * layer.channels
            )
            first_unit = code.let((tap_row * self.runs_per_row + run) * self.units)
            offsets = [row * down + column * across for row, column in pixels]
            tile.multiply(
                self.units,
                lambda row, unit, count: as_input(
                    memory.load(start + unit * dot.depth + offsets[row], count * dot.depth), dot
                ),
                lambda column, unit: weights(column, first_unit + unit),
            )
        return tile.sums()

    def _places_in_band(self, y: Index, x: Index, pixels: list[tuple[int, int]]) -> list[Index]:
        first = self.code.let((y - self.corner[1]) * self.band_width + x - self.corner[2])
        return [first + (down * self.band_width + across) for down, across in pixels]

    def _sum_excess(
        self, memory: Memory, y: Index, x: Index, pixels: list[tuple[int, int]]
    ) -> None:
        """What the weights' excess adds to each pixel, which is the same for every channel."""
        dot, layer = self.dot, self.layer
        run_length = layer.x.taps * layer.channels // self.runs_per_row
        excess = np.full(
            (1, dot.lanes, layer.y.taps * self.runs_per_row, run_length),
            self.excess,
            dot.weight_type,
        )
        table, size = self.code.constant(pack_panels(excess, dot, 1)), dot.lanes * dot.depth
        zeros = [[v.const(0, "int32", dot.lanes)] for _ in pixels]
        sums = self._multiply(y, x, pixels, 0, zeros, lambda _, unit: table.load(unit * size, size))
        for place, (total,) in zip(self._places_in_band(y, x, pixels), sums, strict=True):
            self.code.store(memory, place, v.part(total, 0, 1))

    def _tile(
        self,
        y: Index,
        x: Index,
        pixels: list[tuple[int, int]],
        group: Index,
        first_vector: Index,
        filters: int,
    ) -> None:
        code, dot, lanes = self.code, self.dot, self.isa.lanes
        columns, size = -(-filters // lanes), lanes * dot.depth
        vector = code.let(group * self.vectors + first_vector)
        panel = code.let(vector * (self.layer.y.taps * self.runs_per_row * self.units * size))
        bias = [self.channels.bias(vector + column) for column in range(columns)]
        initial = [bias for _ in pixels]
        if self.excess_sums:
            extras = [
                v.splat(code.load(self.excess_sums, place, 1), lanes)
                for place in self._places_in_band(y, x, pixels)
            ]
            initial = [[tirx.Add(b, extra) for b in bias] for extra in extras]

        def weights(column: int, unit: Index) -> Expr:
            start, part = panel + unit * (columns * size) + column * size, size // dot.weight_parts
            return v.cast(
                v.join([self.weights.load(start + at, part) for at in range(0, size, part)]),
                dot.weight_type,
            )

        sums = self._multiply(y, x, pixels, group, initial, weights)
        spans = [
            span((0, *pixel, at), min(lanes, filters - at))
            for pixel in pixels
            for at in range(0, filters, lanes)
        ]
        finished = (
            self.channels.finish(vector + column, total)
            for row in sums
            for column, total in enumerate(row)
        )
        self.writer.write(
            (self.corner[0], y, x, group * self.filters + first_vector * lanes),
            spans,
            lanes,
            finished,
        )
