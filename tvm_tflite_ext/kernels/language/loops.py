"""The ways in which kernels cut an extent into pieces.

A piece's length is always a Python int, since it decides how many registers the body takes. So a
generator here yields once for each length, inside the loop or the branch that covers it. The rest
of an extent that varies comes in halving lengths, such as 8, 4, 2 and 1, each in its own branch.
No piece overlaps another, or reaches past the extent.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, Varying, highest
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import least, quotient
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index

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


def halving(code: Code, start: Extent, count: Extent, most: int, unit: int = 1) -> Iterator[Piece]:
    """A piece for each binary digit of `count`, which is a multiple of `unit` up to `most`."""
    units = v.index_expr(code.let(quotient(count, unit)))
    for digit in reversed(range((most // unit).bit_length())):
        with code.when(v.is_nonzero(tirx.bitwise_and(units, 1 << digit))):
            units_before = tirx.bitwise_and(units, -(2 << digit))
            yield Piece(code.let(as_index(start) + units_before * unit), unit << digit)


def leftover(code: Code, start: Extent, rest: Size, size: int) -> Iterator[Piece]:
    """The pieces of a `rest` that is shorter than `size`."""
    if isinstance(rest, Varying):
        unit = math.gcd(*(term.coefficient for term in rest.terms))
        yield from halving(code, start, rest, min(highest(rest), size - 1), unit)
    elif rest:
        yield Piece(as_index(start), rest)


def chunks(code: Code, total: Extent, size: int) -> Iterator[Piece]:
    """A loop over the whole chunks of `size`, and then the rest."""
    whole = code.let(quotient(total, size))
    for chunk in code.each(0, whole):
        yield Piece(code.let(chunk * size), size)
    if isinstance(total, Size):
        yield from leftover(code, whole * size, total % size, size)
    else:
        yield from halving(code, whole * size, total - whole * size, size - 1)


def chunk_pieces(code: Code, chunk: Index, total: Size, size: int) -> Iterator[Piece]:
    """Chunk number `chunk`: one branch for whole chunks, and one for the rest."""
    whole, rest = total // size, total % size
    start = chunk * size
    if not rest:
        yield Piece(start, size)
    elif not whole:
        yield from leftover(code, start, rest, size)
    else:
        with code.when(v.index_expr(chunk) < as_index(whole)):
            yield Piece(start, size)
        with code.otherwise():
            yield from leftover(code, start, rest, size)


@dataclass(frozen=True)
class Bands:
    """The `chunks` of an extent, dealt out to tasks `per_band` at a time."""

    total: Size
    chunk_size: int
    per_band: int

    @staticmethod
    def for_tasks(total: Size, chunk_size: int = 1, elements_each: Size = 1) -> Bands:
        """Bands of about `TASK_ELEMENTS`, where each of the `total` stands for `elements_each`."""
        chunk_elements = chunk_size * max(highest(elements_each), 1)
        per_band = max(TASK_ELEMENTS // chunk_elements, 1)
        return Bands(total, chunk_size, per_band)

    @property
    def count(self) -> Size:
        return ceil_div(self.total, self.chunk_size * self.per_band)

    def chunks(self, code: Code, band: Index) -> Iterator[Piece]:
        """The chunks of band number `band`."""
        whole, rest = self.total // self.chunk_size, self.total % self.chunk_size
        stop = least((band + 1) * self.per_band, whole)
        for chunk in code.each(band * self.per_band, stop):
            yield Piece(code.let(chunk * self.chunk_size), self.chunk_size)
        if rest:
            with code.when(band >= quotient(whole, self.per_band)):
                yield from leftover(code, whole * self.chunk_size, rest, self.chunk_size)
