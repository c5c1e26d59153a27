"""Float 3x3 convolution by Winograd's F(2x2, 3x3), which takes 16 products for a patch of 2x2 outputs in place of 36.

A band of patches is transformed into scratch memory. Then, for one panel of output channels at a time, each of the 16
positions is a matrix product of its own, and their sums are transformed back.
"""

import itertools
from collections.abc import Callable

import numpy as np
from tvm import tirx

from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import Channels, constant_operand
from tvm_tflite_ext.kernels.blocks.tiles import Partition, Tile, choose_tile
from tvm_tflite_ext.kernels.families.convolution import pack_panels
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.language.vectors import Bundle, Index

_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_POSITIONS = 16
# Weights above this size leave the second cache, and then need more patches to pay for reading them.
_CACHED_WEIGHT_BYTES = 512 << 10
_FEW_PATCHES, _MANY_PATCHES = 12, 36
# Keeps the patches of a tile out of each other's cache sets.
_SKEW = 16


def _patches(layer: Convolution) -> tuple[int, int, int]:
    return layer.batch, -(-layer.y.output // 2), -(-layer.x.output // 2)


def _band_patches(layer: Convolution) -> int:
    return (
        _FEW_PATCHES
        if 4 * _POSITIONS * layer.channels * layer.filters <= _CACHED_WEIGHT_BYTES
        else _MANY_PATCHES
    )


def suits_winograd(isa: Isa, step: Step, layer: Convolution) -> bool:
    is_plain = all(
        (axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in (layer.y, layer.x)
    )
    if (
        not is_plain
        or layer.in_order
        or layer.groups > 1
        or step.operands[0].dtype != "float32"
        or isa.lanes == 1
    ):
        return False
    patches, is_deep = np.prod(_patches(layer)), min(layer.channels, layer.filters) >= 16
    return bool(is_deep and _band_patches(layer) <= patches <= layer.pixels / 3)


def _input_transform(a: Bundle) -> Bundle:
    return [tirx.Sub(a[0], a[2]), tirx.Add(a[1], a[2]), tirx.Sub(a[2], a[1]), tirx.Sub(a[1], a[3])]


def _output_transform(a: Bundle) -> Bundle:
    return [tirx.Add(tirx.Add(a[0], a[1]), a[2]), tirx.Sub(tirx.Sub(a[1], a[2]), a[3])]


def _on_both_axes(code: Code, transform: Callable[[Bundle], Bundle], square: Bundle) -> Bundle:
    """`square` is 4x4 and row-major, as is the result."""
    columns = [list(map(code.let, transform(square[column::4]))) for column in range(4)]
    return [code.let(value) for row in zip(*columns, strict=True) for value in transform(list(row))]


def winograd(code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> None:
    _Winograd(code, isa.fitting(layer.filters), step, layer, room).emit()


class _Winograd:
    def __init__(self, code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> None:
        self.code, self.layer, self.lanes, self.dot = code, layer, isa.lanes, isa.float_dot()
        self.source = code.argument(step.operands[0])
        patches, vectors = int(np.prod(_patches(layer))), -(-layer.filters // isa.lanes)
        _, self.tiles, self.columns = choose_tile(isa, self.dot, 1, patches, vectors)
        self.panel = self.columns * isa.lanes
        self.input_stride, self.sum_stride = (
            _POSITIONS * size + _SKEW for size in (layer.channels, self.panel)
        )
        band = min(_band_patches(layer), room // (4 * (self.input_stride + self.sum_stride)))
        self.bands = Partition.at_most(self.tiles.count, max(band // self.tiles.size, 1))
        self.inputs, self.sums = (
            code.scratch(self.bands.size * self.tiles.size * stride, "float32")
            for stride in (self.input_stride, self.sum_stride)
        )
        taps = constant_operand(step, 1).reshape(layer.filters, 3, 3, layer.channels)
        weights = np.einsum(
            "ai,fijc,bj->fabc", _WEIGHT_TRANSFORM, taps, _WEIGHT_TRANSFORM, optimize=True
        )
        by_position = weights.astype(np.float32).reshape(
            1, layer.filters, _POSITIONS, layer.channels
        )
        self.weights = code.constant(pack_panels(by_position, self.dot, self.columns))
        self.channels = Channels(code, isa, step, layer, 1, 0)
        self.writer = epilogue_writer(code, isa, step)

    def emit(self) -> None:
        code, layer, tiles = self.code, self.layer, self.tiles
        panels = -(-layer.filters // self.panel)
        with code.tasks([self.bands.count, panels]) as (task, band, panel):
            first_tile, stop_tile = (code.let(self.bands.start(band + more)) for more in (0, 1))
            first, stop = (code.let(tiles.start(tile)) for tile in (first_tile, stop_tile))
            with code.when(
                panels == 1 or tirx.Or(tirx.EQ(task, code.first), tirx.EQ(panel, v.index_expr(0)))
            ):
                for patch in code.each(first, stop):
                    self._transform_inputs(patch, patch - first)
            channel = code.let(panel * self.panel)
            for filters in code.lengths(panel, layer.filters, self.panel):
                with code.loop(_POSITIONS) as position:
                    for patch, count in tiles.parts(code, first_tile, stop_tile):
                        self._multiply(patch - first, count, position, channel, filters)
                for patch in code.each(first, stop):
                    self._transform_sums(patch, patch - first, channel, filters)

    def _corner(self, patch: Index) -> tuple[Index, Index, Index]:
        image, down, across = map(self.code.let, v.unravel(patch, _patches(self.layer)))
        return image, self.code.let(down * 2), self.code.let(across * 2)

    def _transform_inputs(self, patch: Index, slot: Index) -> None:
        code, layer, channels = self.code, self.layer, self.layer.channels
        image, y, x = self._corner(patch)
        top, left = y - layer.y.before, x - layer.x.before
        origin = code.let(((image * layer.y.size + top) * layer.x.size + left) * channels)
        target, places = (
            code.let(slot * self.input_stride),
            list(itertools.product(range(4), repeat=2)),
        )
        starts = [origin + (down * layer.x.size + across) * channels for down, across in places]

        def transform(pixels: list[tuple[Memory, Index]]) -> None:
            for channel, count in code.chunks(channels, self.lanes):
                square = [
                    code.load(memory, start + channel, count, self.lanes)
                    for memory, start in pixels
                ]
                for position, value in enumerate(_on_both_axes(code, _input_transform, square)):
                    code.store(
                        self.inputs, target + channel + position * channels, v.part(value, 0, count)
                    )

        with code.when(
            tirx.And(v.is_below(top, layer.y.size - 3), v.is_below(left, layer.x.size - 3))
        ):
            transform([(self.source, start) for start in starts])
        with code.otherwise():
            blank = code.constant(np.zeros(channels, np.float32))
            inside = (
                tirx.And(
                    v.is_below(top + down, layer.y.size), v.is_below(left + across, layer.x.size)
                )
                for down, across in places
            )
            transform(
                [
                    (code.either(is_in, (self.source, at), blank), 0)
                    for is_in, at in zip(inside, starts, strict=True)
                ]
            )

    def _multiply(
        self, slot: Index, count: int, position: Index, channel: Index, filters: int
    ) -> None:
        code, lanes, depth = self.code, self.lanes, self.layer.channels
        columns = -(-filters // lanes)
        start = code.let(slot * self.input_stride + position * depth)
        first_weight = code.let((channel * _POSITIONS + position * (columns * lanes)) * depth)
        tile = Tile(
            code, self.dot, [[v.const(0, "float32", lanes)] * columns for _ in range(count)]
        )
        tile.multiply(
            depth,
            lambda row, unit, units: self.inputs.load(
                start + unit + row * self.input_stride, units
            ),
            lambda column, unit: self.weights.load(
                first_weight + unit * (columns * lanes) + column * lanes, lanes
            ),
        )
        target = code.let(slot * self.sum_stride + position * self.panel)
        for row, totals in enumerate(tile.sums()):
            for column, total in enumerate(totals):
                code.store(self.sums, target + (row * self.sum_stride + column * lanes), total)

    def _transform_sums(self, patch: Index, slot: Index, channel: Index, filters: int) -> None:
        code, layer, lanes = self.code, self.layer, self.lanes
        image, y, x = self._corner(patch)
        for offset, count in code.chunks(filters, lanes):
            start = code.let(slot * self.sum_stride + offset)
            square = [
                code.load(self.sums, start + position * self.panel, lanes)
                for position in range(_POSITIONS)
            ]
            # This position adds to all four outputs alike.
            square[5] = code.let(
                tirx.Add(square[5], self.channels.bias(v.quotient(channel + offset, lanes)))
            )
            results = _on_both_axes(code, _output_transform, square)
            for (down, across), result in zip(
                itertools.product(range(2), repeat=2), results, strict=True
            ):
                with (
                    code.when(not down or layer.y.output % 2 == 0 or y + down < layer.y.output),
                    code.when(not across or layer.x.output % 2 == 0 or x + across < layer.x.output),
                ):
                    spans = [span((0, down, across, 0), count)]
                    self.writer.write((image, y, x, channel + offset), spans, lanes, [result])
