"""Copying one window of the input into a run of its own, with its padding."""

from collections.abc import Iterator

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.primitives import Sweep
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_number, taps_inside
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import all_of, is_below
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index

# Copies are written out up to this many bytes, in up to this many runs.
_UNROLLED_BYTES = 192
_UNROLLED_RUNS = 12


class Gatherer:
    def __init__(self, code: Code, isa: Isa, layer: Product, source: Memory) -> None:
        self._code = code
        self._isa = isa
        self._layer = layer
        self._source = source
        self._channels = fixed(layer.group_channels)
        self._layout = Layout(row=layer.y.taps, column=layer.x.taps, channel=self._channels)

    def gather(self, target: Place, output: Pixel, first_channel: Index) -> None:
        """The window of that output pixel, in the channels of one group."""
        code, layer = self._code, self._layer
        source = Place(self._source, first_channel)
        top = code.let(output.y * layer.y.stride - as_index(layer.y.before))
        left = code.let(output.x * layer.x.stride - as_index(layer.x.before))
        axes = ((layer.y, top), (layer.x, left))
        checks = [_lies_inside(axis, start) for axis, start in axes if axis.is_padded]
        with code.when(all_of(checks)):
            self._gather_inside(target, source, Pixel(output.image, top, left))
        if checks:
            with code.otherwise():
                self._gather_at_edge(target, source, output)

    def _gather_inside(self, target: Place, source: Place, corner: Pixel) -> None:
        layer = self._layer
        run_taps = layer.x.taps if layer.x.dilation == layer.groups == 1 else 1
        runs_per_row = layer.x.taps // run_taps
        is_short = fixed(layer.terms) * dtypes.item_size(self._source.dtype) <= _UNROLLED_BYTES
        unrolls = is_short and layer.y.taps * runs_per_row <= _UNROLLED_RUNS
        for row in self._count(layer.y.taps, unrolls):
            for column in self._count(runs_per_row, unrolls):
                y = corner.y + row * layer.y.dilation
                x = corner.x + column * layer.x.dilation
                place = self._in_window(target, row, column)
                self._copy(place, source, Pixel(corner.image, y, x), run_taps)

    def _gather_at_edge(self, target: Place, source: Place, output: Pixel) -> None:
        code, layer = self._code, self._layer
        fill(code, self._isa, target, layer.terms, layer.input_zero)
        for row in taps_inside(code, layer.y, output.y):
            for column in taps_inside(code, layer.x, output.x):
                code.keep_rolled()
                pixel = Pixel(output.image, row.position, column.position)
                self._copy(self._in_window(target, row.number, column.number), source, pixel, 1)

    def _in_window(self, window: Place, row: Index, column: Index) -> Place:
        return Place(window.memory, self._layout.index(window.start, row=row, column=column))

    def _copy(self, target: Place, source: Place, pixel: Pixel, taps: int) -> None:
        """That many neighbours from `pixel` on."""
        start = source.start + input_number(self._layer, pixel) * fixed(self._layer.channels)
        copy(self._code, self._isa, target, Place(source.memory, start), taps * self._channels)

    def _count(self, count: int, unrolls: bool) -> Iterator[Index]:
        if unrolls or count == 1:
            yield from range(count)
            return
        with self._code.loop(count) as number:
            self._code.keep_rolled()
            yield number


def _lies_inside(axis: Sweep, start: Index) -> Expr:
    """Whether a window from that input position on has no padding."""
    return is_below(start, axis.size - axis.reach + 1)
