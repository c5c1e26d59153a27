"""Rescaling a channel that training has left nearly dead.

Its weights are so small that its bias and its shift are huge, and no float32 holds its sums. But
its result takes only a few steps over all the sums that it can have, and a line through one of
those steps has small numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div

_MOST_STEPS = 64


class Staircase(NamedTuple):
    """floor((sum - origin) * slope + height), where a float32 holds each of the three terms."""

    origin: int
    slope: float
    height: int


def as_staircase(multiplier: int, shift: int, lowest: int, highest: int) -> Staircase | None:
    """One that equals `composite.rescale` on all sums from `lowest` to `highest`, or None."""
    bottom, top = dtypes.finite_range("int32")
    can_overflow = shift > 0 or lowest < bottom or highest > top
    if can_overflow or multiplier < 0 or highest - lowest > dtypes.EXACT_FLOAT:
        return None
    first, last = (_result(total, multiplier, shift) for total in (lowest, highest))
    if last - first > _MOST_STEPS or max(-first, last) > dtypes.EXACT_FLOAT:
        return None
    if first == last:
        return Staircase(lowest, 0, first)

    steps = {result: _least_sum(result, multiplier, shift) for result in range(first + 1, last + 1)}
    # Both forms only rise, so it is enough to compare the ends and both sides of each step.
    wanted = {lowest: first, highest: last}
    for result, total in steps.items():
        wanted |= {total - 1: result - 1, total: result}
    slope = float(np.float32(math.ldexp(multiplier, shift - 31)))
    for height, origin in steps.items():
        found = {total: math.floor((total - origin) * slope) + height for total in wanted}
        if found == wanted:
            return Staircase(origin, slope, height)
    return None


def _addend(is_positive: bool, shift: int) -> int:
    """What both roundings together add to a product, before it is shifted down by 31 - `shift`."""
    half = 1 << (30 - shift)
    first_rounding = 1 << 30 if shift else 0
    return half + first_rounding if is_positive else half - first_rounding


def _result(total: int, multiplier: int, shift: int) -> int:
    return (total * multiplier + _addend(total > 0, shift)) >> (31 - shift)


def _least_sum(result: int, multiplier: int, shift: int) -> int:
    """The first that gives `result` or more."""
    return ceil_div((result << (31 - shift)) - _addend(result > 0, shift), multiplier)
