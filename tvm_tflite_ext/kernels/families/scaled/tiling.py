"""The choices that shape a scaled product's kernel: its tile, its band, and where it widens."""

import dataclasses
from dataclasses import dataclass

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import ScaledProduct
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.tile_shape import (
    MatrixTiling,
    choose_tile_shape,
    in_bands,
)
from tvm_tflite_ext.kernels.isa.base import Isa

# Each band reads all weights, which this many rows pay for.
_BAND_ROWS = 160
# With fewer rows than this, the time goes into reading the weights.
_FEW_ROWS = 12
_FEWEST_SHARED_TILES = 4
# A widened panel must stay in the second cache.
_WIDENED_BYTES = 256 << 10
# For a mask and the shifts.
_DECODING_REGISTERS = 2


@dataclass(frozen=True)
class Tiling:
    matrix: MatrixTiling
    # Whether a panel is widened into scratch memory for a band's tiles, and not by each.
    widens_first: bool
    # The tasks that a band has for each panel. Few panels alone would not divide among threads.
    shares: int


def choose_tiling(isa: Isa, product: ScaledProduct, panels: Panels) -> Tiling:
    dot, rows = panels.dot, highest(product.rows)
    filters = product.filters
    if rows == 1:
        # Each vector of filters is a stream of weights, and memory serves one faster than two.
        # But only a wide vector keeps a single row busy by itself.
        streams = 1 if dot.is_wide else 2
        filters = min(filters, streams * dot.lanes)
    tile = choose_tile_shape(isa, dot, 1, product.rows, filters)

    is_costly = panels.storage.per_item > 1 or dtypes.is_float(dot.weight_type)
    widened_bytes = product.depth * tile.columns * dot.lanes * dtypes.item_size(dot.weight_type)
    widens_first = is_costly and rows >= _FEW_ROWS and widened_bytes <= _WIDENED_BYTES
    if panels.storage.per_item > 1 and not widens_first:
        dot = dataclasses.replace(dot, temporaries=dot.temporaries + _DECODING_REGISTERS)
        tile = choose_tile_shape(isa, dot, 1, product.rows, filters)
    matrix = in_bands(tile, _BAND_ROWS)
    shares = 2 if matrix.bands.size >= _FEWEST_SHARED_TILES else 1
    return Tiling(matrix, widens_first, shares)
