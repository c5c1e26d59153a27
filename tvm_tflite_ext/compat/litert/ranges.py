"""The shapes to compile for, so that a caller who keeps resizing seldom waits for it."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tvm_tflite_ext.base.arithmetic import power_of_two_from
from tvm_tflite_ext.base.dtypes import FixedShape

# By the keys that `input_shapes` takes.
Shapes: TypeAlias = Mapping[str, FixedShape]
Ranges: TypeAlias = Mapping[str, Sequence[int | str]]

_LEAST_BOUND = 16


def ranges_for(history: Sequence[Shapes], has_headroom: bool) -> Ranges:
    """They cover the last shapes, and all earlier ones of the same ranks.

    An axis that has had several sizes varies. Axes that have always been equal are tied.
    """
    last = history[-1]
    alike = [each for each in history if all(len(each[key]) == len(last[key]) for key in last)]
    names: dict[tuple[int, ...], str] = {}

    def size_for(key: str, axis: int) -> int | str:
        seen = tuple(shapes[key][axis] for shapes in alike)
        if len(set(seen)) == 1:
            return seen[0]
        name = names.setdefault(seen, f"n{len(names)}")
        bound = _with_headroom(max(seen)) if has_headroom else max(seen)
        return f"{name}={min(1, *seen)}..{bound}"

    return {key: [size_for(key, axis) for axis in range(len(last[key]))] for key in last}


def _with_headroom(size: int) -> int:
    """A power of two, so that other runs of the program find the same package in the cache."""
    return max(power_of_two_from(2 * size), _LEAST_BOUND)
