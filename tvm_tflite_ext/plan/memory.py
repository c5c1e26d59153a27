"""The memory plan: where in an arena each block of bytes lives."""

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.ir.liveness import Lifetime, live_bytes

# Orders are tried from this many of the busiest times on.
_MOST_STARTS = 24


class Replaced(NamedTuple):
    """A block that dies as another is born, which may overlap it from `lead` bytes before it on."""

    key: Hashable
    lead: int


@dataclass
class Block(Lifetime):
    replaces: Replaced | None = None

    @property
    def duration(self) -> int:
        return self.last - self.first + 1


class Arena(NamedTuple):
    offsets: dict[Hashable, int]
    size: int


class _Taken(NamedTuple):
    start: int
    stop: int
    # The block's position in the order.
    number: int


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

    ranks: list[Callable[[Block], int]] = [by_size, by_crowding, by_distance_from_peak, by_duration]
    has_overlaps = any(block.replaces for block in blocks.values())
    if has_overlaps:
        # Each block of a chain that overlaps lies a little further on than the one before.
        starts = [0, *np.argsort(-live, kind="stable")[:_MOST_STARTS].tolist()]
        ranks += (functools.partial(_by_time_from, start, times) for start in starts)
    arenas = []
    for rank in ranks:
        order = sorted(blocks, key=lambda key: (rank(blocks[key]), by_size(blocks[key])))
        arenas.append(_first_fit(blocks, order, times))
    smallest = min(arenas, key=lambda arena: arena.size)
    return _mirrored(smallest, blocks) if has_overlaps else smallest


def _by_time_from(start: int, times: int, block: Block) -> int:
    """Forwards from those that live at `start`, and then backwards."""
    if block.last >= start:
        return block.first
    return times + start - block.last


def _mirrored(arena: Arena, blocks: Mapping[Hashable, Block]) -> Arena:
    ends = {key: offset + aligned(blocks[key].size) for key, offset in arena.offsets.items()}
    return Arena({key: arena.size - end for key, end in ends.items()}, arena.size)


def _first_fit(blocks: Mapping[Hashable, Block], order: Sequence[Hashable], times: int) -> Arena:
    """A block that overlaps one that it replaces ends after it here, and must be `_mirrored`."""
    # Time is cut into stretches, so that a long life is noted and looked up in few places.
    stretch = sum(block.duration for block in blocks.values()) // len(blocks)
    taken_in: list[list[_Taken]] = [[] for _ in range(times // stretch + 1)]
    offsets, top = {}, 0
    for number, key in enumerate(order):
        block = blocks[key]
        stretches = taken_in[block.first // stretch : block.last // stretch + 1]
        obstacles = []
        for taken in set().union(*stretches):
            other = blocks[order[taken.number]]
            if other.last < block.first or other.first > block.last:
                continue
            start, stop, _ = taken
            if block.replaces and block.replaces.key == order[taken.number]:
                stop -= max(aligned(block.size) - aligned(block.replaces.lead), 0)
            elif other.replaces and other.replaces.key == key:
                start = max(start, stop - aligned(other.replaces.lead))
            obstacles.append((start, stop))
        offsets[key] = _lowest_gap(aligned(block.size), obstacles)
        taken = _Taken(offsets[key], offsets[key] + aligned(block.size), number)
        for others in stretches:
            others.append(taken)
        top = max(top, taken.stop)
    return Arena(offsets, top)


def _lowest_gap(size: int, obstacles: Iterable[tuple[int, int]]) -> int:
    """A block must end before the start of each obstacle, or begin after its stop."""
    offset = 0
    for start, stop in sorted(obstacles):
        if start - offset >= size:
            break
        offset = max(offset, stop)
    return offset
