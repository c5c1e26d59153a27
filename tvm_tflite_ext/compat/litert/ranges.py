"""The shapes to compile for, so that a caller who keeps resizing seldom waits for it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import FixedShape

# By the keys that `input_shapes` takes.
Shapes: TypeAlias = Mapping[str, FixedShape]
Ranges: TypeAlias = Mapping[str, Sequence[int | str]]

# Where memory allows, a bound is this, or this multiple of the largest size so far.
_WIDE_BOUND, _WIDE_FACTOR = 1024, 8
_MODEST_FACTOR = 2
# The memory that a range will need is only estimated.
_SAFE_SHARE = 0.95


def memory_budget() -> float:
    """The most bytes to plan for. Only those that the actual sizes touch become resident."""
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _SAFE_SHARE * min(limits.WORKSPACE_BYTES, physical_bytes / 2)


def ranges_to_try(history: Sequence[Shapes], room: float) -> list[Ranges]:
    """Give ranges that cover the last shapes and all earlier ones of those ranks, the widest first.

    An axis that has had several sizes varies, and if none has, the list is empty. Axes that have
    always been equal are tied. `room` is the factor by which the last inputs' elements may grow.
    """
    last = history[-1]
    alike = [each for each in history if all(len(each[key]) == len(last[key]) for key in last)]
    # For each axis of each input, the sizes that it has had.
    seen = {key: list(zip(*(shapes[key] for shapes in alike), strict=True)) for key in last}
    most_varying = max((sum(map(_varies, axes)) for axes in seen.values()), default=0)
    if not most_varying:
        return []
    room_per_axis = room ** (1 / most_varying)

    def modest(sizes: Sequence[int]) -> int:
        return _MODEST_FACTOR * max(sizes)

    def wide(sizes: Sequence[int]) -> int:
        wished = max(_WIDE_BOUND, _WIDE_FACTOR * max(sizes))
        return max(min(wished, int(room_per_axis * sizes[-1])), modest(sizes))

    widest, middle, tight = (_ranges(seen, bound) for bound in (wide, modest, max))
    return [middle, tight] if widest == middle else [widest, middle, tight]


def _varies(sizes: Sequence[int]) -> bool:
    return len(set(sizes)) > 1


def _ranges(
    seen: Mapping[str, Sequence[tuple[int, ...]]], bound: Callable[[Sequence[int]], int]
) -> Ranges:
    names: dict[tuple[int, ...], str] = {}

    def size_for(sizes: tuple[int, ...]) -> int | str:
        if not _varies(sizes):
            return sizes[0]
        name = names.setdefault(sizes, f"n{len(names)}")
        return f"{name}={min(1, *sizes)}..{bound(sizes)}"

    return {key: list(map(size_for, axes)) for key, axes in seen.items()}
