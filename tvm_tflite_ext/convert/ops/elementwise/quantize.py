"""Conversions between real and quantized numbers."""

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, constant, require
from tvm_tflite_ext.convert.ops.elementwise.cast import convert
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import round_to_int, saturate
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.model.graph import Tensor

_STORED = (*dtypes.QUANTIZED, "uint16", *dtypes.SUB_BYTE_BITS)


def parameters(
    builder: Builder, tensor: Value | Tensor, shape: dtypes.Shape
) -> tuple[Value, Value]:
    """A tensor's scales and zero points, in a shape that broadcasts to its own."""
    quantization = scales.checked_quantization(
        tensor, allow_zero=isinstance(tensor, Value) and tensor.data is not None
    )
    trailing = (1,) * (len(shape) - 1 - quantization.axis)
    aligned = () if quantization.per_tensor else (-1, *trailing)
    factors = builder.constant(quantization.scales.reshape(aligned))
    return factors, builder.constant(quantization.zero_points.reshape(aligned), "int32")


def dequantized(builder: Builder, x: Value) -> Value:
    if dtypes.is_float(x.dtype):
        return builder.map(lambda e: convert(e, "float32"), x)
    if blocks.is_blockwise(x):
        return blocks.dequantized(builder, x)
    return builder.map(
        lambda e, scale, zero: (e.astype("int32") - zero).astype("float32") * scale,
        x,
        *parameters(builder, x, x.shape),
    )


@builtin("DEQUANTIZE", inputs=1, types=(*_STORED, "float16", "bfloat16"))
def dequantize(builder: Builder, node: Node) -> Value:
    require(
        node.output.type == "float32", f"it gives float32, but its output is {node.output.type}"
    )
    return dequantized(builder, node.input(0))


@builtin("QUANTIZE", inputs=1, types=("float32", *dtypes.QUANTIZED, "int32"))
def quantize(builder: Builder, node: Node) -> Value:
    x, target = node.input(0), node.output.type
    require(target in (*_STORED, "int32"), f"it gives integers, but its output is {target}")
    if x.dtype != "float32":
        source, result = scales.affine(x), scales.affine(node.output)
        return builder.map(
            lambda e: result.store(
                scales.scale_by(source.center(e), float(source.scale) / float(result.scale))
            ),
            x,
        )

    def quantized(e: Element, scale: Element, zero: Element) -> Element:
        steps = e / scale
        # LiteRT leaves NaN and numbers beyond int32 undefined. Here they saturate, NaN downward.
        steps = where(steps > -(2.0**30), steps, -(2.0**30)).clamp(None, 2.0**30)
        return saturate(
            round_to_int(steps) + zero, dtypes.held_as(target), 0, dtypes.finite_range(target)
        )

    return builder.map(quantized, x, *parameters(builder, node.output, x.shape))


@builtin("DENSIFY", inputs=1)
def densify(builder: Builder, node: Node) -> Value:
    return builder.constant(
        constant(node.input(0))
    )  # Sparse constants are made dense when they are read.


@builtin("FAKE_QUANT", inputs=1, types=("float32",))
def fake_quant(builder: Builder, node: Node) -> Value:
    low, high, bits = (
        np.float32(node.option("min")),
        np.float32(node.option("max")),
        node.option("num_bits"),
    )
    require(
        low < high and 1 < bits <= 16,
        f"it needs min < max and 2 to 16 bits, but has {low}, {high} and {bits}",
    )
    top = np.float32(2**bits - 1)
    scale = (high - low) / top
    zero = scales.round_half_away(np.clip(-low / scale, np.float32(0), top))
    low, high = -zero * scale, (top - zero) * scale
    return builder.map(
        lambda x: (
            round_to_int((x.clamp(low, high) - low) * (np.float32(1) / scale)).astype("float32")
            * scale
            + low
        ),
        node.input(0),
    )
