"""MediaPipe's pooling that remembers where each maximum was, and the layer that puts it back.

As in LiteRT, a position counts down the columns of its window, and is an integer's bits in a float.
"""

import itertools
import operator
import struct
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank, require_type
from tvm_tflite_ext.convert.ops.idioms import count_up
from tvm_tflite_ext.convert.ops.layers import window
from tvm_tflite_ext.convert.registry import converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.formula import Element, literal, where
from tvm_tflite_ext.ir.primitives import Sweep

# The start of LiteRT's TfLitePoolParams, which these operators have as their options.
_OPTIONS = struct.Struct("<6i")
_PADDINGS = {1: window.SAME, 2: window.VALID}
_MOST_TAPS = 256


class _Window(NamedTuple):
    height: int
    width: int
    padding: int


def _window_of(node: Node) -> _Window:
    require(len(node.custom_data) >= _OPTIONS.size, "its options are cut short")
    padding, stride_w, stride_h, width, height, activation = _OPTIONS.unpack_from(node.custom_data)
    require(padding in _PADDINGS, f"its padding is the unknown number {padding}")
    require(min(height, width) > 0, f"its window of {height} by {width} must be positive")
    if (stride_h, stride_w) != (height, width) or activation:
        raise UnsupportedModelError(
            "LiteRT needs a stride as large as the window, and no activation"
        )
    if height * width > _MOST_TAPS:
        raise UnsupportedModelError(f"its window has more than {_MOST_TAPS} elements")
    return _Window(height, width, _PADDINGS[padding])


@converter("MaxPoolingWithArgmax2D", inputs=1, outputs=2, types=("float32",))
def max_pool_with_positions(builder: Builder, node: Node) -> list[Value]:
    """The stride must equal the window."""
    x, (height, width, padding) = node.input(0), _window_of(node)
    require_rank(x, 4)
    batch, _, _, channels = x.shape
    rows = window.sweep(builder, x.shape[1], height, height, 1, padding)
    columns = window.sweep(builder, x.shape[2], width, width, 1, padding)
    padded = _with_edges(builder, _with_edges(builder, x, 1, rows), 2, columns)

    image, row, pixel, _ = dense_strides(padded.shape)
    strides = (image, row * height, pixel * width, 1)
    places = itertools.product(range(width), range(height))
    reads = [(padded, Access(strides, down * row + across * pixel)) for across, down in places]
    shape = (batch, rows.output, columns.output, channels)
    largest = builder.sample(lambda *taps: _first_largest(taps)[0], shape, *reads)
    positions = builder.sample(lambda *taps: _first_largest(taps)[1].view("float32"), shape, *reads)
    return [largest, positions]


def _with_edges(builder: Builder, x: Value, axis: int, sweep: Sweep) -> Value:
    """LiteRT pads by repeating the first and the last element."""
    if not sweep.is_padded:
        return x
    places = count_up(builder, sweep.span(sweep.output))
    before = varying.from_size(builder, sweep.before)
    return builder.gather(x, builder.map(operator.sub, places, before), axis)


def _first_largest(taps: tuple[Element, ...]) -> tuple[Element, Element]:
    largest, position = taps[0], literal(0, "int32")
    for number, tap in enumerate(taps[1:], start=1):
        is_larger = tap > largest
        largest, position = where(is_larger, tap, largest), where(is_larger, number, position)
    return largest, position


@converter("MaxUnpooling2D", inputs=2, outputs=1, types=("float32",))
def max_unpool(builder: Builder, node: Node) -> Value:
    """The stride must equal the window."""
    (x, positions), (height, width, _) = node.inputs, _window_of(node)
    require_rank(x, 4)
    require_type(positions, "float32")
    message = f"{positions.name!r} must have the shape {list(x.shape)} of the values"
    batch, rows, columns, channels = varying.same_shape(builder, x.shape, positions.shape, message)

    def placed(value: Element, position: Element, place: Element) -> Element:
        return where(position.view("int32") == place, value, 0.0)

    by_window = (batch * rows, 1, columns, 1, channels)
    numbers = np.arange(height * width).reshape(width, height).T
    places = builder.constant(numbers.reshape(height, 1, width, 1), "int32")
    operands = builder.reshape(x, by_window), builder.reshape(positions, by_window), places
    shape = (batch, rows * height, columns * width, channels)
    return builder.reshape(builder.map(placed, *operands), shape)
