"""The memory plan: where in an arena each block of bytes lives."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array


@dataclass
class Block:
    """Bytes that are needed from time `first` to time `last`."""

    size: int
    first: int
    last: int

    @property
    def duration(self) -> int:
        return self.last - self.first + 1


class Arena(NamedTuple):
    offsets: dict[Hashable, int]
    size: int


class _Taken(NamedTuple):
    start: int
    stop: int
    first: int
    last: int


def live_bytes(blocks: Iterable[Block], times: int) -> Array:
    """How many bytes are needed at each time."""
    changes = np.zeros(times + 1, np.int64)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return changes.cumsum()[:-1]


def arrange(blocks: Mapping[Hashable, Block], times: int) -> Arena:
    """The smallest arena from several greedy orders, since none is best on every model."""
    if not blocks:
        return Arena({}, 0)
    live = live_bytes(blocks.values(), times)
    peak = int(live.argmax())

    def by_size(block: Block) -> int:
        return -block.size

    def by_crowding(block: Block) -> int:
        return -int(live[block.first : block.last + 1].max())

    def by_distance_from_peak(block: Block) -> int:
        return max(block.first - peak, peak - block.last, 0)

    def by_duration(block: Block) -> int:
        return -block.duration

    arenas = []
    for rank in (by_size, by_crowding, by_distance_from_peak, by_duration):
        order = sorted(blocks, key=lambda key: (rank(blocks[key]), by_size(blocks[key])))
        arenas.append(_first_fit(blocks, order, times))
    return min(arenas, key=lambda arena: arena.size)


def _first_fit(blocks: Mapping[Hashable, Block], order: Sequence[Hashable], times: int) -> Arena:
    # Time is cut into stretches, so that a long life is noted and looked up in few places.
    stretch = sum(block.duration for block in blocks.values()) // len(blocks)
    taken_in: list[list[_Taken]] = [[] for _ in range(times // stretch + 1)]
    offsets, top = {}, 0
    for key in order:
        block = blocks[key]
        stretches = taken_in[block.first // stretch : block.last // stretch + 1]
        start = _lowest_gap(block, set().union(*stretches))
        taken = _Taken(start, start + aligned(block.size), block.first, block.last)
        for others in stretches:
            others.append(taken)
        offsets[key] = start
        top = max(top, taken.stop)
    return Arena(offsets, top)


def _lowest_gap(block: Block, neighbours: Iterable[_Taken]) -> int:
    offset, size = 0, aligned(block.size)
    for start, stop, first, last in sorted(neighbours):
        if last < block.first or first > block.last:
            continue
        if start - offset >= size:
            break
        offset = max(offset, stop)
    return offset
