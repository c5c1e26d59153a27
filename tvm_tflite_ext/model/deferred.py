"""A sequence whose items are made when they are first asked for."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_Item = TypeVar("_Item")


class Deferred(Sequence[_Item]):
    def __init__(self, length: int, make: Callable[[int], _Item]) -> None:
        self._positions = range(length)
        self._item = functools.cache(make)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(map(self._item, self._positions[index]))
        return self._item(self._positions[index])
