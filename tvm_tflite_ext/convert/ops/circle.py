"""The operators that Circle adds to TFLite's. They follow the interpreter of Samsung's ONE."""

from collections.abc import Sequence

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank, require_same_type
from tvm_tflite_ext.convert.quant.scales import activation_bounds
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import reductions
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element


@builtin("INSTANCE_NORM", inputs=3, types=("float32",))
def instance_norm(builder: Builder, node: Node) -> Value:
    """The input is [batch, height, width, channel] or [batch, channel, length]."""
    x = node.input(0)
    require_rank(x, 3, 4)
    channel_axis, axes = (3, (1, 2)) if x.rank == 4 else (1, (2,))
    gamma, beta = (_by_channel(builder, x, node.input(each), channel_axis) for each in (1, 2))
    mean = reductions.mean(builder, x, axis=axes, keepdims=True)
    centered = builder.map(lambda e, m: e - m, x, mean)
    factor = _inverse_root_mean_square(builder, node, centered, axes)
    bounds = activation_bounds(node)

    def normalized(e: Element, factor: Element, gamma: Element, beta: Element) -> Element:
        return (e * factor * gamma + beta).clamp(*bounds)

    return builder.map(normalized, centered, factor, gamma, beta)


@builtin("RMS_NORM", inputs=2, types=("float32",))
def rms_norm(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require(x.rank > 0, f"{x.name!r} must have at least one axis")
    last_axis = x.rank - 1
    gamma = _by_channel(builder, x, node.input(1), last_axis)
    factor = _inverse_root_mean_square(builder, node, x, (last_axis,))
    return builder.map(lambda e, f, g: e * f * g, x, factor, gamma)


def _inverse_root_mean_square(builder: Builder, node: Node, x: Value, axes: Sequence[int]) -> Value:
    epsilon = node.option("epsilon", 0.0)
    squares = builder.map(lambda e: e * e, x)
    mean = reductions.mean(builder, squares, axis=tuple(axes), keepdims=True)
    return builder.map(lambda m: 1.0 / (m + epsilon).call("sqrt"), mean)


def _by_channel(builder: Builder, x: Value, factors: Value, axis: int) -> Value:
    """One number for each channel, or one for all, in a shape that broadcasts against `x`."""
    require_same_type(x, factors)
    channels = x.shape[axis]
    problem = f"{factors.name!r} must have 1 or {channels} elements, but has {factors.size}"
    require(factors.size in (1, channels), problem)
    return builder.reshape(factors, [factors.size if each == axis else 1 for each in range(x.rank)])
