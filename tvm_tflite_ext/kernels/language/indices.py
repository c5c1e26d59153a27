"""Arithmetic on indices, which stays in Python as long as they are known."""

import functools
from collections.abc import Sequence

from tvm import tirx

from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.types import Condition, Expr, Index


def least(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return tirx.Min(v.index_expr(a), v.index_expr(b))


def greatest(a: Index, b: Index) -> Index:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    return tirx.Max(v.index_expr(a), v.index_expr(b))


def is_below(index: Index, stop: int) -> Expr:
    """Whether 0 <= index < stop."""
    index = v.index_expr(index)
    return tirx.And(tirx.LE(v.index_expr(0), index), tirx.LT(index, v.index_expr(stop)))


def all_of(conditions: Sequence[Expr]) -> Condition:
    return functools.reduce(tirx.And, conditions) if conditions else True


def quotient(index: Index, divisor: int) -> Index:
    """Of an index that is not negative, which lets the division be an unsigned one."""
    if isinstance(index, int):
        return index // divisor
    if divisor == 1:
        return index
    return v.cast(tirx.Div(v.cast(index, "uint32"), v.const(divisor, "uint32")), "int32")


def remainder(index: Index, divisor: int) -> Index:
    """What `quotient` leaves."""
    if isinstance(index, int):
        return index % divisor
    return v.cast(tirx.Mod(v.cast(index, "uint32"), v.const(divisor, "uint32")), "int32")


def unravel(index: Index, sizes: Sequence[int]) -> list[Index]:
    """The coordinates of a position in a row-major grid."""
    coordinates: list[Index] = [0] * len(sizes)
    long_axes = [axis for axis, size in enumerate(sizes) if size != 1]
    for axis in reversed(long_axes[1:]):
        coordinates[axis] = remainder(index, sizes[axis])
        index = quotient(index, sizes[axis])
    if long_axes:
        coordinates[long_axes[0]] = index
    return coordinates
