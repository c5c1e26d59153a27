"""Python's slices, for axes and bounds that may vary."""

from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, greatest, least


class Span(NamedTuple):
    """`length` positions of an axis, `step` apart."""

    start: Size
    length: Size
    step: Size = 1

    @property
    def last(self) -> Size:
        return self.start + (self.length - 1) * self.step

    def as_slice(self, extent: int) -> slice:
        """Write a fixed span with numbers for all bounds. A stop of -1 would count from the end."""
        start, length, step = map(fixed, self)
        if length <= 1:
            return slice(start, start + 1, 1) if length else slice(0, 0, 1)
        stop = min(fixed(self.last) + (1 if step > 0 else -1), extent)
        return slice(start, stop if stop >= 0 else -extent - 1, step)


def span_of(part: slice, extent: Size) -> Span:
    """What a slice with a fixed step keeps of an axis."""
    step = fixed(part.step or 1)
    if are_fixed([part.start, part.stop, extent]):
        kept = range(fixed(extent))[part]
        return Span(kept.start, len(kept), step)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)
    first, end = (low, high) if step > 0 else (high, low)

    def position(bound: Size | None, default: Size) -> Size:
        return default if bound is None else least(greatest(wrapped(bound, extent), low), high)

    start, stop = position(part.start, first), position(part.stop, end)
    return Span(start, count_steps(stop - start, step), step)


def count_steps(distance: Size, step: int) -> Size:
    """The length of `range(0, distance, step)`."""
    forward = distance if step > 0 else -distance
    return greatest(ceil_div(forward, abs(step)), 0)


def wrapped(index: Size, extent: Size) -> Size:
    """A negative index counts from the end."""
    return index + any_of(-index) * extent


def any_of(size: Size) -> Size:
    """One where the size is positive, or else zero."""
    return least(greatest(size, 0), 1)


def is_one(size: Size) -> Size:
    """One where the size is, or else zero."""
    return any_of(size) - any_of(size - 1)
