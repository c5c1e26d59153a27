"""The memory plan: where in an arena each buffer of a program lives."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array


@dataclass
class Block:
    """Bytes that are needed from step `first` to step `last`."""

    size: int
    first: int
    last: int


def live_bytes(blocks: Iterable[Block], steps: int) -> Array:
    changes = np.zeros(steps + 1, np.int64)
    for block in blocks:
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    return changes.cumsum()[:-1]


def place(blocks: dict[Hashable, Block], steps: int) -> tuple[dict[Hashable, int], int]:
    """Offsets and the arena's size, from the best of several greedy orders."""
    live = live_bytes(blocks.values(), steps)
    peak = int(live.argmax()) if steps else 0
    orders = (
        lambda block: -block.size,
        lambda block: (-live[block.first : block.last + 1].max(), -block.size),
        lambda block: (max(block.first - peak, peak - block.last, 0), -block.size),
        lambda block: (block.first - block.last, -block.size),
    )
    plans = (
        _first_fit(sorted(blocks.items(), key=lambda item: order(item[1])), steps)
        for order in orders
    )
    return min(plans, key=lambda plan: plan[1])


def _first_fit(blocks: list[tuple[Hashable, Block]], steps: int) -> tuple[dict[Hashable, int], int]:
    # Time is cut into stretches, so that a long life is noted and looked up in few places.
    stretch = (
        max(int(np.mean([block.last - block.first + 1 for _, block in blocks])), 1) if blocks else 1
    )
    taken: list[list[tuple[int, int, int, int]]] = [[] for _ in range(steps // stretch + 1)]
    offsets, top = {}, 0
    for key, block in blocks:
        lists, offset, size = (
            taken[block.first // stretch : block.last // stretch + 1],
            0,
            aligned(block.size),
        )
        for start, stop, first, last in sorted({entry for entries in lists for entry in entries}):
            if first <= block.last and last >= block.first:
                if start - offset >= size:
                    break
                offset = max(offset, stop)
        for entries in lists:
            entries.append((offset, offset + size, block.first, block.last))
        offsets[key], top = offset, max(top, offset + size)
    return offsets, top
