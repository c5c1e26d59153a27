"""The choices that shape a matrix product's kernel: its dot product, its tile and its band."""

from tvm_tflite_ext.base.sizes import Size, highest, may_be_equal
from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.kernels.blocks.tile_shape import MatrixTiling, choose_tile_shape, in_bands
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot

# Each band packs the right matrix anew, which this many rows pay for.
_BAND_ROWS = 128
# A depth that varies is packed this much at a time, so that its bound takes no scratch memory.
_SLAB_DEPTH = 1024


def choose_dot(isa: Isa, product: MatMul, dtype: str) -> Dot:
    """Bytes widen to 16 bits, in which their zero points can come off."""
    return isa.real_dot(product.in_order) if dtype == "float32" else isa.short_dot()


def suits_matmul(isa: Isa, product: MatMul, dtype: str) -> bool:
    """A depth that never fills whole units stays plain. So does any on a fast scalar CPU."""
    left_over = product.depth % choose_dot(isa, product, dtype).depth
    return (isa.has_vectors or isa.is_microcontroller) and may_be_equal(left_over, 0)


def choose_tiling(isa: Isa, dot: Dot, product: MatMul) -> MatrixTiling:
    tile = choose_tile_shape(isa, dot, 1, product.rows, highest(product.columns))
    return in_bands(tile, _BAND_ROWS)


def slab_depth(depth: Size) -> int:
    """The most of the depth that is packed at once."""
    return depth if isinstance(depth, int) else min(highest(depth), _SLAB_DEPTH)
