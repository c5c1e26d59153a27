"""Operators that move blocks of an image into its depth or its batch, and back."""

import math
from collections.abc import Sequence

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integers, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import move_from_front, move_to_front
from tvm_tflite_ext.convert.ops.movement.padding import Margins, read_margins, stored_zero
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value


@builtin("SPACE_TO_DEPTH", "DEPTH_TO_SPACE", inputs=1)
@each_part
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


def _block_and_margins(node: Node) -> tuple[list[int], Margins]:
    """For each axis between the batch and the depth."""
    x, block = node.input(0), integers(node.input(1))
    require_rank(x, 3, 4)
    fits = len(block) == x.rank - 2 and min(block) > 0
    require(fits, f"block {block} does not suit shape {list(x.shape)}")
    margins = read_margins(node.input(2), len(block))
    require(min(*margins.before, *margins.after) >= 0, "its margins must not be negative")
    return block, margins


def _block_axes(block: Sequence[int]) -> range:
    """Where the positions within a block are in [batch, rows, block, columns, block, depth]."""
    return range(2, 2 * len(block) + 1, 2)


@builtin("SPACE_TO_BATCH_ND", inputs=3)
@each_part
def space_to_batch(builder: Builder, node: Node) -> Value:
    block, (before, after) = _block_and_margins(node)
    padded = builder.pad(node.input(0), (0, *before, 0), (0, *after, 0), stored_zero(node))
    batch, *space, depth = padded.shape
    counts = [size // side for size, side in zip(space, block, strict=True)]
    split = [size for pair in zip(counts, block, strict=True) for size in pair]
    blocks = builder.reshape(padded, (batch, *split, depth))
    moved = move_to_front(builder, blocks, _block_axes(block))
    return builder.reshape(moved, (batch * math.prod(block), *counts, depth))


@builtin("BATCH_TO_SPACE_ND", inputs=3)
@each_part
def batch_to_space(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    block, crops = _block_and_margins(node)
    entries, *counts, depth = x.shape
    batch = entries // math.prod(block)
    blocks = builder.reshape(x, (*block, batch, *counts, depth))
    moved = move_from_front(builder, blocks, _block_axes(block))
    space = [count * side for count, side in zip(counts, block, strict=True)]
    whole = builder.reshape(moved, (batch, *space, depth))
    kept = [slice(before, size - after) for size, before, after in zip(space, *crops, strict=True)]
    require(all(part.start <= part.stop for part in kept), "its crops exceed the tensor")
    return builder.slice(whole, slice(None), *kept)
