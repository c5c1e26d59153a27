"""When each buffer is needed. Time is the position of a step among those given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.program import Buffer, Step


@dataclass
class Lifetime:
    """So many bytes are needed from time `first` to time `last`, both included."""

    size: int
    first: int
    last: int


class Liveness:
    """Buffers that share memory count as one, which `root` names."""

    def __init__(
        self, steps: Sequence[Step], root: Callable[[Buffer], Buffer] = lambda buffer: buffer
    ) -> None:
        self.first_write: dict[Buffer, int] = {}
        self.last_read: dict[Buffer, int] = {}
        self._last_use: dict[Buffer, int] = {}
        for time, step in enumerate(steps):
            for buffer in map(root, step.reads):
                self.last_read[buffer] = self._last_use[buffer] = time
            for buffer in map(root, step.results):
                self.first_write.setdefault(buffer, time)
                self._last_use[buffer] = time

    def lifetimes(self) -> dict[Buffer, Lifetime]:
        """Those of the buffers that the steps write."""
        writes = self.first_write.items()
        return {each: Lifetime(each.bytes, first, self._last_use[each]) for each, first in writes}


def live_bytes(lifetimes: Iterable[Lifetime], times: int) -> Array:
    """How many bytes are needed at each time."""
    changes = np.zeros(times + 1, np.int64)
    for lifetime in lifetimes:
        changes[lifetime.first] += lifetime.size
        changes[lifetime.last + 1] -= lifetime.size
    return changes.cumsum()[:-1]
