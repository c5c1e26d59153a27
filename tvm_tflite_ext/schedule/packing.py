"""Weights as panels. They are packed only when the plan stores them, one layer at a time."""

from collections.abc import Callable, Hashable

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.packing import Packed, Packing
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import unrolled

# From this many weights on, a tensor is never stored wider than it has to be.
LARGE = 1 << 17
# Packing copies its input a few times, so it takes about this many weights at once.
_PACKED_AT_ONCE = 1 << 20


def bits_for(weights: Array) -> int:
    """The fewest of 2, 4 and 8 that hold these bytes."""
    reach = max(int(weights.max()) + 1, -int(weights.min()))
    return next((bits for bits in (2, 4) if reach <= 1 << (bits - 1)), BYTE_BITS)


def is_exact_in(weights: Array, dtype: str) -> bool:
    with np.errstate(over="ignore"):
        return weights.dtype == dtype or np.array_equal(weights.astype(dtype), weights)


def packed_later(
    panels: Panels, matrix: Hashable, shape: tuple[int, int, int, int], weights: Callable[[], Array]
) -> Buffer:
    """`weights` gives a matrix whose `shape` is [group, filter, run, element].

    `matrix` is equal for the same numbers, so that a library for several CPUs can repack them.
    """
    groups, filters, runs, length = shape
    dot, storage = panels.dot, panels.storage
    packing = Packing(
        groups=groups,
        channels=filters,
        runs=runs,
        length=length,
        lanes=dot.lanes,
        depth=dot.depth,
        parts=dot.weight_parts,
        columns=panels.columns,
        dtype=storage.dtype,
        per_item=storage.per_item,
        offset=storage.offset,
        excess=panels.excess,
    )
    size = groups * dot.vectors_for(filters) * panels.units * panels.vector_items
    packed = Packed((matrix, shape), packing, lambda: pack(panels, weights().reshape(shape)))
    return Buffer((size,), storage.dtype, packed=packed)


def pack(panels: Panels, weights: Array) -> Array:
    """[group, filter, run, element] weights, as the panels of one group after another."""
    groups, filters, runs, length = weights.shape
    width = panels.columns * panels.dot.lanes
    whole = filters - filters % width
    at_once = max(_PACKED_AT_ONCE // (groups * width * runs * length), 1) * width
    pieces = [(first, count, width) for first, count in unrolled(whole, at_once)]
    if whole < filters:
        pieces.append((whole, filters - whole, filters - whole))
    stacks = (
        weights[:, first : first + count].reshape(groups, -1, each, runs, length)
        for first, count, each in pieces
    )
    return np.concatenate([_pack_stack(panels, stack) for stack in stacks], axis=1).reshape(-1)


def _pack_stack(panels: Panels, stack: Array) -> Array:
    """Of [group, panel, filter, run, element] weights. Each run is filled up to whole units."""
    dot, (groups, _, filters, runs, length) = panels.dot, stack.shape
    if panels.excess:
        # Bytes wrap around to the right bits, and need not be widened for this.
        stack = stack - np.array(panels.excess).astype(stack.dtype)
    window = Layout(run=runs, element=dot.units_for(length) * dot.depth)
    layout = panels.layout(dot.vectors_for(filters))
    by_term = window.pack(stack, "run", "element")
    in_order = layout.pack(by_term, ("column", "lane"), ("unit", "part", "element"))
    return panels.storage.encode(in_order.reshape(-1), dot.part_size).reshape(groups, -1)
