"""The loop nest of every matrix product.

for each band of rows, and each panel of filters:          (shared among threads)
    for each slab of the terms, of which there is usually one:
        for each tile of the band:
            sums[row, vector] += inputs[row, term] * weights[term, vector]
            hand the sums to the finish

A band stays in the cache while the panels pass by. The rows own the innermost loop, so a matrix
unit whose sums are no vector registers can bring its own, as `GatheredRows` does.
"""

import abc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeVar

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.kernels.language.indices import least, quotient
from tvm_tflite_ext.kernels.language.partitions import into_chunks
from tvm_tflite_ext.kernels.language.tasks import Tasks
from tvm_tflite_ext.kernels.language.types import Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index

# The parts of one product agree on how they describe these.
Band = TypeVar("Band")
Tile = TypeVar("Tile")
Panel = TypeVar("Panel")


class Filters(NamedTuple):
    """Those of a panel, counted within their group. `width` is an int unless it can vary."""

    start: Index
    width: Index


class Slab(NamedTuple):
    """A stretch of each run of the terms."""

    start: Index
    length: Extent


class Rows(abc.ABC, Generic[Band, Tile]):
    @abc.abstractmethod
    def bands(self) -> Iterator[tuple[Band, Tasks]]:
        """Each band and group, with the tasks within. Their axes are the panels and the shares."""

    @abc.abstractmethod
    def slabs(self, band: Band) -> Iterator[Slab]:
        """The band's inputs for a slab are ready when it is yielded."""

    @abc.abstractmethod
    def tiles(self, band: Band, shares: Tasks) -> Iterator[Tile]:
        """Those of the band that these shares cover."""


class PanelSupply(abc.ABC, Generic[Band, Panel]):
    # The filters of a group, and of a whole panel.
    filters: Size
    width: int

    @abc.abstractmethod
    def open(self, band: Band, filters: Filters, slab: Slab) -> Iterator[Panel]:
        """Makes the weights ready. A width that varies comes in several pieces of known widths."""


class Finisher(abc.ABC, Generic[Band, Tile, Panel]):
    @contextmanager
    def around(self, band: Band, filters: Filters) -> Iterator[None]:
        """What comes before and after all slabs and tiles of a panel."""
        yield

    @abc.abstractmethod
    def compute(self, tile: Tile, panel: Panel) -> None:
        """Has the rows multiply a tile, from sums that it gives them, and takes the result."""


def multiply(
    rows: Rows[Band, Tile], panels: PanelSupply[Band, Panel], finish: Finisher[Band, Tile, Panel]
) -> None:
    for band, tasks in rows.bands():
        for filters, shares in _each_panel(tasks, panels.filters, panels.width):
            with finish.around(band, filters):
                for slab in rows.slabs(band):
                    for panel in panels.open(band, filters, slab):
                        for tile in rows.tiles(band, shares):
                            finish.compute(tile, panel)


def _each_panel(tasks: Tasks, filters: Size, width: int) -> Iterator[tuple[Filters, Tasks]]:
    code = tasks.code
    if isinstance(filters, int):
        for start, count in into_chunks(filters, width).parts(code, *tasks.outer()):
            yield Filters(start, count), tasks.within(quotient(start, width))
        return
    for (number,), shares in tasks.each():
        start = code.let(number * width)
        yield Filters(start, code.let(least(as_index(filters) - start, width))), shares
