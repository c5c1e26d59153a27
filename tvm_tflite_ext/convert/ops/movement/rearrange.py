"""Operators that rearrange whole tensors."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integers,
    require,
    require_rank,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.composite import round_to_int
from tvm_tflite_ext.ir.formula import where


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
    return builder.concatenate(parts, checked_axis(node.option("axis"), parts[0].rank))


def _requantized(builder: Builder, node: Node, x: Value) -> Value:
    if not (scales.is_quantized(x) and scales.is_quantized(node.output)):
        return x
    source, result = scales.affine(x), scales.affine(node.output)
    if source == result:
        return x
    require_same_type(x, node.output)
    gain = source.scale * (np.float32(1) / result.scale)
    bias = np.float32(-source.zero) * gain
    return builder.map(
        lambda e: result.store(round_to_int((e.astype("float32") * gain + bias).clamp(-1e9, 1e9))),
        x,
    )


@builtin("PACK", inputs=(1, None))
@each_part
def pack(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    return builder.stack(node.inputs, checked_axis(node.option("axis"), node.input(0).rank + 1))


def _pairs(value: Value, count: int) -> tuple[list[int], list[int]]:
    numbers = integers(value)
    require(
        len(numbers) == 2 * count,
        f"{value.name!r} must have shape [{count}, 2], but has {list(value.shape)}",
    )
    return numbers[0::2], numbers[1::2]


def _stored_zero(node: Node) -> int:
    return scales.affine(node.output).zero if scales.is_quantized(node.output) else 0


@builtin(
    "PAD", "PADV2", inputs=(2, 3), types=(*dtypes.FLOATS, *dtypes.INTEGERS, "bool", "complex64")
)
@each_part
def pad(builder: Builder, node: Node) -> Value:
    x, fill = node.input(0), node.optional(2)
    before, after = _pairs(node.input(1), x.rank)
    if fill is None:
        return builder.pad(x, before, after, _stored_zero(node))
    require_same_type(x, fill)
    fill = builder.reshape(fill, ())
    if fill.data is not None:
        return builder.pad(x, before, after, fill.data.item())
    inside = builder.pad(builder.broadcast_to(builder.constant(True), x.shape), before, after)
    return builder.map(where, inside, builder.pad(x, before, after), fill)


@builtin("MIRROR_PAD", inputs=2)
@each_part
def mirror_pad(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    skip = int(
        node.option("mode") == 0
    )  # REFLECT leaves out the border element, SYMMETRIC repeats it.
    for axis, (before, after) in enumerate(zip(*_pairs(node.input(1), x.rank), strict=True)):
        size, whole = x.shape[axis], [slice(None)] * axis
        fits = min(before, after) >= 0 and max(before, after) <= max(size - skip, 0)
        require(fits, f"paddings {before} and {after} do not fit axis {axis}, of size {size}")
        if before or after:
            ranges = [
                range(before + skip - 1, skip - 1, -1),
                range(size - 1 - skip, size - 1 - skip - after, -1),
            ]
            edges = [
                builder.slice(
                    x,
                    *whole,
                    slice(r.start, r.stop if r.stop >= 0 else None, -1) if r else slice(0),
                )
                for r in ranges
            ]
            x = builder.concatenate([edges[0], x, edges[1]], axis)
    return x


@builtin("REVERSE_V2", inputs=2)
@each_part
def reverse(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axes = {checked_axis(axis, x.rank) for axis in integers(node.input(1))}
    return builder.slice(
        x, *(slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank))
    )


@builtin("TILE", inputs=2)
@each_part
def tile(builder: Builder, node: Node) -> Value:
    x, copies = node.input(0), integers(node.input(1))
    require(len(copies) == x.rank, f"it needs {x.rank} multiples, but has {len(copies)}")
    shape = tuple(size for pair in zip(copies, x.shape, strict=True) for size in pair)
    tiled = builder.view(
        x, shape, Access(tuple(step for stride in dense_strides(x.shape) for step in (0, stride)))
    )
    return builder.reshape(
        tiled, [count * size for count, size in zip(copies, x.shape, strict=True)]
    )


@builtin("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", inputs=1)
def move_blocks(builder: Builder, node: Node) -> Value:
    x, block = node.input(0), node.option("block_size")
    require_rank(x, 4)
    require(block > 0, f"its block size must be positive, but is {block}")
    batch, height, width, depth = x.shape
    if node.name == "SPACE_TO_DEPTH":
        split = (batch, height // block, block, width // block, block, depth)
        shape = (batch, height // block, width // block, depth * block**2)
    else:
        split = (batch, height, width, block, block, depth // block**2)
        shape = (batch, height * block, width * block, depth // block**2)
    return builder.reshape(builder.transpose(builder.reshape(x, split), (0, 1, 3, 2, 4, 5)), shape)


def _block_operands(builder: Builder, node: Node) -> tuple[Value, list[int], list[int], list[int]]:
    """The input as rank 4, then the block and the margins before and after, for height and width."""
    x, block = node.input(0), integers(node.input(1))
    require_rank(x, 3, 4)
    require(
        len(block) == x.rank - 2 and min(block) > 0,
        f"block {block} does not suit shape {list(x.shape)}",
    )
    before, after = _pairs(node.input(2), len(block))
    require(min(before + after) >= 0, "its margins must not be negative")
    if x.rank == 4:
        return x, block, before, after
    return builder.reshape(x, (*x.shape[:2], 1, x.shape[2])), [*block, 1], [*before, 0], [*after, 0]


def _with_input_rank(builder: Builder, node: Node, y: Value) -> Value:
    return y if node.input(0).rank == 4 else builder.reshape(y, (*y.shape[:2], y.shape[3]))


@builtin("SPACE_TO_BATCH_ND", inputs=3)
def space_to_batch(builder: Builder, node: Node) -> Value:
    x, (rows, columns), before, after = _block_operands(builder, node)
    x = builder.pad(x, (0, *before, 0), (0, *after, 0), _stored_zero(node))
    batch, height, width, depth = x.shape
    blocks = builder.reshape(x, (batch, height // rows, rows, width // columns, columns, depth))
    shape = (batch * rows * columns, height // rows, width // columns, depth)
    return _with_input_rank(
        builder, node, builder.reshape(builder.transpose(blocks, (2, 4, 0, 1, 3, 5)), shape)
    )


@builtin("BATCH_TO_SPACE_ND", inputs=3)
def batch_to_space(builder: Builder, node: Node) -> Value:
    x, block, before, after = _block_operands(builder, node)
    batch, (_, height, width, depth) = x.shape[0] // math.prod(block), x.shape
    blocks = builder.transpose(
        builder.reshape(x, (*block, batch, height, width, depth)), (2, 3, 0, 4, 1, 5)
    )
    whole = builder.reshape(blocks, (batch, height * block[0], width * block[1], depth))
    require(
        all(before[i] + after[i] <= whole.shape[1 + i] for i in (0, 1)),
        "its crops exceed the tensor",
    )
    cropped = builder.slice(
        whole, slice(None), *(slice(before[i], whole.shape[1 + i] - after[i]) for i in (0, 1))
    )
    return _with_input_rank(builder, node, cropped)


@builtin("MATRIX_DIAG", "MATRIX_SET_DIAG", inputs=(1, 2))
def set_diagonal(builder: Builder, node: Node) -> Value:
    diagonal = node.input(0 if node.name == "MATRIX_DIAG" else 1)
    require(diagonal.rank > 0, f"{diagonal.name!r} must have at least one axis")
    if node.name == "MATRIX_DIAG":
        matrix = builder.broadcast_to(
            builder.constant(0, diagonal.dtype), (*diagonal.shape, diagonal.shape[-1])
        )
    else:
        matrix = node.input(0)
    rows, columns = matrix.shape[-2:]
    padded = builder.pad(
        diagonal, [0] * diagonal.rank, [*[0] * (diagonal.rank - 1), rows - diagonal.shape[-1]]
    )
    indices = builder.constant(positions(rows)[:, None]), builder.constant(positions(columns))
    return builder.map(
        lambda i, j, d, e: where(i.equals(j), d, e),
        *indices,
        builder.reshape(padded, (*padded.shape, 1)),
        matrix,
    )
