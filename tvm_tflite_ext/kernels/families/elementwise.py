"""The kernel of a map: elementwise arithmetic, and every slice, transpose and broadcast.

The map's axes are merged as far as its operands allow. The last two are then rows and columns, and
a task is a band of rows, or a stretch of a long one. Where rows are short and of a fixed width,
vectors run on from one into the next. A transpose goes down its band before it goes across.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.primitives import IndexedMap, Jump, Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import (
    Writer,
    bundle_size,
    cut_span,
    natural_lanes,
    spans_along,
)
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import Bands

# Short formulas are unrolled, up to this many times and this many instructions.
_MOST_UNROLLED = 4
_UNROLLED_INSTRUCTIONS = 32
# Short rows are joined if a whole number of them fill at most this many vectors.
_MOST_BLOCK_VECTORS = 12
# A vector whose elements are not neighbours is put together piece by piece, so it stays short.
_MOST_GATHERED_LANES = 16
# In a row shorter than this many vectors, a partial one is a large share.
_FEW_VECTORS = 4
# The rows of a band in a transpose.
_TRANSPOSED_ROWS = 16


class Block(NamedTuple):
    """What the loop's body computes: several whole rows, or some columns of one."""

    rows: int
    columns: int
    lanes: int


def elementwise(
    code: Code, isa: Isa, step: Step, function: Map, jumps: Sequence[Jump] = ()
) -> None:
    function = _as_rows(function)
    writer = Writer(code, isa, function, step.operands, step.results[0], jumps)
    block = choose_block(isa, function)
    if block.rows > 1:
        _by_short_rows(code, writer, block)
    elif _transposes(isa, function):
        _by_columns(code, writer, block)
    else:
        _by_long_rows(code, writer, block)


def indexed(code: Code, isa: Isa, step: Step, primitive: IndexedMap) -> None:
    elementwise(code, isa, step, primitive.function, primitive.jumps)


def _as_rows(function: Map) -> Map:
    """The same map with as few axes as possible, but at least two."""
    shape, accesses = coalesce(function.shape, function.accesses)
    while len(shape) < 2:
        shape = (1, *shape)
        accesses = [Access((0, *access.strides), access.offset) for access in accesses]
    return Map(shape, function.formula, tuple(accesses))


def _transposes(isa: Isa, function: Map) -> bool:
    """Whether neighbouring rows read the same cache lines of an operand, a line for each column."""
    if isa.is_microcontroller:
        return False
    last_strides = (access.strides[-2:] for access in function.accesses)
    return any(down == 1 and across not in (0, 1) for down, across in last_strides)


def choose_block(isa: Isa, function: Map) -> Block:
    height, width = function.shape[-2:]
    lanes = _choose_lanes(isa, function)
    bundle = bundle_size(isa, function.formula, lanes)
    if isinstance(width, int):
        rows_in_whole_bundles = math.lcm(width, lanes * bundle) // width
        rows = min(rows_in_whole_bundles, highest(height))
        if rows > 1 and rows * width <= _MOST_BLOCK_VECTORS * lanes:
            return Block(rows, width, lanes)
    unrolled = _MOST_UNROLLED if isa.has_vectors and not _transposes(isa, function) else 1
    while unrolled * len(function.formula.instructions) > _UNROLLED_INSTRUCTIONS:
        unrolled //= 2
    return Block(1, lanes * max(bundle, unrolled), lanes)


def _choose_lanes(isa: Isa, function: Map) -> int:
    width = function.shape[-1]
    lanes = natural_lanes(isa, function.formula)
    if any(access.strides[-1] not in (0, 1) for access in function.accesses):
        lanes = min(lanes, max(isa.lanes, _MOST_GATHERED_LANES))
    while lanes > isa.lanes and width % lanes and highest(width) < _FEW_VECTORS * lanes:
        lanes //= 2
    return lanes


def _by_short_rows(code: Code, writer: Writer, block: Block) -> None:
    *outer, height, _ = shape = writer.function.shape
    width = block.columns
    bands = Bands.for_tasks(height, block.rows, width)
    with code.tasks([*outer, bands.count]) as (*position, band):
        for row, count in bands.chunks(code, band):
            elements = np.zeros((count * width, len(shape)), np.int64)
            elements[:, -2], elements[:, -1] = np.divmod(np.arange(count * width), width)
            writer.write([*position, row, 0], cut_span(elements, block.lanes), block.lanes)


def _by_long_rows(code: Code, writer: Writer, block: Block) -> None:
    *outer, height, width = shape = writer.function.shape
    bands = Bands.for_tasks(height, elements_each=width)
    stretches = Bands.for_tasks(width, block.columns)
    with code.tasks([*outer, bands.count, stretches.count]) as (*position, band, stretch):
        for row, _ in bands.chunks(code, band):
            for column, count in stretches.chunks(code, stretch):
                spans = spans_along(len(shape), count, block.lanes)
                writer.write([*position, row, column], spans, block.lanes)


def _by_columns(code: Code, writer: Writer, block: Block) -> None:
    *outer, height, width = shape = writer.function.shape
    bands = Bands(height, chunk_size=1, per_band=_TRANSPOSED_ROWS)
    stretches = Bands.for_tasks(width, block.columns, min(highest(height), _TRANSPOSED_ROWS))
    with code.tasks([*outer, bands.count, stretches.count]) as (*position, band, stretch):
        for column, count in stretches.chunks(code, stretch):
            spans = spans_along(len(shape), count, block.lanes)
            for row, _ in bands.chunks(code, band):
                writer.write([*position, row, column], spans, block.lanes)
