"""A table from bytes to bytes as one or two straight lines, which int16 arithmetic computes.

Rescalings and leaky rectifiers have such tables. Lines are accepted only if they give every entry.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.composite import multiply_high
from tvm_tflite_ext.ir.evaluate import every_value
from tvm_tflite_ext.ir.formula import Element, Formula, maximum, minimum, where

_Join: TypeAlias = Callable[[Element, Element], Element]

_LOWEST_SHORT, _HIGHEST_SHORT = -(2**15), 2**15 - 1
# An input is shifted left by this, so that `multiply_high` divides its product by 2**_SLOPE_BITS.
_INPUT_SHIFT = 7
_SLOPE_BITS = 15 - _INPUT_SHIFT
_FRACTION_BITS = range(8, 0, -1)
_SLOPES_TRIED = 64


class _Line(NamedTuple):
    """In fixed point."""

    slope: int
    height: int


class _Lines(NamedTuple):
    """`join` picks between the lines' values. Without it, the right one holds from `bend` on."""

    left: _Line
    right: _Line
    bend: int
    fraction_bits: int
    join: _Join | None

    def at(self, byte: Element) -> Element:
        x = byte.astype("int16")
        shifted = x << _INPUT_SHIFT
        if self.join:
            lines = self.left, self.right
            values = (multiply_high(shifted, slope) + height for slope, height in lines)
            return self.join(*values) >> self.fraction_bits

        def chosen(left: int, right: int) -> Element:
            return x.like(left) if left == right else where(x < self.bend, x.like(left), right)

        slope = chosen(self.left.slope, self.right.slope)
        height = chosen(self.left.height, self.right.height)
        return (multiply_high(shifted, slope) + height) >> self.fraction_bits


class _Corridor(NamedTuple):
    """At each input, a line must be at least at the floor and below the ceiling.

    One of them is infinite where the result may have been clamped.
    """

    inputs: Array
    floors: Array
    ceilings: Array

    def part(self, positions: slice) -> "_Corridor":
        return _Corridor(*(values[positions] for values in self))

    def slopes(self) -> tuple[Array, Array]:
        """The least and the greatest slope of a line through its first one, two... inputs."""
        runs = self.inputs[:, None] - self.inputs
        is_earlier = runs > 0
        runs = np.where(is_earlier, runs, 1)
        least = (self.floors[:, None] - self.ceilings) / runs
        greatest = (self.ceilings[:, None] - self.floors) / runs
        return (
            np.maximum.accumulate(least.max(1, initial=-np.inf, where=is_earlier)),
            np.minimum.accumulate(greatest.min(1, initial=np.inf, where=is_earlier)),
        )

    def straight_length(self) -> int:
        """How many of its first inputs one line passes."""
        least, greatest = self.slopes()
        return int(np.count_nonzero(least < greatest))


@functools.lru_cache(maxsize=256)
def as_lines(table: tuple[int, ...], input_type: str, result_type: str) -> Formula | None:
    """What `Element.lookup` computes with this table, if it is that straight."""
    inputs = every_value(input_type).astype(np.int64)
    order = np.argsort(inputs)
    inputs, results = inputs[order], np.array(table, np.float64)[order]
    # Narrowing clamps to the type's range at no cost, so that is tried first.
    for low, high in (dtypes.finite_range(result_type), (min(table), max(table))):
        floors = np.where(results > low, results, -np.inf)
        ceilings = np.where(results < high, results + 1, np.inf)
        if lines := _lines_through(_Corridor(inputs, floors, ceilings)):
            break
    else:
        return None
    return Formula.trace(lambda x: lines.at(x).clamp(low, high).astype(result_type), [input_type])


def _lines_through(whole: _Corridor) -> _Lines | None:
    for bend in _possible_bends(whole):
        # The higher or the lower of two values takes fewer instructions than a choice by the input.
        for join in (maximum, minimum, None) if bend else (None,):
            found = map(_lines_by_precision, _sides(whole, bend, join))
            for bits, left, right in zip(_FRACTION_BITS, *found, strict=True):
                if left and right:
                    return _Lines(left, right, int(whole.inputs[bend]), bits, join)
    return None


def _sides(whole: _Corridor, bend: int, join: _Join | None) -> list[_Corridor]:
    """Where each line must lie. One that is joined must also not win wrongly on the other side."""
    if not bend:
        return [whole, whole]
    is_left = np.arange(len(whole.inputs)) < bend
    sides = is_left, ~is_left
    if join is maximum:
        return [whole._replace(floors=np.where(own, whole.floors, -np.inf)) for own in sides]
    if join is minimum:
        return [whole._replace(ceilings=np.where(own, whole.ceilings, np.inf)) for own in sides]
    return [whole.part(slice(bend)), whole.part(slice(bend, None))]


def _possible_bends(whole: _Corridor) -> list[int]:
    """The positions where a second line could take over. Zero stands for a single line."""
    count = len(whole.inputs)
    mirrored = _Corridor(-whole.inputs, whole.floors, whole.ceilings).part(slice(None, None, -1))
    earliest, latest = count - mirrored.straight_length(), whole.straight_length()
    if earliest > latest:
        return []
    middle = (earliest + latest) // 2
    bends = [0, middle] if latest == count else [middle, earliest, latest]
    return [bend for bend in bends if bend < count]


def _lines_by_precision(corridor: _Corridor) -> Iterator[_Line | None]:
    slope_range = np.array(corridor.slopes())[:, -1]
    return (_line_through(corridor, slope_range, bits) for bits in _FRACTION_BITS)


def _line_through(corridor: _Corridor, slope_range: Array, fraction_bits: int) -> _Line | None:
    """One whose values all fit an int16."""
    scaled_range = slope_range * 2 ** (fraction_bits + _SLOPE_BITS)
    least, greatest = scaled_range.clip(-_HIGHEST_SHORT, _HIGHEST_SHORT)
    slopes = np.rint(np.linspace(least, greatest, _SLOPES_TRIED))
    rises = np.floor(slopes[:, None] * corridor.inputs / 2**_SLOPE_BITS + 0.5)
    floors = np.maximum(corridor.floors * 2**fraction_bits, _LOWEST_SHORT)
    ceilings = np.minimum(corridor.ceilings * 2**fraction_bits, _HIGHEST_SHORT + 1)
    heights = (floors - rises).max(1)
    fitting = np.flatnonzero(heights < (ceilings - rises).min(1))
    return _Line(int(slopes[fitting[0]]), int(heights[fitting[0]])) if fitting.size else None
