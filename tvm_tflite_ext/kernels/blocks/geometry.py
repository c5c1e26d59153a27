"""Where a sliding window's pixels lie."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.ir.access import regroup
from tvm_tflite_ext.ir.primitives import Filter, Map, Sweep, Window
from tvm_tflite_ext.ir.program import Step, result_grid
from tvm_tflite_ext.kernels.blocks.elements import epilogue_of
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, is_less, least, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Condition, Index
from tvm_tflite_ext.kernels.language.variables import as_index

Layer = TypeVar("Layer", bound=Filter)
# An axis that a window does not move along.
POINT = Sweep(size=1, output=1)


class Pixel(NamedTuple):
    image: Index
    y: Index
    x: Index


class Tap(NamedTuple):
    """Along one axis: which of the window's taps, and the position of the input under it."""

    number: Index
    position: Index


def input_layout(window: Window) -> Layout:
    return Layout(image=window.batch, y=window.y.size, x=window.x.size, channel=window.channels)


def input_number(window: Window, pixel: Pixel) -> Index:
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


def lengthened(step: Step, layer: Layer) -> tuple[Step, Layer]:
    """The same filter with rows as long as possible, since kernels tile along them.

    Weights and tensors keep their order in memory.
    """
    epilogue = epilogue_of(step)
    for longer in _longer_forms(layer):
        regrouped = _regrouped(epilogue, longer)
        if regrouped is not None:
            return dataclasses.replace(step, primitive=longer, epilogue=regrouped), longer
    return step, layer


def _longer_forms(layer: Layer) -> list[Layer]:
    """The longest first."""

    def as_rows(count: Size) -> Layer:
        width = layer.pixels // count
        return dataclasses.replace(layer, batch=count, y=POINT, x=Sweep(width, width))

    is_pointwise = all(axis == Sweep(axis.size, axis.size) for axis in (layer.y, layer.x))
    if is_pointwise:
        return [as_rows(1), as_rows(layer.batch)]
    if layer.x == POINT:
        return [dataclasses.replace(layer, y=POINT, x=layer.y)]
    return []


def _regrouped(epilogue: Map, layer: Filter) -> Map | None:
    """The epilogue on the layer's grid, if each of its operands has strides there."""
    grid = result_grid(layer)
    assert grid is not None
    accesses = []
    for access in epilogue.accesses:
        regrouped = regroup(epilogue.shape, access, grid)
        if regrouped is None:
            return None
        accesses.append(regrouped)
    return Map(grid, epilogue.formula, tuple(accesses))
