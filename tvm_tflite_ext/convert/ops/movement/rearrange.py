"""Operators that rearrange or join whole tensors."""

import numpy as np

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import estimates
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, checked_axis, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import along, count_up, filled
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, shape_in
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import Element, where


@builtin("TRANSPOSE", inputs=2)
@each_part
def transpose(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    return builder.transpose(x, [checked_axis(axis, x.rank) for axis in integers(node.input(1))])


@builtin("CONCATENATION", inputs=(1, None))
@each_part
def concatenation(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    require(not node.option("fused_activation_function"), "it cannot have a fused activation")
    parts = [
        _requantized(builder, node, x) if x.rank else builder.reshape(x, (1,)) for x in node.inputs
    ]
    axis = checked_axis(node.option("axis"), parts[0].rank)

    def share_out(whole: Value) -> list[Value]:
        return builder.split(whole, axis, [part.shape[axis] for part in parts])

    return estimates.carried(builder, lambda *xs: builder.concatenate(xs, axis), parts, share_out)


def _requantized(builder: Builder, node: Node, x: Value) -> Value:
    if not (scales.is_quantized(x) and scales.is_quantized(node.output)):
        return x
    source, result = scales.affine(x), scales.affine(node.output)
    if source == result:
        return x
    require_same_type(x, node.output)
    gain = source.scale * (np.float32(1) / result.scale)
    bias = np.float32(-source.zero) * gain

    def rescaled(e: Element) -> Element:
        steps = e.astype("float32") * gain + bias
        return result.store(round_to_int(steps.clamp(-1e9, 1e9)))

    return builder.map(rescaled, x)


@builtin("PACK", inputs=(1, None))
@each_part
def pack(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.stack(node.inputs, checked_axis(node.option("axis"), node.input(0).rank + 1))


@builtin("REVERSE_V2", inputs=2)
@each_part
def reverse(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    slices = [slice(None)] * x.rank
    for axis in integers(node.input(1)):
        slices[checked_axis(axis, x.rank)] = slice(None, None, -1)
    return builder.slice(x, *slices)


@builtin("TILE", inputs=2)
@each_part
def tile(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    copies = shape_in(builder, node.input(1), x.size)
    require(len(copies) == x.rank, f"it needs {x.rank} multiples, but has {len(copies)}")
    # Before each axis comes one that counts its copies, and does not move.
    shape: list[Size] = []
    strides: list[Size] = []
    for count, size, stride in zip(copies, x.shape, dense_strides(x.shape), strict=True):
        shape += [count, size]
        strides += [0, stride]
    tiled = builder.view(x, tuple(shape), Access(tuple(strides)))
    merged = [count * size for count, size in zip(copies, x.shape, strict=True)]
    return builder.reshape(tiled, merged)


@builtin("MATRIX_DIAG", inputs=1)
@each_part
def matrix_diag(builder: Builder, node: Node) -> Value:
    diagonal = node.input(0)
    require(diagonal.rank > 0, f"{diagonal.name!r} must have at least one axis")
    zeros = filled(builder, (*diagonal.shape, diagonal.shape[-1]), 0, diagonal.dtype)
    return _with_diagonal(builder, zeros, diagonal)


@builtin("MATRIX_SET_DIAG", inputs=2)
@each_part
def matrix_set_diag(builder: Builder, node: Node) -> Value:
    matrix, diagonal = node.inputs
    require_same_type(matrix, diagonal)
    fits = matrix.rank >= 2 and diagonal.rank > 0
    require(fits, f"a diagonal of shape {list(diagonal.shape)} does not suit {list(matrix.shape)}")
    return _with_diagonal(builder, matrix, diagonal)


def _with_diagonal(builder: Builder, matrix: Value, diagonal: Value) -> Value:
    height, width = matrix.shape[-2:]
    batch_margins = [0] * (diagonal.rank - 1)
    message = f"a diagonal of shape {list(diagonal.shape)} does not suit {list(matrix.shape)}"
    expect_at_most(builder, diagonal.shape[-1], height, message)
    missing = height - diagonal.shape[-1]
    padded = builder.pad(diagonal, [*batch_margins, 0], [*batch_margins, missing])
    by_row = builder.reshape(padded, (*diagonal.shape[:-1], height, 1))
    rows, columns = along(builder, count_up(builder, height), 0, 2), count_up(builder, width)
    return builder.map(lambda i, j, d, e: where(i.equals(j), d, e), rows, columns, by_row, matrix)
