"""When Winograd's method pays, and its schedule."""

import numpy as np

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.families.product.winograd import (
    FAR,
    NEAR,
    TAPS,
    patch_grid,
    patch_size,
    positions_of,
)
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    PanelSource,
    ProductSchedule,
    RowSource,
    Scheduled,
)
from tvm_tflite_ext.schedule.arithmetic import Operands
from tvm_tflite_ext.schedule.bands import in_bands, pays_to_prefetch
from tvm_tflite_ext.schedule.channels import channel_table
from tvm_tflite_ext.schedule.lowering import lowered, of_convolution, of_matrices
from tvm_tflite_ext.schedule.packing import LARGE, packed_later
from tvm_tflite_ext.schedule.tiles import choose_tile_shape

_FLOAT_BYTES = 4
# With fewer channels, the transforms cost more than the products save.
_FEWEST_CHANNELS = 16
# Patches that hang over the edge compute outputs for nothing. A method must still save this much.
_MOST_SHARE_OF_PRODUCTS = {2: 16 / 27, 4: 0.75}
_FEW_PATCHES = 12
_MANY_PATCHES = 36
# Those of a whole layer, which then reads its weights only once.
_FEWEST_PATCHES_IN_ONE_BAND = 16


def _weight_transform(patch: int) -> Array:
    """From three taps to the positions, along either axis."""
    if patch == 2:
        return np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
    points = np.array([0, NEAR, -NEAR, FAR, -FAR])
    distances = points[:, None] - points + np.eye(len(points))
    finite = np.vander(points, TAPS, increasing=True) / distances.prod(1, keepdims=True)
    return np.vstack([finite, [0, 0, 1]])


def choose_patch(
    step: Step, layer: Convolution, isa: Isa, room: int, is_shared: bool
) -> int | None:
    """The side of the largest patch that pays, if any does.

    Weights that are shared by layers of several sizes get the small one, and so a single copy.
    """
    if layer.groups > 1 or layer.in_order or not step.has_constant_weights:
        return None
    # Its transformed weights take two to four times the memory.
    if isa.saves_memory or not isa.has_vectors:
        return None
    if any((axis.taps, axis.stride, axis.dilation) != (TAPS, 1, 1) for axis in (layer.y, layer.x)):
        return None
    is_float = step.operands[0].dtype == "float32"
    if not is_float and not _suits_integers(step, layer, isa):
        return None
    chosen, products = None, highest(layer.pixels) * TAPS * TAPS
    for patch in (2, 4) if is_float and not is_shared else (2,):
        patches = highest(sizes.product(patch_grid(of_convolution(step, layer), patch)))
        is_deep = min(layer.channels, layer.filters) >= _FEWEST_CHANNELS
        saves = patches * positions_of(patch) <= products * _MOST_SHARE_OF_PRODUCTS[patch]
        fewest = _patches_per_band(isa, layer, patch)
        if is_float and patches * patch_size(patch, layer.channels) * _FLOAT_BYTES < room // 2:
            fewest = min(fewest, _FEWEST_PATCHES_IN_ONE_BAND)
        if is_deep and saves and patches >= fewest:
            chosen, products = patch, patches * positions_of(patch)
    return chosen


def _suits_integers(step: Step, layer: Convolution, isa: Isa) -> bool:
    """Whether bytes would be multiplied as 16 bits anyway, and four times a sum fits int32."""
    x, weights, bias, *_ = step.operands
    if x.dtype not in dtypes.BYTES or weights.dtype not in dtypes.BYTES or bias.dtype != "int32":
        return False
    dot = _integer_dot(isa)
    fits = 4 * layer.terms * 255 * 255 < 2**31 and layer.channels % dot.depth == 0
    return dot.input_type == "int16" and fits and fixed(weights.size) < LARGE


def _integer_dot(isa: Isa) -> Dot:
    """The machine's fastest for long sums."""
    return next(dot for dot in isa.dots_for("int32") if not dot.most_units)


def _patches_per_band(isa: Isa, layer: Convolution, patch: int) -> int:
    """How many patches a band needs, to pay for one read of the transformed weights."""
    weight_bytes = _FLOAT_BYTES * positions_of(patch) * layer.channels * layer.filters
    stays_in_l2 = weight_bytes <= isa.l2_bytes // 2
    return _FEW_PATCHES if stays_in_l2 else _MANY_PATCHES


def schedule_winograd(
    step: Step, layer: Convolution, patch: int, isa: Isa, room: int, shared_by: tuple[int, ...]
) -> Scheduled:
    """`room` is how many bytes a band's inputs and sums should stay within."""
    product, (x, weights, *_) = of_convolution(step, layer), step.operands
    is_float = x.dtype == "float32"
    dot = isa.float_dot() if is_float else _integer_dot(isa)
    patches, terms = sizes.product(patch_grid(product, patch)), positions_of(patch) * layer.channels
    shared_patches = tuple(ceil_div(pixels, patch * patch) for pixels in shared_by)
    tile = choose_tile_shape(isa, dot, 1, patches, layer.filters, shared_patches)
    input_bytes = patch_size(patch, layer.channels) * dtypes.item_size(dot.input_type)
    patch_bytes = input_bytes + patch_size(patch, tile.columns * dot.lanes) * _FLOAT_BYTES
    band_patches = min(_patches_per_band(isa, layer, patch), room // patch_bytes)

    tiling = in_bands(of_matrices(1, patches, terms, layer.filters), tile, band_patches)

    operands = Operands(x, layer.input_zero, weights, layer.weight_zero, layer.channels)
    centered = operands.centered_weights().reshape(layer.filters, -1)
    table, rescaling = channel_table(step, isa, dot.lanes, centered, layer.input_zero)
    schedule = ProductSchedule(
        isa=isa,
        row_source=RowSource.WINOGRAD,
        panel_source=PanelSource.STORED,
        finish=Finish.WINOGRAD,
        tiling=tiling,
        panels=Panels(dot, terms // dot.depth, tile.columns, Storage(dot.weight_type)),
        slab=layer.channels,
        patch=patch,
        rescaling=rescaling,
        prefetches=pays_to_prefetch(isa, tiling, weights),
    )

    def transformed() -> Array:
        transform = _weight_transform(patch) * (1 if is_float else 2)
        taps = operands.centered_weights().reshape(layer.filters, TAPS, TAPS, layer.channels)
        exact = np.einsum("ai,fijc,bj->fabc", transform, taps, transform, optimize=True)
        return exact.astype(dot.weight_type)

    matrix = weights.identity, layer.weight_zero, "transformed"
    packed = packed_later(schedule.panels, matrix, (1, layer.filters, 1, terms), transformed)
    return Scheduled(lowered(step, product, packed, table), schedule)
