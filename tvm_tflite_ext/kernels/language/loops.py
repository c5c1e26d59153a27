"""The ways in which kernels cut an extent into pieces.

A piece's length is always a Python int, since it decides how many registers the body takes. So a
generator here yields once for each length, inside the loop or the branch that covers it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, least
from tvm_tflite_ext.kernels.language.types import Index

# A light kernel gives each task about this many elements.
TASK_ELEMENTS = 4096


class Piece(NamedTuple):
    start: Index
    length: int


class KnownPiece(NamedTuple):
    start: int
    length: int


def unrolled(total: int, size: int) -> list[KnownPiece]:
    """Every chunk of `size`, and the rest, without a loop."""
    return [KnownPiece(start, min(size, total - start)) for start in range(0, total, size)]


def chunks(code: Code, total: int, size: int) -> Iterator[Piece]:
    """A loop over the whole chunks of `size`, and then the rest."""
    whole, rest = divmod(total, size)
    for chunk in code.each(0, whole):
        yield Piece(code.let(chunk * size), size)
    if rest:
        yield Piece(whole * size, rest)


def chunk_lengths(code: Code, chunk: Index, total: int, size: int) -> Iterator[int]:
    """The length of chunk number `chunk`: one branch for whole chunks, and one for the rest."""
    whole, rest = divmod(total, size)
    if not whole or not rest:
        yield min(total, size)
        return
    with code.when(chunk < whole):
        yield size
    with code.otherwise():
        yield rest


@dataclass(frozen=True)
class Bands:
    """The `chunks` of an extent, dealt out to tasks `per_band` at a time."""

    total: int
    chunk_size: int
    per_band: int

    @staticmethod
    def for_tasks(total: int, chunk_size: int = 1, elements_each: int = 1) -> Bands:
        """Bands of about `TASK_ELEMENTS`, where each of the `total` stands for `elements_each`."""
        per_band = max(TASK_ELEMENTS // (chunk_size * elements_each), 1)
        return Bands(total, chunk_size, per_band)

    @property
    def count(self) -> int:
        return ceil_div(self.total, self.chunk_size * self.per_band)

    def chunks(self, code: Code, band: Index) -> Iterator[Piece]:
        """The chunks of band number `band`."""
        whole, rest = divmod(self.total, self.chunk_size)
        stop = least((band + 1) * self.per_band, whole)
        for chunk in code.each(band * self.per_band, stop):
            yield Piece(code.let(chunk * self.chunk_size), self.chunk_size)
        if rest:
            with code.when(band >= whole // self.per_band):
                yield Piece(whole * self.chunk_size, rest)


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

    def parts(self, code: Code, first: Index, stop: Index) -> Iterator[Piece]:
        """Parts `first` to `stop - 1`, in one loop for each length."""
        long_stop = least(stop, self.long_parts) if self.short_parts else stop
        for part in code.each(first, long_stop):
            yield Piece(code.let(part * self.size), self.size)
        if not self.short_parts:
            return
        short_size = self.size - 1
        for part in code.each(greatest(first, self.long_parts), stop):
            yield Piece(code.let(part * short_size + self.long_parts), short_size)
