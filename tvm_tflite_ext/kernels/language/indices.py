"""Arithmetic on indices, which stays in Python as long as they are known."""

import functools
from collections.abc import Sequence

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Condition, Expr, Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index


def least(a: Extent, b: Extent) -> Index:
    if isinstance(a, Size) and isinstance(b, Size):
        return as_index(sizes.least(a, b))
    return tirx.Min(v.index_expr(a), v.index_expr(b))


def greatest(a: Extent, b: Extent) -> Index:
    if isinstance(a, Size) and isinstance(b, Size):
        return as_index(sizes.greatest(a, b))
    return tirx.Max(v.index_expr(a), v.index_expr(b))


def is_below(index: Extent, stop: Extent) -> Expr:
    """Whether 0 <= index < stop."""
    index = v.index_expr(index)
    return tirx.And(tirx.LE(v.index_expr(0), index), tirx.LT(index, v.index_expr(stop)))


def is_less(a: Extent, b: Extent) -> Condition:
    """A Python value if the bounds of two sizes decide it."""
    if isinstance(a, Size) and isinstance(b, Size):
        low, high = sizes.bounds(b - a)
        if low > 0 or high <= 0:
            return low > 0
    return v.index_expr(a) < as_index(b)


def all_of(conditions: Sequence[Expr]) -> Condition:
    return functools.reduce(tirx.And, conditions) if conditions else True


def _unsigned(extent: Extent) -> Expr:
    index = as_index(extent)
    return v.const(index, "uint32") if isinstance(index, int) else v.cast(index, "uint32")


def quotient(index: Extent, divisor: Extent) -> Index:
    """Of an index that is not negative, which lets the division be an unsigned one."""
    if isinstance(index, Size) and isinstance(divisor, Size):
        return as_index(index // divisor)
    if isinstance(divisor, int) and divisor == 1:
        return as_index(index)
    return v.cast(tirx.Div(_unsigned(index), _unsigned(divisor)), "int32")


def ceil_quotient(index: Extent, divisor: int) -> Extent:
    """A size stays one, so that a loop over the result knows its bounds."""
    if isinstance(index, Size):
        return ceil_div(index, divisor)
    return quotient(index + (divisor - 1), divisor)


def remainder(index: Extent, divisor: Extent) -> Index:
    """What `quotient` leaves."""
    if isinstance(index, Size) and isinstance(divisor, Size):
        return as_index(index % divisor)
    return v.cast(tirx.Mod(_unsigned(index), _unsigned(divisor)), "int32")


def unravel(index: Index, shape: Sequence[Size]) -> list[Index]:
    """The coordinates of a position in a row-major grid."""
    coordinates: list[Index] = [0] * len(shape)
    long_axes = [axis for axis, size in enumerate(shape) if sizes.highest(size) > 1]
    for axis in reversed(long_axes[1:]):
        coordinates[axis] = remainder(index, shape[axis])
        index = quotient(index, shape[axis])
    if long_axes:
        coordinates[long_axes[0]] = index
    return coordinates
