"""Reading through two accesses with one.

The outer access reads the result of an inner traversal. Each position that it reads has a
coordinate along every inner axis. If the outer axes change those coordinates independently, none
carrying from one inner axis into the next, then the inner strides apply to each on its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.sizes import (
    Size,
    are_fixed,
    exact_quotient,
    fixed,
    highest,
    is_at_most,
    long_division,
    lowest,
)
from tvm_tflite_ext.ir.access import (
    Access,
    Stride,
    axis_offsets,
    coalesce,
    dense_strides,
    table_access,
)

# What an outer axis adds to a number: the same with each step, or an amount for each position.
_Move: TypeAlias = Size | Array


def compose(shape: Shape, outer: Access, inner_shape: Shape, inner: Access) -> Access | None:
    """One access for reading, through `outer`, the result of a traversal that reads `inner`.

    None if there is none, or if that depends on a size that varies.
    """
    inner_shape, (inner,) = coalesce(inner_shape, [inner])
    if not inner_shape:
        inner_shape, inner = (1,), Access((0,), inner.offset)
    origin = _coordinates(outer.offset, inner_shape)
    paths = [
        _path(outer.offset, stride, size, inner_shape)
        for stride, size in zip(outer.strides, shape, strict=True)
    ]

    offset = inner.offset
    # For each outer axis, what it adds to the offset through each inner one.
    terms: list[list[_Move]] = [[] for _ in shape]
    for axis, (stride, extent) in enumerate(zip(inner.strides, inner_shape, strict=True)):
        start, moves = origin[axis], [path[axis] for path in paths]
        # The first axis has nothing to carry into.
        can_leave = axis > 0 or isinstance(stride, tuple)
        if can_leave and not _stays_within(extent, start, moves, shape):
            return None
        read = _offsets(stride, start, moves, shape)
        if read is None:
            return None
        first, changes = read
        offset += first
        for own, change in zip(terms, changes, strict=True):
            own.append(change)
    return _summed(terms, shape, offset)


def split_at_carries(shape: Shape, outer: Access, inner_shape: Shape) -> Shape:
    """`shape`, with each axis cut where `outer` passes evenly from one inner axis into the next."""
    sizes: list[Size] = []
    for size, stride in zip(shape, outer.strides, strict=True):
        parts: list[Size] = []
        for boundary in reversed(dense_strides(inner_shape)):
            steps = None if isinstance(stride, tuple) else exact_quotient(boundary, stride)
            if steps is None or lowest(steps) < 0:
                continue
            if (rest := exact_quotient(size, steps)) is not None:
                parts.append(steps)
                size, stride = rest, boundary
        sizes += [size, *reversed(parts)]
    return tuple(size for size in sizes if size != 1)


def _coordinates(position: Size, shape: Shape) -> list[Size]:
    """They always lead to the position. Where sizes vary, they may lie outside their axes."""
    coordinates = []
    for extent in reversed(shape[1:]):
        position, rest = long_division(position, extent)
        if lowest(rest) < 0 and highest(rest) <= 0:
            position, rest = position - 1, rest + extent
        coordinates.append(rest)
    return [position, *reversed(coordinates)]


def _path(offset: Size, stride: Stride, size: Size, shape: Shape) -> list[_Move]:
    """How one outer axis moves along each axis of `shape`. It may leave them where sizes vary."""
    if size == 1:
        return [0 for _ in shape]
    origin = _coordinates(offset, shape)
    if not isinstance(stride, tuple):
        second = _coordinates(offset + stride, shape)
        moves: list[_Move] = [after - start for start, after in zip(origin, second, strict=True)]
        axes = zip(shape[1:], origin[1:], moves[1:], strict=True)
        is_even = all(_stays_within(extent, start, [move], (size,)) for extent, start, move in axes)
        if is_even or not are_fixed([size, stride]):
            return moves
    return _winding_path(origin, axis_offsets(stride, fixed(size)), shape)


def _winding_path(origin: Sequence[Size], offsets: Array, shape: Shape) -> list[_Move]:
    """The move along each axis of `shape`, position by position."""
    carried = offsets
    moves: list[Array] = []
    for axis in reversed(range(len(shape))):
        if axis > 0 and are_fixed([shape[axis], origin[axis]]):
            start = fixed(origin[axis])
            carried, coordinates = np.divmod(carried + start, fixed(shape[axis]))
            moves.append(coordinates - start)
        else:
            moves.append(carried)
            carried = np.zeros_like(carried)
    return [move if move.any() else 0 for move in reversed(moves)]


def _stays_within(extent: Size, start: Size, moves: Sequence[_Move], shape: Shape) -> bool:
    """Whether a coordinate does in every run, if each axis of `shape` moves it so."""
    low = high = start
    for move, size in zip(moves, shape, strict=True):
        if isinstance(move, np.ndarray):
            low += int(move.min())
            high += int(move.max())
        elif lowest(move) >= 0:
            high += move * (size - 1)
        elif highest(move) <= 0:
            low += move * (size - 1)
        else:
            return False
    return lowest(low) >= 0 and is_at_most(high + 1, extent)


def _offsets(
    stride: Stride, start: Size, moves: Sequence[_Move], shape: Shape
) -> tuple[Size, list[_Move]] | None:
    """A coordinate's start and moves, as those of the offset that it leads to."""
    if not isinstance(stride, tuple):
        if any(isinstance(move, np.ndarray) for move in moves) and not are_fixed([stride]):
            return None
        return start * stride, [move * stride for move in moves]
    moving = [axis for axis, move in enumerate(moves) if isinstance(move, np.ndarray) or move]
    # Offsets in a table do not add up, so only one outer axis may move through it.
    if len(moving) > 1 or not are_fixed([start]):
        return None
    first = stride[fixed(start)]
    changes = list(moves)
    for axis in moving:
        coordinates = _listed(moves[axis], shape[axis])
        if coordinates is None:
            return None
        changes[axis] = np.array(stride, np.int64)[fixed(start) + coordinates] - first
    return first, changes


def _listed(move: _Move, size: Size) -> Array | None:
    if isinstance(move, np.ndarray):
        return move
    return axis_offsets(move, fixed(size)) if are_fixed([move, size]) else None


def _summed(terms: Sequence[Sequence[_Move]], shape: Shape, offset: Size) -> Access | None:
    strides: list[Stride] = []
    for own, size in zip(terms, shape, strict=True):
        step = sum(term for term in own if not isinstance(term, np.ndarray))
        tables = [term for term in own if isinstance(term, np.ndarray)]
        if not tables:
            strides.append(step)
            continue
        even = _listed(step, size)
        if even is None:
            return None
        listed = table_access([sum(tables, even)])
        strides += listed.strides
        offset += listed.offset
    return Access(tuple(strides), offset)
