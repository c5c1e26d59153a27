"""A thread's share of a grid of tasks, as nested loops.

`Code.tasks` is one flat loop. Here a kernel can work between two levels, such as filling scratch
memory once for all the tasks within.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.sizes import Size, product
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, least, quotient
from tvm_tflite_ext.kernels.language.types import Index
from tvm_tflite_ext.kernels.language.variables import as_index


@dataclass(frozen=True)
class Tasks:
    """The positions of `grid` from the first of the `ends` up to the second, or else all."""

    code: Code
    grid: tuple[Size, ...]
    ends: tuple[Index, Index] | None = None

    @staticmethod
    def of_thread(code: Code, grid: Sequence[Size], is_shared: bool) -> Iterator[Tasks]:
        """Yields those of the calling thread, if it has any."""
        if not is_shared or product(grid) == 1:
            yield Tasks(code, tuple(grid))
            return
        first, stop = code.share(grid)
        with code.when(first < stop):
            yield Tasks(code, tuple(grid), (first, stop))

    def outer(self, axes: int = 1) -> tuple[Index, Index]:
        """The first position of the outermost axes that has a task here, and the one past them."""
        count = product(self.grid[:axes])
        if self.ends is None or count == 1:
            return 0, as_index(count)
        first, stop = self.ends
        inner = sizes.greatest(product(self.grid[axes:]), 1)
        last = quotient(stop - 1, inner)
        return self.code.let(quotient(first, inner)), self.code.let(last + 1)

    def within(self, number: Index, axes: int = 1) -> Tasks:
        """Those at one position of the outermost axes, as a grid of the other axes."""
        code, grid = self.code, self.grid[axes:]
        if self.ends is None or product(grid) == 1:
            return Tasks(code, grid)
        count = as_index(product(grid))
        first, stop = (end - number * count for end in self.ends)
        return Tasks(code, grid, (code.let(greatest(first, 0)), code.let(least(stop, count))))

    def each(self, axes: int = 1) -> Iterator[tuple[list[Index], Tasks]]:
        """A loop over the outermost axes, which gives their coordinates and the tasks within."""
        code, (first, stop) = self.code, self.outer(axes)
        for number, coordinates in code.walk(code.each(first, stop), first, self.grid[:axes]):
            yield [code.let(each) for each in coordinates], self.within(number, axes)
