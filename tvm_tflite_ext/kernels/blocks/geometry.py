"""Where a sliding window's pixels lie."""

from collections.abc import Iterator
from typing import NamedTuple

from tvm_tflite_ext.ir.primitives import Sweep, Window
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, is_less, least, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Condition, Index
from tvm_tflite_ext.kernels.language.variables import as_index


class Pixel(NamedTuple):
    image: Index
    y: Index
    x: Index


class Tap(NamedTuple):
    """Along one axis: which of the window's taps, and the position of the input under it."""

    number: Index
    position: Index


def input_layout(window: Window | Product) -> Layout:
    return Layout(image=window.batch, y=window.y.size, x=window.x.size, channel=window.channels)


def input_number(window: Window | Product, pixel: Pixel) -> Index:
    """How many pixels of the input come before this one."""
    return input_layout(window).number(image=pixel.image, y=pixel.y, x=pixel.x)


def is_output(axis: Sweep, tile_start: Index, tile_size: int, offset: int) -> Condition:
    """Whether a position of a tile exists. Only the last tile can reach past the end."""
    if offset == 0 or axis.output % tile_size == 0:
        return True
    return is_less(tile_start + offset, axis.output)


def taps_inside(code: Code, axis: Sweep, output: Index) -> Iterator[Tap]:
    """A loop over the taps of one window that lie inside the input."""
    start = code.let(output * axis.stride - as_index(axis.before))

    def taps_before(edge: Index) -> Index:
        distance = greatest(edge - start, 0)
        return quotient(distance + (axis.dilation - 1), axis.dilation)

    first: Index = 0
    stop: Index = axis.taps
    if axis.is_padded:
        first = code.let(taps_before(0))
        stop = code.let(least(taps_before(as_index(axis.size)), axis.taps))
    for tap in code.each(first, stop):
        yield Tap(tap, code.let(start + tap * axis.dilation))
