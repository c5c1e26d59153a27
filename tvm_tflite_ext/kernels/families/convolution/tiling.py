"""The choices that shape a convolution's kernel: its dot product, its tile and its band."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div, power_of_two_from
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, highest, least, product
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.tile_shape import MOST_COLUMNS, TileShape, choose_tile_shape
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.isa.folded_dot import FoldedDot
from tvm_tflite_ext.kernels.language.partitions import Parts, into_bands

# A band's inputs and outputs should fit the first cache, but it needs enough pixels to pay for
# reading the weights.
_BAND_BYTES = 24 << 10
_FEWEST_BAND_PIXELS = 96
# A row that varies is one band up to this many pixels.
_WIDEST_ROW = 256
# From so many products or bytes of weights on, a layer has at least two tasks for threads to share.
_SHARED_PRODUCTS = 1 << 20
_SHARED_BYTES = 256 << 10
# With fewer products for each result, adding up a sum's parts costs what folding it saves.
_FEWEST_FOLDED_TERMS = 8


class Runs(NamedTuple):
    """A window, as stretches of input that are contiguous: its rows if possible, or its taps."""

    rows: int
    per_row: int
    # In elements.
    length: int

    @property
    def total(self) -> int:
        return self.rows * self.per_row


def runs_of(layer: Convolution) -> Runs:
    if layer.groups == 1 and layer.x.dilation == 1:
        return Runs(layer.y.taps, per_row=1, length=layer.x.taps * layer.channels)
    return Runs(layer.y.taps, per_row=layer.x.taps, length=layer.channels // layer.groups)


class Arithmetic(NamedTuple):
    dot: Dot
    # What comes off every weight so that it fits a byte. The kernel adds it back for each pixel.
    excess: int = 0


def choose_arithmetic(isa: Isa, layer: Convolution, weights: Array) -> Arithmetic:
    """`weights` are centered, and their last axis is a run."""
    if weights.dtype == np.float32:
        return Arithmetic(folded_dot(isa, layer) or isa.real_dot(layer.in_order))
    above = max(int(weights.max()) - 127, 0)
    below = min(int(weights.min()) + 128, 0)
    excess = above + below
    # The excess is itself a weight, and is summed once for all channels.
    if excess and (layer.groups > 1 or abs(excess) > 127):
        return Arithmetic(isa.short_dot())
    byte_dot = isa.byte_dot(weights - excess)
    if byte_dot is None:
        return Arithmetic(isa.short_dot())
    return Arithmetic(byte_dot, excess)


def folded_dot(isa: Isa, layer: Convolution) -> FoldedDot | None:
    """For a float layer whose filters fill at most half of the lanes computed at once."""
    if layer.in_order or layer.terms < _FEWEST_FOLDED_TERMS or isa.is_microcontroller:
        return None
    # A filter on a plain signal cancels most of it, and what remains shows the order of the sum.
    if layer.channels == layer.groups:
        return None
    lanes = power_of_two_from(layer.filters // layer.groups)
    depth = min(isa.lanes_at_once // lanes, power_of_two_from(runs_of(layer).length))
    # It needs a load for each unit, so it must save more where one load would serve several.
    least_depth = 2 if isa.float_dot().units_per_load == 1 else 4
    if depth < least_depth:
        return None
    types = "float32", "float32", "float32"
    return FoldedDot(lanes, *types, depth=depth, temporaries=1, sum_parts=depth)


@dataclass(frozen=True)
class Band:
    """The output pixels of one task: whole rows, or a part of rows that may be too long."""

    height: Size
    width: Size
    # Along the width.
    tiles: Size
    # How many bands an image has in each direction.
    count_down: Size
    count_across: Size


@dataclass(frozen=True)
class Tiling:
    tile: TileShape
    band: Band
    # Whether a band's input is first copied to scratch memory, converted and with its padding.
    is_staged: bool


def choose_tiling(
    isa: Isa,
    dot: Dot,
    layer: Convolution,
    source_type: str,
    result_type: str,
    room: int,
    packed_for: tuple[int, ...] = (),
) -> Tiling:
    """`room` is how many bytes the staged input should stay within."""
    panel_filters = layer.filters // layer.groups if packed_for else _widest_panel(dot, layer)
    tile = choose_tile_shape(isa, dot, layer.y.output, layer.x.output, panel_filters, packed_for)
    is_staged = _needs_staging(dot, layer, source_type, room)

    input_bytes = layer.channels * dtypes.item_size(dot.input_type)
    output_bytes = layer.filters * dtypes.item_size(result_type)
    moved_bytes = input_bytes * layer.y.stride * layer.x.stride + output_bytes
    wanted_pixels = max(_BAND_BYTES // moved_bytes, _FEWEST_BAND_PIXELS)
    most_inputs = room // input_bytes if is_staged else None
    band = _choose_band(layer, tile, wanted_pixels, most_inputs)
    tiling = Tiling(tile, band, is_staged)
    is_one_task = highest(product(tasks_of(layer, dot, tiling))) == 1
    is_long = highest(layer.multiply_accumulates) >= _SHARED_PRODUCTS
    if is_one_task and isa.has_vectors and is_long:
        return Tiling(tile, _halved(layer, tile, band), is_staged)
    return tiling


def _widest_panel(dot: Dot, layer: Convolution) -> int:
    """In filters. Threads can share a single pixel only by its panels."""
    filters = layer.filters // layer.groups
    weight_bytes = highest(layer.multiply_accumulates) * dtypes.item_size(dot.weight_type)
    is_worth_sharing = highest(layer.pixels) == 1 and weight_bytes >= _SHARED_BYTES
    fits_one_panel = dot.vectors_for(filters) <= MOST_COLUMNS
    return ceil_div(filters, 2) if is_worth_sharing and fits_one_panel else filters


def _halved(layer: Convolution, tile: TileShape, band: Band) -> Band:
    """The upper or lower half of a band that is the whole image."""
    tiles = layer.y.output // tile.height
    down = into_bands(tiles, ceil_div(highest(tiles), 2))
    return replace(band, height=down.step * tile.height, count_down=down.count)


def _needs_staging(dot: Dot, layer: Convolution, source_type: str, room: int) -> bool:
    if layer.y.is_padded or layer.x.is_padded:
        return True
    if runs_of(layer).length % dot.depth:
        return True  # The last unit of the last run would read past the input.
    if source_type == dot.input_type:
        return False
    # A single pixel is cheap to convert each time it is loaded, should it not fit at 16 bits.
    return highest(layer.pixels) > 1 or 2 * highest(product(layer.input_shape)) <= room


def _fits(layer: Convolution, height: int, width: int, most_inputs: int | None) -> bool:
    """Whether so many output pixels read at most `most_inputs` pixels, if there is a limit."""
    inputs = layer.y.span(height) * layer.x.span(width)
    return most_inputs is None or inputs <= most_inputs


def _choose_band(
    layer: Convolution, tile: TileShape, wanted_pixels: int, most_inputs: int | None
) -> Band:
    widths = tile.widths
    if layer.y.output == 1:
        across = _bands_across(layer, widths, wanted_pixels, most_inputs)
    elif isinstance(widths.count, int):
        across = into_bands(widths.count, widths.count)
    else:
        # Whole rows would take scratch memory for the width's bound, however loose that is.
        across = _bands_across(layer, widths, max(wanted_pixels, _WIDEST_ROW), most_inputs=None)
    width = least(across.step * widths.size, layer.x.output)
    down = _bands_down(layer, tile.height, highest(width), wanted_pixels, most_inputs)
    return Band(down.step * tile.height, width, across.step, down.count, across.count)


def _bands_across(
    layer: Convolution, widths: Parts, wanted_pixels: int, most_inputs: int | None
) -> Parts:
    """A row's tiles, cut into bands."""
    tiles = max(min(wanted_pixels // widths.size, highest(widths.count)), 1)
    while tiles > 1 and not _fits(layer, 1, tiles * widths.size, most_inputs):
        tiles -= 1
    return into_bands(widths.count, tiles)


def _bands_down(
    layer: Convolution, tile_height: int, width: int, wanted_pixels: int, most_inputs: int | None
) -> Parts:
    """A column's tiles, cut into bands."""
    # Rows that two bands share are staged twice, so a band is at least as high as those.
    wanted_height = max(wanted_pixels // width, layer.y.reach - 1)
    tiles = max(wanted_height // tile_height, 1)
    while tiles > 1 and not _fits(layer, tiles * tile_height, width, most_inputs):
        tiles -= 1
    return into_bands(layer.y.output // tile_height, tiles)


class Tasks(NamedTuple):
    """How many there are along each axis."""

    images: Size
    bands_down: Size
    bands_across: Size
    groups: int
    panels: int


def tasks_of(layer: Convolution, dot: Dot, tiling: Tiling) -> Tasks:
    vectors = dot.vectors_for(layer.filters // layer.groups)
    return Tasks(
        images=layer.batch,
        bands_down=tiling.band.count_down,
        bands_across=tiling.band.count_across,
        groups=layer.groups,
        panels=ceil_div(vectors, tiling.tile.columns),
    )
