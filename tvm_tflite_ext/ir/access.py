"""Where an elementwise operation finds its operand: an offset plus one term per axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape

# An axis advances by a fixed stride, or through a table that has one offset per position.
Stride: TypeAlias = int | tuple[int, ...]


class Access(NamedTuple):
    strides: tuple[Stride, ...]
    offset: int = 0

    def is_dense(self, shape: Shape) -> bool:
        """Whether it reads consecutive elements."""
        return all(
            n == 1 or a == b
            for n, a, b in zip(shape, self.strides, dense_strides(shape), strict=True)
        )

    def is_identity(self, shape: Shape, operand_size: int) -> bool:
        return self.offset == 0 and math.prod(shape) == operand_size and self.is_dense(shape)

    def read(self, array: Array, shape: Shape) -> Array:
        """The operand's elements, with size one along the axes that it is broadcast on."""
        if self.is_identity(shape, array.size):
            return array.reshape(shape)
        terms = [
            axis_offsets(stride, n if stride != 0 else 1)
            for stride, n in zip(self.strides, shape, strict=True)
        ]
        return np.asarray(array.reshape(-1)[sum(np.ix_(*terms), np.array(self.offset))])


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def axis_offsets(stride: Stride, extent: int) -> Array:
    return (
        np.array(stride, np.int64)
        if isinstance(stride, tuple)
        else np.arange(extent, dtype=np.int64) * stride
    )


def broadcast_access(operand: Shape, shape: Shape) -> Access:
    strides = [
        stride * (size != 1) for stride, size in zip(dense_strides(operand), operand, strict=True)
    ]
    return Access((0,) * (len(shape) - len(operand)) + tuple(strides))


def table_access(offsets: Sequence[Array], offset: int = 0) -> Access:
    """An access from each axis's offsets, with strides wherever they are evenly spaced."""
    strides: list[Stride] = []
    for table in offsets:
        steps = np.diff(table)
        first = int(table[0]) if table.size else 0
        even = not steps.size or (steps == steps[0]).all()
        strides.append(int(steps[:1].sum()) if even else tuple((table - first).tolist()))
        offset += first
    return Access(tuple(strides), offset)


def coalesce(shape: Shape, accesses: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """The same traversal with as few axes as possible."""
    sizes: list[int] = []
    columns: list[list[Stride]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [access.strides[axis] for access in accesses]
        if sizes and all(
            isinstance(b, int) and a == b * size for a, b in zip(columns[-1], column, strict=True)
        ):
            sizes[-1], columns[-1] = sizes[-1] * size, column
        else:
            sizes.append(size)
            columns.append(column)
    merged = [
        Access(tuple(column[i] for column in columns), access.offset)
        for i, access in enumerate(accesses)
    ]
    return tuple(sizes), merged


def split_like(
    shape: Shape, accesses: Sequence[Access], other: Shape
) -> tuple[Shape, list[Access]] | None:
    """The same traversal with an axis boundary wherever `other` has one, if that is possible."""
    shape, accesses = coalesce(shape, accesses)
    boundaries = sorted(
        {*dense_strides(shape), *dense_strides(other), math.prod(shape), 1}, reverse=True
    )
    if any(a % b for a, b in pairwise(boundaries)):
        return None
    inner_sizes = dense_strides(shape)
    sizes: list[int] = []
    rows: list[list[Stride]] = [[] for _ in accesses]
    for outer, inner in pairwise(boundaries):
        axis = next(i for i, size in enumerate(inner_sizes) if size <= inner)
        sizes.append(outer // inner)
        for row, access in zip(rows, accesses, strict=True):
            stride = access.strides[axis]
            if isinstance(stride, tuple) and sizes[-1] != shape[axis]:
                return None
            row.append(
                stride if isinstance(stride, tuple) else stride * (inner // inner_sizes[axis])
            )
    return tuple(sizes), [
        Access(tuple(row), access.offset) for row, access in zip(rows, accesses, strict=True)
    ]


def compose(shape: Shape, outer: Access, inner_shape: Shape, inner: Access) -> Access | None:
    """One access for reading, through `outer`, the result of a traversal that reads through `inner`.

    It exists when no step along an outer axis carries from one inner axis into the next.
    """
    inner_shape, (inner,) = coalesce(inner_shape, [inner])
    inner_shape, inner = (inner_shape, inner) if inner_shape else ((1,), Access((0,), inner.offset))
    origin = np.unravel_index(outer.offset, inner_shape)
    positions = [
        np.unravel_index(outer.offset + axis_offsets(stride, size), inner_shape)
        for stride, size in zip(outer.strides, shape, strict=True)
    ]
    tables, offset = [np.zeros(size, np.int64) for size in shape], inner.offset
    for axis, (stride, extent) in enumerate(zip(inner.strides, inner_shape, strict=True)):
        moves = [position[axis] - origin[axis] for position in positions]
        low, high = (
            origin[axis] + sum(int(pick(move)) for move in moves) for pick in (np.min, np.max)
        )
        if (
            low < 0
            or high >= extent
            or (isinstance(stride, tuple) and sum(move.any() for move in moves) > 1)
        ):
            return None
        offsets = axis_offsets(stride, extent)
        offset += int(offsets[origin[axis]])
        for table, position in zip(tables, positions, strict=True):
            table += offsets[position[axis]] - offsets[origin[axis]]
    return table_access(tables, offset)


def regroup(shape: Shape, access: Access, wanted: Shape) -> Access | None:
    """The same reads with one stride for each axis of `wanted`, a shape of the same size, if that is possible."""
    split = split_like(shape, [access], wanted)
    if split is None:
        return None
    runs = list(zip(split[0], split[1][0].strides, strict=True))
    strides: list[Stride] = []
    for size in wanted:
        count = next(
            n for n in range(len(runs) + 1) if math.prod(run[0] for run in runs[:n]) == size
        )
        sizes, (merged,) = coalesce(
            tuple(run[0] for run in runs[:count]), [Access(tuple(run[1] for run in runs[:count]))]
        )
        if len(sizes) > 1:
            return None
        strides.append(merged.strides[0] if sizes else 0)
        runs = runs[count:]
    return Access(tuple(strides), access.offset)
