"""What convolutions and matrix products share: a weighted sum under a sliding window."""

import operator
from dataclasses import dataclass, replace

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.ops.layers import pieces
from tvm_tflite_ext.convert.ops.layers.pieces import Piece
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, Filter, Sweep

ACTIVATION_TYPES = ("float32", *dtypes.QUANTIZED)
ALL = slice(None)


@dataclass(frozen=True)
class Arithmetic:
    """What a sum of integers subtracts from its operands, and what becomes of it afterwards."""

    input_zero: int = 0
    weight_zero: int = 0
    # int32 sums are multiplied by these, one for each filter, as LiteRT does it.
    real_scales: Array | None = None
    # A promise that the rounding of negative results cannot show.
    rectified: bool = False

    def rescaling(self, builder: Builder) -> list[Value]:
        """The multipliers and the shifts, if there are any."""
        if self.real_scales is None:
            return []
        return [builder.constant(part) for part in scales.fixed_point(self.real_scales)]

    def rescaled(self, builder: Builder, sums: Value) -> Value:
        if self.real_scales is None:
            return sums
        return builder.map(rescale, sums, *self.rescaling(builder))


PLAIN = Arithmetic()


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

    @staticmethod
    def dense(rows: Size, depth: int, filters: int, groups: int = 1) -> "Layer":
        return Layer(rows, Sweep(1, 1), Sweep(1, 1), depth, filters, groups)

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
        arithmetic: Arithmetic = PLAIN,
    ) -> Value:
        """The sums, in the bias's type. Without a bias they are float32 or int32."""
        if bias is None:
            dtype = "float32" if x.dtype == "float32" else "int32"
            bias = builder.constant(np.zeros(self.filters), dtype)
        bias = checked_bias(builder, bias, self.filters)
        rows, columns = self._pieces()
        if rows != [pieces.whole(self.y)] or columns != [pieces.whole(self.x)]:
            bands = []
            for row in rows:
                parts = [
                    self._accumulate_piece(builder, x, weights, bias, arithmetic, row, column)
                    for column in columns
                ]
                bands.append(builder.concatenate(parts, 2))
            return builder.concatenate(bands, 1)
        in_order = builder.keeps_order(x)
        if in_order and (bias.data is None or bias.data.any()):
            # LiteRT adds the bias last.
            return builder.map(operator.add, self.accumulate(builder, x, weights), bias)
        operands = [x, weights, bias, *arithmetic.rescaling(builder)]
        return builder.emit(self._primitive(arithmetic, in_order), operands, self.shape, bias.dtype)

    def _primitive(self, arithmetic: Arithmetic, in_order: bool) -> Filter:
        window = (self.batch, self.y, self.x, self.channels)
        zeros = (arithmetic.input_zero, arithmetic.weight_zero)
        rounding = (arithmetic.real_scales is not None, arithmetic.rectified, in_order)
        if self.groups is None:
            return Depthwise(*window, *zeros, *rounding)
        return Convolution(*window, *zeros, *rounding, self.filters, self.groups)

    def _pieces(self) -> tuple[list[Piece], list[Piece]]:
        """Dead taps go first. What is still large is then cut into pieces without padding."""
        row, column = pieces.live_piece(self.y), pieces.live_piece(self.x)
        has_dead_taps = (row.sweep, column.sweep) != (self.y, self.x)
        if has_dead_taps or 0 in self.shape or not pieces.is_large(self.y, self.x, self.channels):
            return [row], [column]
        return pieces.unpadded_pieces(self.y), pieces.unpadded_pieces(self.x)

    def _accumulate_piece(
        self,
        builder: Builder,
        x: Value,
        weights: Value,
        bias: Value,
        arithmetic: Arithmetic,
        row: Piece,
        column: Piece,
    ) -> Value:
        part = replace(self, y=row.sweep, x=column.sweep)
        if row.is_dead or column.is_dead:
            return builder.broadcast_to(arithmetic.rescaled(builder, bias), part.shape)
        image = builder.reshape(x, self.input_shape)
        taps = builder.reshape(weights, self.weights_shape)
        image = builder.slice(image, ALL, row.inputs, column.inputs)
        taps = builder.slice(taps, ALL, row.taps, column.taps)
        return part.accumulate(builder, image, taps, bias, arithmetic)


def checked_bias(builder: Builder, bias: Value, filters: Size) -> Value:
    """As a vector."""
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
