"""The register tile of every matrix-like kernel, and the cost model that sizes it."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tvm import tirx

from tvm_tflite_ext.kernels.isa.base import Dot, Isa, each
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr, Index

_MOST_ROWS, _MOST_COLUMNS, _MOST_COPIES = 12, 8, 4
# A loop's own instructions stay a small share if its body has this many products.
_PRODUCTS_PER_ITERATION = 24


@dataclass(frozen=True)
class Partition:
    """`total` cut into `count` parts that differ by at most one, the longer ones first."""

    total: int
    count: int

    @staticmethod
    def at_most(total: int, size: int) -> "Partition":
        return Partition(total, -(-total // size))

    @property
    def size(self) -> int:
        return -(-self.total // self.count)

    @property
    def long_parts(self) -> int:
        return self.total - (self.size - 1) * self.count

    def start(self, part: Index) -> Index:
        if self.long_parts == self.count:
            return part * self.size
        return part * self.size - v.greatest(part - self.long_parts, 0)

    def parts(self, code: Code, first: Index, stop: Index) -> Iterator[tuple[Index, int]]:
        """(start, length) of parts `first` to `stop - 1`, in one loop for each length."""
        if self.long_parts == self.count:
            yield from ((code.let(part * self.size), self.size) for part in code.each(first, stop))
            return
        for part in code.each(first, v.least(stop, self.long_parts)):
            yield code.let(part * self.size), self.size
        for part in code.each(v.greatest(first, self.long_parts), stop):
            yield code.let(part * (self.size - 1) + self.long_parts), self.size - 1


def _fits(isa: Isa, dot: Dot, rows: int, columns: int) -> bool:
    rows = -(-rows // dot.row_multiple) * dot.row_multiple
    inputs = rows if dot.units_per_load > 1 else 1
    weights = (columns if rows > 1 else 1) * dot.weight_parts
    return rows * columns + inputs + weights + dot.temporaries <= isa.registers


def _cycles(isa: Isa, dot: Dot, rows: int, columns: int) -> float:
    """For one unit. Loads count a little even where they hide behind the arithmetic."""
    rows = -(-rows // dot.row_multiple) * dot.row_multiple
    loads = (rows / dot.units_per_load + columns) * isa.load_cost
    return max(rows * columns * dot.cost, loads, dot.latency) + 0.15 * loads + 0.1


@functools.cache
def choose_tile(
    isa: Isa, dot: Dot, height: int, width: int, vectors: int
) -> tuple[int, Partition, int]:
    """For a grid of pixels and `vectors` of channels: the tile's height, the partition of the width, its vectors.

    A tile is more than one pixel high only where it spans the width.
    """
    shapes = [(1, Partition.at_most(width, size)) for size in range(1, _MOST_ROWS + 1)]
    shapes += [
        (rows, Partition(width, 1))
        for rows in range(2, _MOST_ROWS // width + 1)
        if height % rows == 0
    ]

    def cost(rows: int, cut: Partition, columns: int) -> float:
        lengths = ((cut.size, cut.long_parts), (cut.size - 1, cut.count - cut.long_parts))
        panels = ((columns, vectors // columns), (vectors % columns, vectors % columns > 0))
        return (
            sum(
                m * n * _cycles(isa, dot, rows * size, wide)
                for size, m in lengths
                for wide, n in panels
            )
            / rows
        )

    candidates = [
        (rows, cut, columns)
        for rows, cut in shapes
        for columns in range(1, min(vectors, _MOST_COLUMNS) + 1)
        if _fits(isa, dot, rows * cut.size, columns)
    ]
    return min(candidates, key=lambda candidate: cost(*candidate))


class Tile:
    """Sums in registers, with a row per pixel and a column per vector of channels."""

    def __init__(self, code: Code, dot: Dot, initial: list[Bundle]) -> None:
        self._code, self._dot, self._rows = code, dot, len(initial)
        padded = dot.exchange(code, initial + initial[-1:] * (-len(initial) % dot.row_multiple))
        most_copies = 1 if dot.in_order else _MOST_COPIES
        # A small tile would wait for each sum in turn, so its units go to several copies of it by turns.
        copies = min(
            max(int(dot.latency / (dot.cost * len(padded) * len(padded[0]))), 1), most_copies
        )
        zeros = [[v.like(value, 0) for value in row] for row in padded]
        self._copies = [
            [[Register(code, value) for value in row] for row in start]
            for start in [padded, *[zeros] * (copies - 1)]
        ]

    def multiply(
        self,
        units: int,
        inputs: Callable[[int, Index, int], Expr],
        weights: Callable[[int, Index], Expr],
    ) -> None:
        """Add a run of units. `inputs(row, first unit, count)` and `weights(column, unit)` give the operands."""
        code, dot, rows, columns = (
            self._code,
            self._dot,
            len(self._copies[0]),
            range(len(self._copies[0][0])),
        )
        loads = max(
            min(_PRODUCTS_PER_ITERATION // (rows * len(columns) * dot.units_per_load), 4), 1
        )
        for start, length in code.chunks(units, loads * dot.units_per_load):
            sums, done = self._values(), 0
            while done < length:
                count = 1 << min(length - done, dot.units_per_load).bit_length() - 1
                loaded = [code.let(inputs(row, start + done, count)) for row in range(self._rows)]
                loaded += loaded[-1:] * (rows - self._rows)
                for unit in range(count):
                    turn, factors = (
                        (done + unit) % len(sums),
                        [code.let(weights(c, start + done + unit)) for c in columns],
                    )
                    sums[turn] = dot.step(code, sums[turn], loaded, unit, factors)
                done += count
            for registers, row in zip(
                itertools.chain(*self._copies), itertools.chain(*sums), strict=True
            ):
                for register, value in zip(registers, row, strict=True):
                    register.set(value)

    def _values(self) -> list[list[Bundle]]:
        return [[[register.get() for register in row] for row in copy] for copy in self._copies]

    def sums(self) -> list[Bundle]:
        totals = [
            each(self._code, lambda *parts: functools.reduce(tirx.Add, parts), rows)
            for rows in zip(*self._values(), strict=True)
        ]
        return self._dot.exchange(self._code, totals)[: self._rows]
