"""The choices that shape a matrix product's kernel: its dot product, its tile and its band."""

from dataclasses import dataclass

from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.kernels.blocks.tile_shape import choose_tile_shape
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.loops import Partition

# Each band packs the right matrix anew, which this many rows pay for.
_BAND_ROWS = 128


@dataclass(frozen=True)
class Tiling:
    # The left matrix's rows, cut into tiles, and those cut into bands.
    tiles: Partition
    bands: Partition
    # The vectors of the right matrix's columns in a tile.
    columns: int

    @property
    def band_rows(self) -> int:
        return self.bands.size * self.tiles.size


def choose_dot(isa: Isa, product: MatMul, dtype: str) -> Dot:
    """Bytes widen to 16 bits, in which their zero points can come off."""
    return isa.real_dot(product.in_order) if dtype == "float32" else isa.short_dot()


def suits_matmul(isa: Isa, product: MatMul, dtype: str) -> bool:
    """Packing a panel pays only with vectors. The kernel sums whole units."""
    return isa.has_vectors and product.depth % choose_dot(isa, product, dtype).depth == 0


def choose_tiling(isa: Isa, dot: Dot, product: MatMul) -> Tiling:
    tile = choose_tile_shape(isa, dot, 1, product.rows, product.columns)
    band_tiles = max(_BAND_ROWS // tile.widths.size, 1)
    return Tiling(tile.widths, Partition.at_most(tile.widths.count, band_tiles), tile.columns)
