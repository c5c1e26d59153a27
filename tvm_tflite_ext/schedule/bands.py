"""Cutting a product's tiles into bands, which stay in the cache while the panels pass by."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import highest, least
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.partitions import into_bands
from tvm_tflite_ext.kernels.schedules import TileShape, Tiling

# A row that varies is one band up to this many pixels.
_WIDEST_ROW = 256
# For each band that reads them. Fewer are likely to be in the cache from the run before.
_FEWEST_PREFETCHED_BYTES = 32 << 10


def in_bands(
    product: Product, tile: TileShape, wanted_pixels: int, most_inputs: int | None = None
) -> Tiling:
    """A band is whole rows, or a part of one that is too long. It has at least one tile.

    If there is a limit, its windows should cover at most `most_inputs` pixels.
    """
    widths = tile.widths

    def fits(height: int, width: int) -> bool:
        inputs = product.y.span(height) * product.x.span(width)
        return most_inputs is None or inputs <= most_inputs

    if product.y.output == 1:
        tiles_across = max(min(wanted_pixels // widths.size, highest(widths.count)), 1)
        while tiles_across > 1 and not fits(1, tiles_across * widths.size):
            tiles_across -= 1
    elif isinstance(widths.count, int):
        tiles_across = widths.count
    else:
        # Whole rows would take scratch memory for the width's bound, however loose that is.
        tiles_across = min(max(wanted_pixels, _WIDEST_ROW) // widths.size, highest(widths.count))
    across = into_bands(widths.count, tiles_across)

    width = highest(least(across.step * widths.size, widths.total))
    # Rows that two bands share are staged twice, so a band is at least as high as those.
    wanted_height = max(wanted_pixels // width, product.y.reach - 1)
    tiles_down = max(wanted_height // tile.height, 1)
    while tiles_down > 1 and not fits(tiles_down * tile.height, width):
        tiles_down -= 1
    down = into_bands(product.y.output // tile.height, tiles_down)
    return Tiling(product.batch, tile, down, across)


def widened_panel_fits(isa: Isa, dot: Dot, units: int, columns: int) -> bool:
    """Whether the second cache holds it beside a band. If not, each tile should widen its own."""
    panel_bytes = units * columns * dot.operand_size * dtypes.item_size(dot.weight_type)
    return panel_bytes <= isa.l2_bytes // 4


def pays_to_prefetch(isa: Isa, tiling: Tiling, weights: Buffer) -> bool:
    """Whether the weights come from beyond the second cache for a good share of the bands."""
    bands = highest(tiling.images * tiling.down.count * tiling.across.count)
    are_far = weights.bytes > min(isa.l2_bytes // 2, bands * _FEWEST_PREFETCHED_BYTES)
    # A single pixel reads them in one stream, which the CPU follows by itself.
    has_pixels = highest(tiling.band_height * tiling.band_width) > 1
    return isa.lanes >= 8 and weights.data is not None and are_far and has_pixels
