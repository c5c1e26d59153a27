"""What convolutions and matrix products share: a weighted sum, in float, integer or dynamic-range arithmetic."""

import operator
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, Sweep

ACTIVATION_TYPES = ("float32", *dtypes.QUANTIZED)
# This many products of bytes cannot overflow int32.
_DEEPEST_BYTE_SUM = 1 << 16


@dataclass(frozen=True)
class Layer:
    """The geometry of a weighted sum. `groups` is None for a depthwise one, whose weights lack the first axis."""

    batch: int
    y: Sweep
    x: Sweep
    channels: int
    filters: int
    groups: int | None = 1

    @staticmethod
    def dense(rows: int, depth: int, filters: int, groups: int = 1) -> "Layer":
        return Layer(rows, Sweep(1, 1), Sweep(1, 1), depth, filters, groups)

    @property
    def shape(self) -> Shape:
        return self.batch, self.y.output, self.x.output, self.filters

    def accumulate(
        self,
        builder: Builder,
        x: Value,
        weights: Value,
        bias: Value | None = None,
        zeros: tuple[int, int] = (0, 0),
        real_scales: Array | None = None,
        rectified: bool = False,
    ) -> Value:
        """The sums, in the bias's type. int32 sums are multiplied by `real_scales`, if given, as LiteRT does it."""
        if bias is None:
            bias = builder.constant(
                np.zeros(self.filters), "float32" if x.dtype == "float32" else "int32"
            )
        require(
            bias.size == self.filters,
            f"bias {bias.name!r} must hold {self.filters} values, but has {bias.size}",
        )
        rescaling = (
            []
            if real_scales is None
            else list(map(builder.constant, scales.fixed_point(real_scales)))
        )
        is_wide = (x.dtype, weights.dtype, zeros) == ("int16", "int8", (0, 0))
        if (
            is_wide
            and weights.data is not None
            and weights.size <= self.filters * _DEEPEST_BYTE_SUM
        ):
            sums = self._by_bytes(builder, x, weights, bias)
            return builder.map(rescale, sums, *rescaling) if rescaling else sums
        in_order = builder.keeps_order(x)
        if in_order and (bias.data is None or bias.data.any()):
            return builder.map(
                operator.add, self.accumulate(builder, x, weights), builder.reshape(bias, (-1,))
            )
        fields = (
            self.batch,
            self.y,
            self.x,
            self.channels,
            *zeros,
            bool(rescaling),
            rectified,
            in_order,
        )
        primitive = (
            Depthwise(*fields)
            if self.groups is None
            else Convolution(*fields, self.filters, self.groups)
        )
        return builder.emit(primitive, [x, weights, bias, *rescaling], self.shape, bias.dtype)

    def _by_bytes(self, builder: Builder, x: Value, weights: Value, bias: Value) -> Value:
        """The high and low bytes of a 16-bit input go through the 8-bit kernels apart."""
        high = self.accumulate(builder, builder.map(lambda e: (e >> 8).astype("int8"), x), weights)
        centered = builder.map(lambda e: (e ^ 128).astype("int8"), x)
        low = self.accumulate(builder, centered, weights, zeros=(-128, 0))
        return builder.map(
            lambda upper, lower, b: (upper.astype(bias.dtype) << 8) + lower.astype(bias.dtype) + b,
            high,
            low,
            builder.reshape(bias, (-1,)),
        )


def is_hybrid(x: Value, weights: Value) -> bool:
    return x.dtype == "float32" and weights.dtype in dtypes.BYTES


def widened(builder: Builder, value: Value) -> Value:
    """Weights or a bias in float32, where the file holds float16."""
    if value.dtype != "float16":
        return value
    return elementwise.astype(builder, value, dtype="float32")


def float_bias(builder: Builder, bias: Value | None) -> Value | None:
    bias = None if bias is None else widened(builder, bias)
    require(bias is None or bias.dtype == "float32", "its bias must be float32, like its input")
    return bias


def float_weights(builder: Builder, node: Node, weights: Value) -> Value:
    wide, output = widened(builder, weights), node.output.type
    message = f"float32 input does not go with {weights.type} weights and {output} output"
    require(wide.dtype == output == "float32", message)
    return wide


def finish_float_layer(builder: Builder, node: Node, sums: Value, bias: Value | None) -> Value:
    """Add the bias along the last axis, and apply the fused activation."""
    bias, filters = float_bias(builder, bias), sums.shape[-1]
    if bias is not None:
        message = f"bias {bias.name!r} must hold {filters} values, but has {bias.size}"
        require(bias.size == filters, message)
        sums = elementwise.add(builder, sums, builder.reshape(bias, (filters,)))
    return elementwise.activate(builder, sums, scales.activation_bounds(node))


def float_layer(
    builder: Builder, node: Node, layer: Layer, x: Value, weights: Value, bias: Value | None
) -> Value:
    sums = layer.accumulate(builder, x, float_weights(builder, node, weights))
    return finish_float_layer(builder, node, sums, bias)


def integer_bias(
    builder: Builder, node: Node, filters: int, x: Value, weights: Value, bias: Value | None
) -> Value:
    """The bias, or zeros, in the type of LiteRT's accumulator."""
    if weights.dtype not in (("uint8",) if x.dtype == "uint8" else ("int8", x.dtype)):
        raise UnsupportedModelError(f"{x.type} input does not go with {weights.type} weights")
    require(
        node.output.type in dtypes.QUANTIZED,
        f"its output must be quantized too, but is {node.output.type}",
    )
    allowed = dtypes.INDICES if x.dtype == "int16" else ("int32",)
    if bias is None:
        narrow = dtypes.type_name(node.option("quantized_bias_type")) == "int32"
        return builder.constant(np.zeros(filters), "int32" if narrow else allowed[-1])
    require(
        bias.dtype in allowed,
        f"bias {bias.name!r} must be {' or '.join(allowed)}, but is {bias.type}",
    )
    return bias


def quantized_convolution(
    builder: Builder,
    node: Node,
    layer: Layer,
    x: Value,
    weights: Value,
    bias: Value | None,
    weight_scales: tuple[Array, int],
) -> Value:
    source, result, bounds = (
        scales.affine(x),
        scales.affine(node.output),
        scales.activation_bounds(node),
    )
    bias = integer_bias(builder, node, layer.filters, x, weights, bias)
    factors, weight_zero = weight_scales
    real_scales = factors.astype(np.float64) * float(source.scale) / float(result.scale)
    zeros = (
        source.zero,
        weight_zero * (x.dtype == "uint8"),
    )  # The signed kernels ignore the weights' zero point.
    if bias.dtype == "int64":
        sums = layer.accumulate(builder, x, weights, bias, zeros)
        rescaling = map(builder.constant, scales.fixed_point(real_scales))
        return builder.map(
            lambda *args: result.store(scales.rescale_wide(*args), bounds), sums, *rescaling
        )
    rectified = result.stored_bounds(bounds)[0] >= result.zero
    sums = layer.accumulate(builder, x, weights, bias, zeros, real_scales, rectified)
    return builder.map(lambda e: result.store(e, bounds), sums)
