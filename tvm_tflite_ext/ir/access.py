"""Where an elementwise operation finds its operand: an offset plus one term per axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias, overload

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.sizes import Size, product

# An axis advances by a fixed stride, or through a table that has one offset per position.
Stride: TypeAlias = Size | tuple[int, ...]


class Access(NamedTuple):
    strides: tuple[Stride, ...]
    offset: Size = 0

    def is_dense(self, shape: Shape) -> bool:
        """Whether it reads consecutive elements."""
        axes = zip(shape, self.strides, dense_strides(shape), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def is_identity(self, shape: Shape, operand_size: Size) -> bool:
        return self.offset == 0 and math.prod(shape) == operand_size and self.is_dense(shape)

    @property
    def has_plain_rows(self) -> bool:
        """Whether the last axis is one vector load, or one broadcast."""
        return self.strides[-1] in (0, 1)

    def reach(self, shape: Shape) -> range:
        """From the lowest element that it reads to the highest. `shape` is not empty."""
        lowest = highest = self.offset
        for stride, size in zip(self.strides, shape, strict=True):
            terms = stride if isinstance(stride, tuple) else (0, stride * (size - 1))
            lowest += min(terms)
            highest += max(terms)
        return range(lowest, highest + 1)

    def read(self, array: Array, shape: Shape) -> Array:
        """The operand's elements, with size one along the axes that it is broadcast on."""
        if self.is_identity(shape, array.size):
            return array.reshape(shape)
        terms = [
            axis_offsets(stride, 1 if stride == 0 else size)
            for stride, size in zip(self.strides, shape, strict=True)
        ]
        positions = sum(np.ix_(*terms), np.array(self.offset))
        return np.asarray(array.reshape(-1)[positions])


class Traversal(NamedTuple):
    """The positions of a shape in order, and what each operand reads there."""

    shape: Shape
    accesses: list[Access]


@overload
def dense_strides(shape: Sequence[int]) -> FixedShape: ...
@overload
def dense_strides(shape: Sequence[Size]) -> Shape: ...
def dense_strides(shape: Sequence[Size]) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def axis_offsets(stride: Stride, extent: int) -> Array:
    if isinstance(stride, tuple):
        return np.array(stride, np.int64)
    return np.arange(extent, dtype=np.int64) * stride


def broadcast_access(operand: Shape, shape: Shape) -> Access:
    axes = zip(dense_strides(operand), operand, strict=True)
    own = [0 if size == 1 else stride for stride, size in axes]
    added = [0 for _ in range(len(shape) - len(operand))]
    return Access((*added, *own))


def table_access(offsets: Sequence[Array], offset: int = 0) -> Access:
    """An access from each axis's offsets, with strides wherever they are evenly spaced."""
    strides: list[Stride] = []
    for table in offsets:
        first = int(table[0]) if table.size else 0
        steps = np.diff(table)
        if not steps.size:
            strides.append(0)
        elif (steps == steps[0]).all():
            strides.append(int(steps[0]))
        else:
            strides.append(tuple((table - first).tolist()))
        offset += first
    return Access(tuple(strides), offset)


def _traversal(
    sizes: Sequence[int], axes: Sequence[Sequence[Stride]], like: Sequence[Access]
) -> Traversal:
    """Each of `axes` has a stride for every access. The offsets are those of `like`."""
    accesses = [
        Access(tuple(strides[position] for strides in axes), access.offset)
        for position, access in enumerate(like)
    ]
    return Traversal(tuple(sizes), accesses)


def coalesce(shape: Shape, accesses: Sequence[Access]) -> Traversal:
    """The same traversal with as few axes as possible."""
    sizes: list[int] = []
    axes: list[list[Stride]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        strides = [access.strides[axis] for access in accesses]
        if axes and _continues(axes[-1], strides, size):
            sizes[-1] *= size
            axes[-1] = strides
        else:
            sizes.append(size)
            axes.append(strides)
    return _traversal(sizes, axes, accesses)


def _continues(outer: Sequence[Stride], inner: Sequence[Stride], inner_size: int) -> bool:
    """Whether, for every access, a step along the outer axis goes on where the inner one ends."""
    pairs = zip(outer, inner, strict=True)
    return all(isinstance(step, int) and leap == step * inner_size for leap, step in pairs)


def split_like(shape: Shape, accesses: Sequence[Access], other: Shape) -> Traversal | None:
    """The same traversal with an axis boundary wherever `other` has one, if that is possible."""
    shape, accesses = coalesce(shape, accesses)
    # A boundary is the number of positions that one step of an axis passes over.
    own_boundaries = dense_strides(shape)
    boundaries = sorted({math.prod(shape), *own_boundaries, *dense_strides(other), 1}, reverse=True)
    sizes: list[int] = []
    axes: list[list[Stride]] = []
    for outer, inner in pairwise(boundaries):
        if outer % inner:
            return None
        axis = next(axis for axis, boundary in enumerate(own_boundaries) if boundary <= inner)
        size = outer // inner
        strides: list[Stride] = []
        for access in accesses:
            stride = access.strides[axis]
            if not isinstance(stride, tuple):
                strides.append(stride * (inner // own_boundaries[axis]))
            elif size == shape[axis]:
                strides.append(stride)
            else:
                return None
        sizes.append(size)
        axes.append(strides)
    return _traversal(sizes, axes, accesses)


def regroup(shape: Shape, access: Access, wanted: Shape) -> Access | None:
    """The same reads with one stride for each axis of `wanted`, a shape of the same size."""
    split = split_like(shape, [access], wanted)
    if split is None:
        return None
    strides: list[Stride] = []
    stop = 0
    for size in wanted:
        start = stop
        while math.prod(split.shape[start:stop]) < size:
            stop += 1
        parts = Access(split.accesses[0].strides[start:stop])
        sizes, (merged,) = coalesce(split.shape[start:stop], [parts])
        if len(sizes) > 1:
            return None
        strides.append(merged.strides[0] if sizes else 0)
    return Access(tuple(strides), access.offset)


def compose(shape: Shape, outer: Access, inner_shape: Shape, inner: Access) -> Access | None:
    """One access for reading, through `outer`, the result of a traversal that reads `inner`.

    It exists when no step along an outer axis carries from one inner axis into the next.
    """
    inner_shape, (inner,) = coalesce(inner_shape, [inner])
    if not inner_shape:
        inner_shape, inner = (1,), Access((0,), inner.offset)
    # In the inner traversal's coordinates: where the outer one starts, and each of its axes leads.
    origin = np.unravel_index(outer.offset, inner_shape)
    paths = [
        np.unravel_index(outer.offset + axis_offsets(stride, size), inner_shape)
        for stride, size in zip(outer.strides, shape, strict=True)
    ]
    tables = [np.zeros(size, np.int64) for size in shape]
    offset = inner.offset
    for axis, (stride, extent) in enumerate(zip(inner.strides, inner_shape, strict=True)):
        start = origin[axis]
        moves = [path[axis] - start for path in paths]
        lowest = start + sum(int(move.min()) for move in moves)
        highest = start + sum(int(move.max()) for move in moves)
        if lowest < 0 or highest >= extent:
            return None
        # Offsets in a table do not add up, so only one outer axis may move through it.
        if isinstance(stride, tuple) and sum(move.any() for move in moves) > 1:
            return None
        offsets = axis_offsets(stride, extent)
        offset += int(offsets[start])
        for table, path in zip(tables, paths, strict=True):
            table += offsets[path[axis]] - offsets[start]
    return table_access(tables, offset)
