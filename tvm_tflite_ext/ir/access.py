"""Where an elementwise operation finds its operand: an offset plus one term per axis.

Sizes are compared as they are written. What holds for some of their values only is not done.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, TypeAlias, overload

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.sizes import (
    Size,
    are_fixed,
    exact_quotient,
    fixed,
    greatest,
    least,
    product,
)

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
        return self.offset == 0 and product(shape) == operand_size and self.is_dense(shape)

    @property
    def has_plain_rows(self) -> bool:
        """Whether the last axis is one vector load, or one broadcast."""
        return self.strides[-1] in (0, 1)

    @property
    def is_transposed(self) -> bool:
        """Whether its columns are contiguous, and its rows are not."""
        return len(self.strides) > 1 and self.strides[-2] == 1 and not self.has_plain_rows

    def reach(self, shape: Shape) -> tuple[Size, Size]:
        """The lowest element that it reads and the highest, when `shape` is not empty."""
        low = high = self.offset
        for stride, size in zip(self.strides, shape, strict=True):
            if isinstance(stride, tuple):
                low += min(stride)
                high += max(stride)
            else:
                low += least(stride, 0) * (size - 1)
                high += greatest(stride, 0) * (size - 1)
        return low, high

    def read(self, array: Array, shape: Shape) -> Array:
        """The operand's elements, with size one along the axes that it is broadcast on.

        Only the sizes of those axes may vary.
        """
        if self.is_identity(shape, array.size):
            return array.reshape(tuple(map(fixed, shape)))
        terms = [
            axis_offsets(stride, 1 if stride == 0 else fixed(size))
            for stride, size in zip(self.strides, shape, strict=True)
        ]
        positions = sum(np.ix_(*terms), np.array(fixed(self.offset)))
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
    return np.arange(extent, dtype=np.int64) * fixed(stride)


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
    sizes: Sequence[Size], axes: Sequence[Sequence[Stride]], like: Sequence[Access]
) -> Traversal:
    """Each of `axes` has a stride for every access. The offsets are those of `like`."""
    accesses = [
        Access(tuple(strides[position] for strides in axes), access.offset)
        for position, access in enumerate(like)
    ]
    return Traversal(tuple(sizes), accesses)


def coalesce(shape: Shape, accesses: Sequence[Access]) -> Traversal:
    """The same traversal with as few axes as possible."""
    sizes: list[Size] = []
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


def _continues(outer: Sequence[Stride], inner: Sequence[Stride], inner_size: Size) -> bool:
    """Whether, for every access, a step along the outer axis goes on where the inner one ends."""
    pairs = zip(outer, inner, strict=True)
    return all(not isinstance(step, tuple) and leap == step * inner_size for leap, step in pairs)


def split_like(shape: Shape, accesses: Sequence[Access], other: Shape) -> Traversal | None:
    """The same traversal with an axis boundary wherever `other` has one, if that is possible."""
    shape, accesses = coalesce(shape, accesses)
    # Both shapes are taken apart from their last axes on.
    wanted = [size for size in other if size != 1]
    sizes: list[Size] = []
    axes: list[list[Stride]] = []
    for axis in reversed(range(len(shape))):
        parts = _parts(shape[axis], wanted)
        if parts is None:
            return None
        strides = [access.strides[axis] for access in accesses]
        if len(parts) > 1 and any(isinstance(stride, tuple) for stride in strides):
            return None
        for size in parts:
            sizes.append(size)
            axes.append(strides)
            strides = [each if isinstance(each, tuple) else each * size for each in strides]
    return None if wanted else _traversal(sizes[::-1], axes[::-1], accesses)


def _parts(size: Size, wanted: list[Size]) -> list[Size] | None:
    """Factors of `size`, which are taken off the end of `wanted`."""
    parts = []
    while size != 1:
        if not wanted:
            return None
        last = wanted.pop()
        if (rest := exact_quotient(size, last)) is not None:
            parts.append(last)
            size = rest
        elif (rest := exact_quotient(last, size)) is not None:
            wanted.append(rest)
            return [*parts, size]
        else:
            return None
    return parts


def regroup(
    shape: Shape, access: Access, wanted: Shape, tabled: Collection[int] = ()
) -> Access | None:
    """The same reads with one stride for each axis of `wanted`, a shape of the same size.

    The `tabled` axes get a table where no stride will do.
    """
    split = split_like(shape, [access], wanted)
    if split is None:
        return None
    strides: list[Stride] = []
    stop = 0
    for axis, size in enumerate(wanted):
        start = stop
        while product(split.shape[start:stop]) != size:
            stop += 1
        parts = Access(split.accesses[0].strides[start:stop])
        sizes, (merged,) = coalesce(split.shape[start:stop], [parts])
        if len(sizes) <= 1:
            strides.append(merged.strides[0] if sizes else 0)
        elif axis in tabled and (table := _as_table(sizes, merged)):
            strides.append(table)
        else:
            return None
    return Access(tuple(strides), access.offset)


def _as_table(shape: Shape, access: Access) -> tuple[int, ...] | None:
    """The offsets of all positions in order, if they are fixed."""
    steps = [stride for stride in access.strides if not isinstance(stride, tuple)]
    if not are_fixed([*shape, *steps]):
        return None
    terms = map(axis_offsets, access.strides, map(fixed, shape))
    return tuple(np.ravel(sum(np.ix_(*terms))).tolist())
