"""When Winograd's method pays, and the sizes of its tile and its band."""

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, highest, product
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.tile_shape import MatrixTiling, choose_tile_shape, in_bands
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.layout import Strides

# The side of a patch's outputs, of the window, and of the patch's inputs.
OUTPUTS = 2
TAPS = 3
INPUTS = OUTPUTS + TAPS - 1
POSITIONS = INPUTS * INPUTS

_FLOAT_BYTES = 4
# With fewer channels, the transforms cost more than the products save.
_FEWEST_CHANNELS = 16
# Patches that hang over the edge compute outputs for nothing.
_FEWEST_PIXELS_PER_PATCH = 3
# Weights above this size leave the second cache, and then need more patches to pay for their read.
_CACHED_WEIGHT_BYTES = 512 << 10
_FEW_PATCHES = 12
_MANY_PATCHES = 36
# Keeps the patches of a tile out of each other's cache sets.
_SKEW = 16


def patch_grid(layer: Convolution) -> tuple[Size, Size, Size]:
    """How many images there are, and how many patches down and across each."""
    return layer.batch, ceil_div(layer.y.output, OUTPUTS), ceil_div(layer.x.output, OUTPUTS)


def patch_size(channels: int) -> int:
    """The floats of scratch memory that a patch's transformed inputs or sums take."""
    return POSITIONS * channels + _SKEW


def band_strides(channels: int) -> Strides:
    """Of a band's transformed inputs or sums, in scratch memory."""
    return Strides(patch=patch_size(channels), position=channels, channel=1)


def suits_winograd(isa: Isa, layer: Convolution, dtype: str) -> bool:
    if dtype != "float32" or layer.in_order or layer.groups > 1 or not isa.has_vectors:
        return False
    if isa.is_microcontroller:
        return False  # Its transformed weights are four times as large.
    if any((axis.taps, axis.stride, axis.dilation) != (TAPS, 1, 1) for axis in (layer.y, layer.x)):
        return False
    if min(layer.channels, layer.filters) < _FEWEST_CHANNELS:
        return False
    patches, pixels = highest(product(patch_grid(layer))), highest(layer.pixels)
    return _wanted_patches(layer) <= patches <= pixels / _FEWEST_PIXELS_PER_PATCH


def _wanted_patches(layer: Convolution) -> int:
    """In a band."""
    weight_bytes = _FLOAT_BYTES * POSITIONS * layer.channels * layer.filters
    return _FEW_PATCHES if weight_bytes <= _CACHED_WEIGHT_BYTES else _MANY_PATCHES


def choose_tiling(
    isa: Isa, layer: Convolution, room: int, packed_for: tuple[int, ...] = ()
) -> MatrixTiling:
    """A row is a patch. `room` is how many bytes a band's inputs and sums should stay within."""
    patches = product(patch_grid(layer))
    shared_patches = tuple(ceil_div(pixels, OUTPUTS * OUTPUTS) for pixels in packed_for)
    tile = choose_tile_shape(isa, isa.float_dot(), 1, patches, layer.filters, shared_patches)
    input_size = patch_size(layer.channels)
    sums_size = patch_size(tile.columns * isa.lanes)
    fitting_patches = room // (_FLOAT_BYTES * (input_size + sums_size))
    return in_bands(tile, min(_wanted_patches(layer), fitting_patches))
