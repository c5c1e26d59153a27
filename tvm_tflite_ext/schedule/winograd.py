"""When Winograd's method pays, and its schedule."""

import numpy as np

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.families.product.winograd import (
    OUTPUTS,
    POSITIONS,
    TAPS,
    patch_grid,
    patch_size,
)
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    PanelSource,
    ProductSchedule,
    RowSource,
    Scheduled,
)
from tvm_tflite_ext.schedule.bands import in_bands
from tvm_tflite_ext.schedule.channels import channel_table
from tvm_tflite_ext.schedule.lowering import lowered, of_convolution, of_matrices
from tvm_tflite_ext.schedule.packing import packed_later
from tvm_tflite_ext.schedule.tiles import choose_tile_shape

# From three taps to four positions, along either axis.
_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
_FLOAT_BYTES = 4
# With fewer channels, the transforms cost more than the products save.
_FEWEST_CHANNELS = 16
# Patches that hang over the edge compute outputs for nothing.
_FEWEST_PIXELS_PER_PATCH = 3
_FEW_PATCHES = 12
_MANY_PATCHES = 36


def pays(step: Step, layer: Convolution, isa: Isa) -> bool:
    is_float = step.operands[0].dtype == "float32" and not layer.in_order
    if not is_float or layer.groups > 1 or not step.has_constant_weights:
        return False
    # Its transformed weights take nearly twice the memory.
    if isa.saves_memory or not isa.has_vectors:
        return False
    if any((axis.taps, axis.stride, axis.dilation) != (TAPS, 1, 1) for axis in (layer.y, layer.x)):
        return False
    if min(layer.channels, layer.filters) < _FEWEST_CHANNELS:
        return False
    patches = highest(sizes.product(patch_grid(of_convolution(step, layer))))
    return (
        _patches_per_band(isa, layer) <= patches <= highest(layer.pixels) / _FEWEST_PIXELS_PER_PATCH
    )


def _patches_per_band(isa: Isa, layer: Convolution) -> int:
    """How many patches a band needs, to pay for one read of the transformed weights."""
    weight_bytes = _FLOAT_BYTES * POSITIONS * layer.channels * layer.filters
    stays_in_l2 = weight_bytes <= isa.l2_bytes // 2
    return _FEW_PATCHES if stays_in_l2 else _MANY_PATCHES


def schedule_winograd(
    step: Step, layer: Convolution, isa: Isa, room: int, shared_by: tuple[int, ...]
) -> Scheduled:
    """`room` is how many bytes a band's inputs and sums should stay within."""
    product, dot, weights = of_convolution(step, layer), isa.float_dot(), step.operands[1]
    patches, terms = sizes.product(patch_grid(product)), POSITIONS * layer.channels
    shared_patches = tuple(ceil_div(pixels, OUTPUTS * OUTPUTS) for pixels in shared_by)
    tile = choose_tile_shape(isa, dot, 1, patches, layer.filters, shared_patches)
    patch_bytes = _FLOAT_BYTES * (patch_size(layer.channels) + patch_size(tile.columns * dot.lanes))
    band_patches = min(_patches_per_band(isa, layer), room // patch_bytes)
    schedule = ProductSchedule(
        isa=isa,
        row_source=RowSource.WINOGRAD,
        panel_source=PanelSource.STORED,
        finish=Finish.WINOGRAD,
        tiling=in_bands(of_matrices(1, patches, terms, layer.filters), tile, band_patches),
        panels=Panels(dot, terms, tile.columns, Storage(dot.weight_type)),
        slab=layer.channels,
    )

    def transformed() -> Array:
        taps = weights.elements.reshape(layer.filters, TAPS, TAPS, layer.channels)
        exact = np.einsum("ai,fijc,bj->fabc", _TRANSFORM, taps, _TRANSFORM, optimize=True)
        return exact.astype(np.float32)

    matrix = weights.identity, "transformed"
    packed = packed_later(schedule.panels, matrix, (1, layer.filters, 1, terms), transformed)
    table, _ = channel_table(step, isa, dot.lanes, weights=None, zero=0)
    return Scheduled(lowered(step, product, packed, table), schedule)
