"""Choosing the register tile of a matrix-like kernel: the fastest by a cost model that fits.

A tile has a row for each pixel, and a column for each vector of output channels.
"""

import collections
import functools
from collections.abc import Iterator, Mapping

from tvm_tflite_ext.base.sizes import Size, evaluate, symbols_in
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.partitions import Partition, Parts, into_tiles
from tvm_tflite_ext.kernels.schedules import TileShape

_MOST_ROWS = 12
MOST_COLUMNS = 8
# Loads count a little even where they hide behind the arithmetic, and so does the loop itself.
_EXPOSED_SHARE_OF_LOADS = 0.15
_LOOP_CYCLES = 0.1
# Each size of tile is code of its own, to compile and to fetch. A further one must save this share.
_SHARE_PER_TILE_SIZE = 0.003
# Rows of twelve bytes are narrowed and stored in pieces, partly lane by lane.
_FOR_TWELVE_BYTES = 1.1
# A width that varies is judged where its symbols are at these shares of their bounds.
_SAMPLED_SHARES = (1, 0.83, 0.67, 0.5, 0.37, 0.25, 0.13)


@functools.cache
def choose_tile_shape(
    isa: Isa,
    dot: Dot,
    height: Size,
    width: Size,
    channels: int,
    shared_by: tuple[int, ...] = (),
    most_columns: int = MOST_COLUMNS,
) -> TileShape:
    """For a grid of pixels with that many output channels.

    The columns decide how weights are packed. So where they are `shared_by` layers of these numbers
    of pixels, all take the columns that slow them least.
    """
    vectors = dot.vectors_for(channels)
    fastest = _fastest_by_columns(isa, dot, height, width, vectors)
    if not shared_by:
        return next(shape for columns, shape in fastest.items() if columns <= most_columns)
    slowdowns: dict[int, float] = collections.defaultdict(float)
    for pixels in shared_by:
        shapes = _fastest_by_columns(isa, dot, 1, pixels, vectors).values()
        cycles = {shape.columns: _cycles_per_row(isa, dot, shape, vectors) for shape in shapes}
        for columns in cycles:
            slowdowns[columns] += cycles[columns] / min(cycles.values())
    return fastest[min(slowdowns, key=slowdowns.__getitem__)]


def _fastest_by_columns(
    isa: Isa, dot: Dot, height: Size, width: Size, vectors: int
) -> dict[int, TileShape]:
    """The fastest of all comes first."""
    fitting = [
        shape
        for shape in _shapes(height, width, vectors)
        if registers_needed(dot, shape.rows, shape.columns) <= isa.registers
    ]
    fastest: dict[int, TileShape] = {}
    for shape in sorted(fitting, key=lambda shape: _cycles_per_row(isa, dot, shape, vectors)):
        fastest.setdefault(shape.columns, shape)
    return fastest


def _shapes(height: Size, width: Size, vectors: int) -> Iterator[TileShape]:
    """Of two that cost the same, the earlier wins."""
    column_counts = range(1, min(vectors, MOST_COLUMNS) + 1)
    for tile_width in range(1, _MOST_ROWS + 1):
        widths = into_tiles(width, tile_width)
        for columns in column_counts:
            yield TileShape(1, widths, columns)
    if not isinstance(width, int):
        return
    for tile_height in range(2, _MOST_ROWS // width + 1):
        if height % tile_height == 0:
            for columns in column_counts:
                yield TileShape(tile_height, Partition(width, 1), columns)


def most_rows(isa: Isa, dot: Dot, columns: int) -> int:
    counts = range(1, _MOST_ROWS + 1)
    return max(rows for rows in counts if registers_needed(dot, rows, columns) <= isa.registers)


def registers_needed(dot: Dot, rows: int, columns: int) -> int:
    rows = dot.computed_rows(rows)
    sums = rows * columns
    # An input that serves several units stays in its register; any other is used at once.
    inputs = rows if dot.units_per_load > 1 else 1
    # Likewise a weight that serves several rows.
    held_columns = columns if rows > 1 else 1
    return sums + inputs + held_columns * dot.weight_parts + dot.temporaries


def _cycles_per_row(isa: Isa, dot: Dot, shape: TileShape, vectors: int) -> float:
    """To add one unit to every channel of one row of pixels."""
    whole_panels, last_columns = divmod(vectors, shape.columns)
    panels_by_columns = {shape.columns: whole_panels}
    if last_columns:
        panels_by_columns[last_columns] = 1
    cycles_by_size = [
        tiles * panels * _tile_cycles(isa, dot, shape.height * width, columns)
        for width, tiles in _tiles_by_width(shape.widths).items()
        for columns, panels in panels_by_columns.items()
        if tiles
    ]
    if dot.depth >= 4 and not dot.is_wide and shape.columns == 3:
        cycles_by_size = [cycles * _FOR_TWELVE_BYTES for cycles in cycles_by_size]
    for_code = 1 + _SHARE_PER_TILE_SIZE * len(cycles_by_size)
    return sum(cycles_by_size) * for_code / shape.height


@functools.lru_cache(maxsize=_MOST_ROWS)
def _tiles_by_width(widths: Parts) -> Mapping[int, float]:
    """How many a row has. Rows that vary are counted per pixel, so that short ones weigh alike."""
    if isinstance(widths, Partition):
        return {widths.size: widths.long_parts, widths.size - 1: widths.short_parts}
    tiles: dict[int, float] = collections.defaultdict(float)
    symbols = symbols_in(widths.total)
    for share in _SAMPLED_SHARES:
        values = {each: max(round(share * each.high), each.low) for each in symbols}
        pixels = max(evaluate(widths.total, values), 1)
        whole, rest = divmod(pixels, widths.size)
        tiles[widths.size] += whole / pixels
        for digit in range(rest.bit_length()):
            tiles[1 << digit] += (rest >> digit & 1) / pixels
    return tiles


def _tile_cycles(isa: Isa, dot: Dot, rows: int, columns: int) -> float:
    """To add one unit to one tile."""
    rows = dot.computed_rows(rows)
    arithmetic = rows * columns * dot.cost
    loads = (rows / dot.units_per_load + columns) * isa.load_cost
    return max(arithmetic, loads, dot.latency) + _EXPOSED_SHARE_OF_LOADS * loads + _LOOP_CYCLES
