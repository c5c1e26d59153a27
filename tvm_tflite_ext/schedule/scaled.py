"""The schedules of a language model's dense layers, and of lookups in a table of such weights.

The weights are panels of one column, which does not depend on the tile. So layers of any number of
rows share one copy, a lookup can read it too, and a single row streams it from start to end.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.ir.primitives import Gather, ScaledProduct
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    LookupSchedule,
    PanelSource,
    ProductSchedule,
    RowSource,
    Scheduled,
)
from tvm_tflite_ext.schedule.bands import in_bands, pays_to_prefetch, widened_panel_fits
from tvm_tflite_ext.schedule.lowering import lowered, of_matrices, on_images
from tvm_tflite_ext.schedule.packing import LARGE, bits_for, packed_later
from tvm_tflite_ext.schedule.tiles import choose_tile_shape

# Each band reads all weights, which this many rows pay for.
_BAND_ROWS = 160
# With fewer rows than this, the time goes into reading the weights.
_FEW_ROWS = 12
# From this many tiles on, a band has two tasks for each panel. Few panels would not divide evenly.
_FEWEST_SHARED_TILES = 4
# For a mask and the shifts.
_DECODING_REGISTERS = 2
# What a tile may take of 32 registers, where each of its sums needs another for its total.
_REGISTERS_BESIDE_TOTALS = 18
# A lookup in a table of its own decodes this many weights at once.
_DECODED_AT_ONCE = 32


def schedule_scaled(step: Step, scaled: ScaledProduct, isa: Isa) -> Scheduled | None:
    panels = _choose_panels(step, scaled, isa)
    if panels is None:
        return None
    (x, weights, *factors), dot, rows = step.operands, panels.dot, highest(scaled.rows)
    filters = scaled.filters
    if rows == 1:
        # Each vector of filters is a stream of weights, and memory serves one faster than two.
        # But only a wide vector keeps a single row busy by itself.
        filters = min(filters, (1 if dot.is_wide else 2) * dot.lanes)
    block = _block_of(dot, scaled)
    has_totals = scaled.depth > block
    tiled_isa = _beside_totals(isa) if has_totals and dot.is_wide and rows > 1 else isa
    tile = choose_tile_shape(tiled_isa, dot, 1, scaled.rows, filters)

    is_narrow = panels.storage.per_item > 1
    is_costly = is_narrow or (dtypes.is_float(dot.weight_type) and weights.dtype == "int8")
    fits = widened_panel_fits(isa, dot, panels.units, tile.columns)
    is_widened = is_costly and rows >= _FEW_ROWS and fits
    if is_narrow and not is_widened:
        decoding = replace(dot, temporaries=dot.temporaries + _DECODING_REGISTERS)
        tile = choose_tile_shape(tiled_isa, decoding, 1, scaled.rows, filters)

    product = of_matrices(1, scaled.rows, scaled.depth, scaled.filters)
    tiling = in_bands(product, tile, _BAND_ROWS)
    is_streamed = tiling.across.size == 1 and isa.has_vectors and isa.l1_bytes > 0
    schedule = ProductSchedule(
        isa=isa,
        row_source=RowSource.IN_PLACE if x.dtype == dot.input_type else RowSource.STAGED,
        panel_source=PanelSource.WIDENED if is_widened else PanelSource.STORED,
        finish=Finish.SCALED,
        tiling=tiling,
        panels=panels,
        block=block,
        has_zeros=scaled.has_zeros,
        shares=2 if isa.has_threads and tiling.across.size >= _FEWEST_SHARED_TILES else 1,
        prefetches=is_streamed or pays_to_prefetch(isa, tiling, weights),
    )
    tables = (_packed_factors(each, scaled, isa, dot) for each in factors)
    product = replace(product, in_order=scaled.in_order)
    return Scheduled(lowered(on_images(step), product, _packed(weights, panels), *tables), schedule)


def _beside_totals(isa: Isa) -> Isa:
    """Sums that are scaled block by block each have a total. With 32 registers, both fit."""
    return replace(isa, registers=_REGISTERS_BESIDE_TOTALS) if isa.registers >= 32 else isa


def _block_of(dot: Dot, scaled: ScaledProduct) -> int:
    """How many products are summed before they are scaled."""
    if dot.most_units is None:
        return scaled.block_size
    lengths = range(dot.most_units * dot.depth, 0, -1)
    return next(length for length in lengths if scaled.block_size % length == 0)


def _choose_panels(step: Step, scaled: ScaledProduct, isa: Isa) -> Panels | None:
    """None for weights that are computed or wider than the input, or that no dot product suits."""
    x, weights = step.operands[:2]
    if not step.has_constant_weights or weights.dtype not in ("int8", x.dtype):
        return None
    matrix = weights.elements.reshape(scaled.filters, scaled.depth)

    def suits(dot: Dot) -> bool:
        # Scaling a block in several parts would round otherwise.
        keeps_order = not scaled.in_order or _block_of(dot, scaled) == scaled.block_size
        fits = np.can_cast(x.dtype, dot.input_type) and scaled.block_size % dot.depth == 0
        return fits and keeps_order and dot.takes(matrix, scaled.block_size)

    is_float = dtypes.is_float(x.dtype)
    dots = isa.dots_for(x.dtype if is_float else "int32")
    dot = next(
        filter(suits, [isa.float_dot(in_order=True)] if is_float and scaled.in_order else dots),
        None,
    )
    if dot is None:
        return None
    if weights.dtype != "int8":
        return Panels(dot, scaled.depth // dot.depth, 1, Storage(weights.dtype))
    storage, excess = Storage.of_integers(bits_for(matrix), dot.part_size), 0
    if not is_float and (storage.offset or dot.weight_type == "uint8"):
        # The weights stay unsigned in registers, and the sums make up for that.
        storage, excess = Storage("uint8", storage.per_item), -(1 << (storage.bits - 1))
    return Panels(dot, scaled.depth // dot.depth, 1, storage, excess)


def _packed(matrix: Buffer, panels: Panels) -> Buffer:
    length = panels.units * panels.dot.depth
    shape = (1, fixed(matrix.size) // length, 1, length)
    return packed_later(panels, matrix.identity, shape, lambda: matrix.elements)


def _packed_factors(factors: Buffer, scaled: ScaledProduct, isa: Isa, dot: Dot) -> Buffer:
    """Scales or zero points, as panels with one column whose units are the blocks."""
    stays_narrow = isa.converts_halves and factors.dtype == "float16"
    dtype = factors.dtype if stays_narrow else scaled.dtype
    one_each = Dot("none", dtype, dtype, dtype, lanes=dot.lanes)
    return _packed(factors, Panels(one_each, scaled.blocks, 1, Storage(dtype)))


def schedule_lookup(
    step: Step, gather: Gather, isa: Isa, sharers: Sequence[Step]
) -> Scheduled | None:
    """`sharers` have the table for weights, as a language model's last layer often does."""
    table, indices = step.operands
    panels = _table_panels(table, gather, isa, sharers) if gather.outer == 1 else None
    if panels is None:
        return None
    packed = replace(step, operands=[_packed(table, panels), indices])
    return Scheduled(packed, LookupSchedule(isa=isa, panels=panels))


def _table_panels(
    table: Buffer, gather: Gather, isa: Isa, sharers: Sequence[Step]
) -> Panels | None:
    """Those of a product that reads the table too, or else row after row, if that is narrower."""
    for step in sharers:
        scaled = step.primitive
        if isinstance(scaled, ScaledProduct) and scaled.depth == gather.inner:
            return _choose_panels(step, scaled, isa)
    if table.data is None or table.dtype != "int8" or table.data.size < LARGE:
        return None
    width = fixed(gather.inner)
    unit = math.gcd(width, _DECODED_AT_ONCE)
    storage = Storage.of_integers(bits_for(table.data), unit)
    if storage.per_item == 1:
        return None
    return Panels(Dot("none", "int8", "int8", "int32", depth=unit), width // unit, 1, storage)
