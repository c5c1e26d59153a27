"""Choosing the register tile of a matrix-like kernel: the fastest by a cost model that fits.

A tile has a row for each pixel, and a column for each vector of output channels.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.loops import Partition

_MOST_ROWS = 12
_MOST_COLUMNS = 8
# Loads count a little even where they hide behind the arithmetic, and so does the loop itself.
_EXPOSED_SHARE_OF_LOADS = 0.15
_LOOP_CYCLES = 0.1


@dataclass(frozen=True)
class TileShape:
    # In pixels. A tile is more than one high only where it spans the width.
    height: int
    # A row of pixels, cut into tiles.
    widths: Partition
    columns: int

    @property
    def rows(self) -> int:
        return self.height * self.widths.size


@dataclass(frozen=True)
class MatrixTiling:
    """The rows of a matrix, cut into tiles, and those cut into bands."""

    tiles: Partition
    bands: Partition
    columns: int

    @property
    def band_rows(self) -> int:
        return self.bands.size * self.tiles.size


def in_bands(tile: TileShape, most_rows: int) -> MatrixTiling:
    """A band has at least one tile."""
    tiles = tile.widths
    band_tiles = max(most_rows // tiles.size, 1)
    return MatrixTiling(tiles, Partition.at_most(tiles.count, band_tiles), tile.columns)


@functools.cache
def choose_tile_shape(isa: Isa, dot: Dot, height: int, width: int, channels: int) -> TileShape:
    """For a grid of pixels with that many output channels."""
    vectors = dot.vectors_for(channels)
    fitting = [
        shape
        for shape in _shapes(height, width, vectors)
        if registers_needed(dot, shape.rows, shape.columns) <= isa.registers
    ]
    return min(fitting, key=lambda shape: _cycles_per_row(isa, dot, shape, vectors))


def _shapes(height: int, width: int, vectors: int) -> Iterator[TileShape]:
    """Of two that cost the same, the earlier wins."""
    column_counts = range(1, min(vectors, _MOST_COLUMNS) + 1)
    for tile_width in range(1, _MOST_ROWS + 1):
        for columns in column_counts:
            yield TileShape(1, Partition.at_most(width, tile_width), columns)
    for tile_height in range(2, _MOST_ROWS // width + 1):
        if height % tile_height == 0:
            for columns in column_counts:
                yield TileShape(tile_height, Partition(width, 1), columns)


def computed_rows(dot: Dot, rows: int) -> int:
    """With those that only fill up an instruction."""
    return ceil_div(rows, dot.row_multiple) * dot.row_multiple


def registers_needed(dot: Dot, rows: int, columns: int) -> int:
    rows = computed_rows(dot, rows)
    sums = rows * columns
    # An input that serves several units stays in its register; any other is used at once.
    inputs = rows if dot.units_per_load > 1 else 1
    # Likewise a weight that serves several rows.
    held_columns = columns if rows > 1 else 1
    return sums + inputs + held_columns * dot.weight_parts + dot.temporaries


def _cycles_per_row(isa: Isa, dot: Dot, shape: TileShape, vectors: int) -> float:
    """To add one unit to every channel of one row of pixels."""
    widths = shape.widths
    whole_panels, last_columns = divmod(vectors, shape.columns)
    tiles_by_width = {widths.size: widths.long_parts, widths.size - 1: widths.short_parts}
    panels_by_columns = {shape.columns: whole_panels}
    if last_columns:
        panels_by_columns[last_columns] = 1
    cycles = sum(
        tiles * panels * _tile_cycles(isa, dot, shape.height * width, columns)
        for width, tiles in tiles_by_width.items()
        for columns, panels in panels_by_columns.items()
    )
    return cycles / shape.height


def _tile_cycles(isa: Isa, dot: Dot, rows: int, columns: int) -> float:
    """To add one unit to one tile."""
    rows = computed_rows(dot, rows)
    arithmetic = rows * columns * dot.cost
    loads = (rows / dot.units_per_load + columns) * isa.load_cost
    return max(arithmetic, loads, dot.latency) + _EXPOSED_SHARE_OF_LOADS * loads + _LOOP_CYCLES
