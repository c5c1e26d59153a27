"""The operands and the last steps of a layer that gives floats."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.layers.layer import checked_bias
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element

Convert: TypeAlias = Callable[[Builder, Node], Value]


def widened(builder: Builder, value: Value) -> Value:
    """Weights or a bias in float32, where the file holds float16."""
    if value.dtype != "float16":
        return value
    return elementwise.astype(builder, value, dtype="float32")


def also_in_float16(convert: Convert) -> Convert:
    """Extend a float32 layer to float16 tensors. It sums in float32, and rounds only its result."""

    @functools.wraps(convert)
    def wrapper(builder: Builder, node: Node) -> Value:
        weights = node.input(1)
        if node.input(0).dtype != "float16" or weights.dtype not in ("float16", "float32"):
            return convert(builder, node)
        builder.is_faithful = False  # LiteRT has no reference kernel whose order we could keep.
        operands = [x and replace(widened(builder, x), name=x.name) for x in node.operands]
        outputs = [replace(tensor, type="float32") for tensor in node.outputs]
        require(node.output.type in ("float16", "float32"), "its output must be a float too")
        result = convert(builder, replace(node, operands=operands, outputs=outputs))
        return elementwise.astype(builder, result, dtype=node.output.type)

    return wrapper


def float_bias(builder: Builder, bias: Value | None) -> Value | None:
    if bias is None:
        return None
    bias = widened(builder, bias)
    require(bias.dtype == "float32", "its bias must be float32, like its input")
    return bias


def float_weights(builder: Builder, node: Node, weights: Value) -> Value:
    wide, output = widened(builder, weights), node.output.type
    message = f"float32 input does not go with {weights.type} weights and {output} output"
    require(wide.dtype == output == "float32", message)
    return wide


def finish_float_layer(builder: Builder, node: Node, sums: Value, bias: Value | None) -> Value:
    """Add the bias along the last axis, and apply the fused activation, by standard operators."""
    bias = float_bias(builder, bias)
    if bias is not None:
        sums = elementwise.add(builder, sums, checked_bias(builder, bias, sums.shape[-1]))
    return elementwise.activate(builder, sums, scales.activation_bounds(node))


def add_bias(
    builder: Builder, sums: Value, bias: Value | None, finish: Callable[[Element], Element]
) -> Value:
    """finish(sums + bias), as one formula."""
    if bias is None:
        return builder.map(finish, sums)
    bias = checked_bias(builder, bias, sums.shape[-1])
    return builder.map(lambda total, offset: finish(total + offset), sums, bias)
