"""Operators that move blocks of an image into its depth or its batch, and back."""

import math
from collections.abc import Sequence

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import greatest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import move_from_front, move_to_front
from tvm_tflite_ext.convert.ops.movement.padding import Margins, read_margins, stored_zero
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import divided, expect_at_most


@builtin("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", inputs=1)
@each_part
def move_blocks(builder: Builder, node: Node) -> Value:
    x, block = node.input(0), node.option("block_size")
    require_rank(x, 4)
    require(block > 0, f"its block size must be positive, but is {block}")
    batch, height, width, depth = x.shape
    message = f"blocks of {block} do not divide shape {list(x.shape)}"
    split: Shape
    if node.name == "SPACE_TO_DEPTH":
        rows, columns = (divided(builder, size, block, message) for size in (height, width))
        split = (batch, rows, block, columns, block, depth)
        shape = (batch, rows, columns, depth * block**2)
    else:
        channels = divided(builder, depth, block**2, message)
        split = (batch, height, width, block, block, channels)
        shape = (batch, height * block, width * block, channels)
    return builder.reshape(builder.transpose(builder.reshape(x, split), (0, 1, 3, 2, 4, 5)), shape)


def _block_and_margins(builder: Builder, node: Node) -> tuple[list[int], Margins]:
    """Read the block's size and the margins for each axis between the batch and the depth."""
    x, block = node.input(0), integers(node.input(1))
    require_rank(x, 3, 4)
    fits = len(block) == x.rank - 2 and min(block) > 0
    require(fits, f"block {block} does not suit shape {list(x.shape)}")
    return block, read_margins(builder, node.input(2), len(block))


def _block_axes(block: Sequence[int]) -> range:
    """Where the positions within a block are in [batch, rows, block, columns, block, depth]."""
    return range(2, 2 * len(block) + 1, 2)


@builtin("SPACE_TO_BATCH_ND", inputs=3)
@each_part
def space_to_batch(builder: Builder, node: Node) -> Value:
    block, (before, after) = _block_and_margins(builder, node)
    padded = builder.pad(node.input(0), (0, *before, 0), (0, *after, 0), stored_zero(node))
    batch, *space, depth = padded.shape
    message = f"block {block} does not divide the padded shape {list(padded.shape)}"
    counts = [divided(builder, *pair, message) for pair in zip(space, block, strict=True)]
    split = [size for pair in zip(counts, block, strict=True) for size in pair]
    blocks = builder.reshape(padded, (batch, *split, depth))
    moved = move_to_front(builder, blocks, _block_axes(block))
    return builder.reshape(moved, (batch * math.prod(block), *counts, depth))


@builtin("BATCH_TO_SPACE_ND", inputs=3)
@each_part
def batch_to_space(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    block, crops = _block_and_margins(builder, node)
    entries, *counts, depth = x.shape
    message = f"block {block} does not divide the batch of {list(x.shape)}"
    batch = divided(builder, entries, math.prod(block), message)
    blocks = builder.reshape(x, (*block, batch, *counts, depth))
    moved = move_from_front(builder, blocks, _block_axes(block))
    space = [count * side for count, side in zip(counts, block, strict=True)]
    whole = builder.reshape(moved, (batch, *space, depth))
    kept = []
    for size, before, after in zip(space, *crops, strict=True):
        expect_at_most(builder, before + after, size, "its crops exceed the tensor")
        kept.append(Span(before, greatest(size - before - after, 0)))
    return builder.cut(whole, Span(0, batch), *kept)
