"""Cutting an extent into the tiles and bands of a tiled kernel.

A fixed extent is cut evenly. One that varies could then need tiles of every length, each with its
own code. So it gets whole tiles, and its rest is done in halving lengths.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, fixed, highest
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, is_less, least
from tvm_tflite_ext.kernels.language.loops import Piece, leftover
from tvm_tflite_ext.kernels.language.types import Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index


@dataclass(frozen=True)
class Partition:
    """`total` cut into `count` parts that differ by at most one, the longer ones first."""

    total: int
    count: int

    @staticmethod
    def at_most(total: int, size: int) -> Partition:
        return Partition(total, ceil_div(total, size))

    @property
    def size(self) -> int:
        """The length of the longer parts."""
        return ceil_div(self.total, self.count)

    @property
    def step(self) -> int:
        return self.size

    @property
    def long_parts(self) -> int:
        return self.total - (self.size - 1) * self.count

    @property
    def short_parts(self) -> int:
        return self.count - self.long_parts

    def start(self, part: Index) -> Index:
        if not self.short_parts:
            return part * self.size
        return part * self.size - greatest(part - self.long_parts, 0)

    def known_start(self, part: int) -> int:
        start = self.start(part)
        assert isinstance(start, int)
        return start

    def parts(self, code: Code, first: Index, stop: Extent) -> Iterator[Piece]:
        """Parts `first` to `stop - 1`, in one loop for each length."""
        long_stop = least(stop, self.long_parts) if self.short_parts else stop
        for part in code.each(first, long_stop):
            yield Piece(code.let(part * self.size), self.size)
        if not self.short_parts:
            return
        short_size = self.size - 1
        for part in code.each(greatest(first, self.long_parts), stop):
            yield Piece(code.let(part * short_size + self.long_parts), short_size)


@dataclass(frozen=True)
class StepPartition:
    """`total` cut into `count` parts of `step`, of which the last may be shorter."""

    total: Size
    count: Size
    step: Size

    @property
    def size(self) -> int:
        """The length that no part exceeds in any run."""
        return highest(self.step)

    def start(self, part: Index) -> Index:
        return least(part * as_index(self.step), self.total)

    def parts(self, code: Code, first: Index, stop: Extent) -> Iterator[Piece]:
        """Parts `first` to `stop - 1`, for a fixed step. A short last part is several pieces."""
        step = fixed(self.step)
        whole = self.total // step
        for part in code.each(first, least(stop, whole)):
            yield Piece(code.let(part * step), step)
        if rest := self.total % step:
            with code.when(is_less(whole, stop)):
                yield from leftover(code, whole * step, rest, step)


Parts: TypeAlias = Partition | StepPartition


def into_chunks(total: Size, step: int) -> StepPartition:
    return StepPartition(total, ceil_div(total, step), step)


def into_tiles(total: Size, most: int) -> Parts:
    """Parts of at most `most`, whose lengths are known at compile time."""
    if isinstance(total, int):
        return Partition.at_most(total, most)
    return into_chunks(total, min(most, highest(total)))


def into_bands(total: Size, most: int) -> Parts:
    """As few parts of at most `most` as will do, and about equal in every run."""
    if isinstance(total, int):
        return Partition.at_most(total, most)
    count = ceil_div(total, most)
    if highest(count) == 1:
        return StepPartition(total, count, total)
    return StepPartition(total, count, sizes.least(ceil_div(total, count), most))
