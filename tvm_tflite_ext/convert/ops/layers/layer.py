"""What convolutions and matrix products share: a weighted sum under a sliding window."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import FixedShape, Shape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.ops.layers import images, pieces
from tvm_tflite_ext.convert.ops.layers.pieces import Piece
from tvm_tflite_ext.convert.standard import centring, elementwise
from tvm_tflite_ext.convert.standard.table import TABLE
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, Filter, Sweep

ACTIVATION_TYPES = ("float32", *dtypes.QUANTIZED)
ALL = slice(None)
# Between a depthwise [1, height, width, filters] and an ordinary [filters, height, width, 1].
SWAP_ENDS = (3, 1, 2, 0)


class Zeros(NamedTuple):
    """What a sum of integers subtracts from its operands."""

    input: int = 0
    weights: int = 0


NO_ZEROS = Zeros()


@dataclass(frozen=True)
class Layer:
    """The geometry of a weighted sum. `groups` is None for a depthwise one.

    Operands count only by their order of elements, which `input_shape` and `weights_shape` give.
    """

    batch: Size
    y: Sweep
    x: Sweep
    channels: int
    filters: int
    groups: int | None = 1
    # Whether it is a matrix product, and not a convolution of one pixel.
    is_dense: bool = False

    @staticmethod
    def dense(rows: Size, depth: int, filters: int, groups: int = 1) -> "Layer":
        return Layer(rows, Sweep(1, 1), Sweep(1, 1), depth, filters, groups, is_dense=groups == 1)

    @property
    def shape(self) -> Shape:
        return self.batch, self.y.output, self.x.output, self.filters

    @property
    def input_shape(self) -> Shape:
        return self.batch, self.y.size, self.x.size, self.channels

    @property
    def weights_shape(self) -> FixedShape:
        if self.groups is None:
            return 1, self.y.taps, self.x.taps, self.filters
        return self.filters, self.y.taps, self.x.taps, self.channels // self.groups

    def accumulate(
        self,
        builder: Builder,
        x: Value,
        weights: Value,
        bias: Value | None = None,
        zeros: Zeros = NO_ZEROS,
    ) -> Value:
        """The sums by standard operators, in the bias's type, or else in float32 or int32."""
        sum_type = bias.dtype if bias else "float32" if x.dtype == "float32" else "int32"
        operands = Centred(x, zeros.input), Centred(weights, zeros.weights)
        sums = self._in_pieces(builder, *operands, sum_type, Layer._standard_sums)
        if bias is None:
            return sums
        # As in LiteRT, the bias comes last. A pass moves it to the front where that cannot show.
        return elementwise.add(builder, sums, checked_bias(builder, bias, self.filters))

    def primitive_sums(
        self, builder: Builder, x: Centred, weights: Centred, sum_type: str
    ) -> Value:
        """What the standard operators expand to."""
        return self._in_pieces(builder, x, weights, sum_type, Layer._filter_sums)

    def _standard_sums(
        self, builder: Builder, x: Centred, weights: Centred, sum_type: str
    ) -> Value:
        window = images.window_attributes(self.y, self.x)
        if not images.describes(window, self.y, self.x) or 0 in (*self.shape, self.channels):
            return self._filter_sums(builder, x, weights, sum_type)

        def factor(operand: Centred, shape: Shape) -> Value:
            stored = builder.reshape(operand.stored, shape)
            return centring.widened(builder, Centred(stored, operand.zero))

        out_dtype = None if sum_type == "float32" else sum_type
        if self.is_dense:
            rows = factor(x, (self.batch, self.channels))
            matrix = factor(weights, (self.filters, self.channels))
            sums = TABLE["linear"](builder, rows, matrix, out_dtype=out_dtype)
            return builder.reshape(sums, self.shape)
        kernel = factor(weights, self.weights_shape)
        if self.groups is None:
            kernel = builder.transpose(kernel, SWAP_ENDS)
        attributes = {"data_layout": "NHWC", "kernel_layout": "OHWI", "out_dtype": out_dtype}
        groups, image = self.groups or self.channels, factor(x, self.input_shape)
        return TABLE["nn.conv2d"](builder, image, kernel, groups=groups, **attributes, **window)

    def _filter_sums(self, builder: Builder, x: Centred, weights: Centred, sum_type: str) -> Value:
        window = (self.batch, self.y, self.x, self.channels, x.zero, weights.zero)
        is_rescaled = is_rectified = False
        fields = (*window, is_rescaled, is_rectified, builder.keeps_order(x.stored))
        if self.groups is None:
            primitive: Filter = Depthwise(*fields)
        else:
            primitive = Convolution(*fields, filters=self.filters, groups=self.groups)
        no_bias = builder.constant(np.zeros(self.filters), sum_type)
        return builder.emit(primitive, [x.stored, weights.stored, no_bias], self.shape, sum_type)

    def _in_pieces(
        self, builder: Builder, x: Centred, weights: Centred, sum_type: str, sums_of: "_Sums"
    ) -> Value:
        rows, columns = self._pieces()
        if rows == [pieces.whole(self.y)] and columns == [pieces.whole(self.x)]:
            return sums_of(self, builder, x, weights, sum_type)
        image = builder.reshape(x.stored, self.input_shape)
        taps = builder.reshape(weights.stored, self.weights_shape)
        bands = []
        for row in rows:
            parts = []
            for column in columns:
                part = replace(self, y=row.sweep, x=column.sweep)
                if row.is_dead or column.is_dead:
                    parts.append(builder.broadcast_to(builder.constant(0, sum_type), part.shape))
                    continue
                own_x = x._replace(stored=builder.slice(image, ALL, row.inputs, column.inputs))
                own_taps = weights._replace(stored=builder.slice(taps, ALL, row.taps, column.taps))
                parts.append(part._in_pieces(builder, own_x, own_taps, sum_type, sums_of))
            bands.append(builder.concatenate(parts, 2))
        return builder.concatenate(bands, 1)

    def _pieces(self) -> tuple[list[Piece], list[Piece]]:
        """Dead taps go first. What is still large is then cut into pieces without padding."""
        row, column = pieces.live_piece(self.y), pieces.live_piece(self.x)
        has_dead_taps = (row.sweep, column.sweep) != (self.y, self.x)
        if has_dead_taps or 0 in self.shape or not pieces.is_large(self.y, self.x, self.channels):
            return [row], [column]
        return pieces.unpadded_pieces(self.y), pieces.unpadded_pieces(self.x)


_Sums: TypeAlias = Callable[[Layer, Builder, Centred, Centred, str], Value]


def checked_bias(builder: Builder, bias: Value, filters: Size) -> Value:
    """Check a bias against the number of filters, and return it as a vector."""
    message = f"bias {bias.name!r} must hold {filters} values, but has {bias.size}"
    varying.same_size(builder, bias.size, filters, message)
    return builder.reshape(bias, (filters,))


def reshaped(builder: Builder, operand: Value, shape: Shape) -> Value:
    """Unlike `builder.reshape`, this keeps what the file says of an operand."""
    if operand.shape == shape:
        return operand
    new = builder.reshape(operand, shape)
    return replace(operand, shape=new.shape, data=new.data, expr=new.expr, known=new.known)


def with_shape(builder: Builder, node: Node, position: int, shape: Shape) -> Node:
    """The node with an operand reshaped, as to the sizes that its own are expected to equal."""
    operands = list(node.operands)
    operands[position] = reshaped(builder, node.input(position), shape)
    return replace(node, operands=operands)
