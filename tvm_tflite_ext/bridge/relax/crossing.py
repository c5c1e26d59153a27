"""What both sides know of a tensor that crosses into or out of a loop's or a branch's body.

Where two ways give it different sizes, as a loop's start and its body may, a symbol covers both.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tvm_tflite_ext.base import limits, sizes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.convert.known import Ratio
from tvm_tflite_ext.convert.value import Value


@dataclass(frozen=True)
class Spec:
    shape: Shape
    dtype: str
    known: tuple[Ratio | None, ...] | None = None

    @staticmethod
    def of(value: Value) -> "Spec":
        known = None if value.known is None else tuple(value.known.flat)
        return Spec(value.shape, value.dtype, known)

    @property
    def known_array(self) -> Array | None:
        if self.known is None:
            return None
        return np.array(self.known).reshape(tuple(map(sizes.fixed, self.shape)))

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


@dataclass(frozen=True)
class OpenAxis:
    """An axis of the tensor at `position`, whose size crosses beside it as a number."""

    position: int
    axis: int


def symbols_of(specs: Sequence[Spec]) -> list[Symbol]:
    known = [ratio.numerator for spec in specs for ratio in spec.known or () if ratio]
    return sizes.symbols_in(*(size for spec in specs for size in spec.shape), *known)


def require_alike(first: Sequence[Spec], second: Sequence[Spec], what: str) -> None:
    def kinds(specs: Sequence[Spec]) -> list[tuple[int, str]]:
        return [(len(spec.shape), spec.dtype) for spec in specs]

    if kinds(first) != kinds(second):
        found = " and ".join(f"({', '.join(map(str, specs))})" for specs in (first, second))
        raise UnsupportedModelError(f"{what} must agree in rank and type, but are {found}")


def require_same(first: Sequence[Spec], second: Sequence[Spec], what: str) -> None:
    require_alike(first, second, what)
    if differing_axes(first, second):
        raise UnsupportedModelError(f"{what} must have the same shapes")


def differing_axes(first: Sequence[Spec], second: Sequence[Spec]) -> list[OpenAxis]:
    return [
        OpenAxis(position, axis)
        for position, (a, b) in enumerate(zip(first, second, strict=True))
        for axis, (size, other) in enumerate(zip(a.shape, b.shape, strict=True))
        if not sizes.are_equal(size, other)
    ]


def size_at(specs: Sequence[Spec] | Sequence[Value], place: OpenAxis) -> Size:
    return specs[place.position].shape[place.axis]


def covering(name: str, place: OpenAxis, *sides: Sequence[Spec], high: int = 0) -> Symbol:
    """A symbol that can hold the axis's size on each of the sides, and any up to `high`."""
    found = [sizes.bounds(size_at(specs, place)) for specs in sides]
    low = 0 if high else max(min(each.low for each in found), 0)
    high = max(high, *(each.high for each in found))
    rooms = [sizes.capacity(sizes.product(specs[place.position].shape)) for specs in sides]
    most = limits.TENSOR_ELEMENTS
    return Symbol(name, low, min(high, most), min(max(limits.LEAST_CEILING, high, *rooms), most))


def with_sizes(specs: Sequence[Spec], opened: dict[OpenAxis, Symbol]) -> list[Spec]:
    shapes = [list(spec.shape) for spec in specs]
    for place, symbol in opened.items():
        shapes[place.position][place.axis] = sizes.size_of(symbol)
    return [replace(spec, shape=tuple(shape)) for spec, shape in zip(specs, shapes, strict=True)]


def without_facts(specs: Sequence[Spec]) -> list[Spec]:
    return [Spec(spec.shape, spec.dtype) for spec in specs]


class Carried:
    """The values of a loop, described ever more widely until its body keeps to the description.

    An axis that changes is first given the bounds that one turn shows. If a further turn can pass
    those, it grows, and `max_elements` bounds it.
    """

    def __init__(
        self, initial: Sequence[Spec], new_name: Callable[[], str], max_elements: int
    ) -> None:
        self.specs = list(initial)
        self.opened: dict[OpenAxis, Symbol] = {}
        self.growing: set[OpenAxis] = set()
        self._new_name = new_name
        self._max_elements = max_elements

    def widen(self, results: Sequence[Spec]) -> bool:
        """Take in what the body gives for `specs`. Returns whether they have changed."""
        before = self.specs
        require_alike(before, results, "the values before and after its body")
        for place in differing_axes(before, results):
            self._widen_axis(place, results)
        pairs = zip(before, results, strict=True)
        kept = [spec if spec == result else replace(spec, known=None) for spec, result in pairs]
        self.specs = with_sizes(kept, self.opened)
        return self.specs != before

    def _widen_axis(self, place: OpenAxis, results: Sequence[Spec]) -> None:
        symbol = self.opened.get(place)
        if symbol is None:
            self.opened[place] = covering(self._new_name(), place, self.specs, results)
            return
        low, high = sizes.bounds(size_at(results, place))
        if high > symbol.high and place not in self.growing:
            self.growing.add(place)
            shape = self.specs[place.position].shape
            others = [size for axis, size in enumerate(shape) if axis != place.axis]
            most = self._max_elements // max(sizes.lowest(sizes.product(others)), 1)
            self.opened[place] = covering(symbol.name, place, self.specs, high=max(most, 1))
        elif low < symbol.low:
            self.opened[place] = replace(symbol, low=0)
