"""The choices that shape a depthwise kernel: its dot product and its tile.

Where a dot product takes several values per lane, they come from neighbouring rows of the window.
Such a set of rows is a group.
"""

from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed, highest
from tvm_tflite_ext.ir.primitives import Depthwise, Sweep
from tvm_tflite_ext.kernels.blocks.geometry import POINT
from tvm_tflite_ext.kernels.blocks.operands import is_exact_in
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.partitions import Partition, Parts, into_tiles

_MOST_WIDTH = 8
# A row of the window is unrolled, and so are the tiles that touch the padding.
_MOST_UNROLLED_COLUMNS = 64
# In a row that varies, the constant that stands for padding is as long as a tile's windows.
_LONGEST_REACH = 4096
# The groups are unrolled too while a tile has at most this many products.
_MOST_UNROLLED_PRODUCTS = 160
# The taps of a row whose weights should stay in registers while the input's columns pass by.
_HELD_TAPS = 3


@dataclass(frozen=True)
class Tiling:
    # A tile is `height` rows of pixels, a part of `widths` wide, with `vectors` of channels.
    height: int
    widths: Parts
    vectors: int
    groups: int
    unrolls_groups: bool


def suits_depthwise(layer: Depthwise) -> bool:
    """Whether what the kernel unrolls is short enough."""
    # A single column becomes a row.
    row = layer.y if layer.x == POINT else layer.x
    if not are_fixed(row):
        return row.taps <= _MOST_UNROLLED_COLUMNS and row.reach <= _LONGEST_REACH
    return max(row.taps, fixed(row.before), fixed(_padding_after(row))) <= _MOST_UNROLLED_COLUMNS


def _padding_after(axis: Sweep) -> Size:
    """Negative where the last inputs are left over."""
    return axis.span(axis.output) - axis.before - axis.size


def choose_dot(isa: Isa, layer: Depthwise, weights: Array) -> Dot:
    """`weights` are centered."""
    if weights.dtype == np.float32:
        return isa.real_dot(layer.in_order)
    byte_dot = isa.depthwise_dot()
    if byte_dot is not None and is_exact_in(weights, "int8"):
        return byte_dot
    return isa.short_dot()


def choose_tiling(isa: Isa, dot: Dot, layer: Depthwise) -> Tiling:
    """The widest tile whose sums stay in registers beside the weights and one input column."""
    height = _tile_height(dot, layer.y)
    vectors = min(dot.side_by_side, dot.vectors_for(layer.channels))
    free_registers = isa.registers - reserved_registers(isa, dot, layer, height, vectors)
    width = min(max(free_registers // (height * vectors), 1), _MOST_WIDTH)
    widths = into_tiles(layer.x.output, width)
    groups = dot.units_for(layer.y.taps)
    products = groups * layer.x.taps * height * widths.size * vectors
    return Tiling(height, widths, vectors, groups, products <= _MOST_UNROLLED_PRODUCTS)


def _tile_height(dot: Dot, axis: Sweep) -> int:
    """Two where the last group has room for the input row that the next output row adds."""
    has_room = axis.taps % dot.depth != 0
    shares_rows = axis.stride == axis.dilation == 1 and highest(axis.output) > 1
    return 2 if has_room and shares_rows and 1 < axis.taps < 8 else 1


def reserved_registers(isa: Isa, dot: Dot, layer: Depthwise, height: int, vectors: int) -> int:
    """Those that do not hold sums."""
    # With few registers, a second row's weights are better read from memory each time.
    held_rows = height if isa.registers > 16 else 1
    weights = min(layer.x.taps, _HELD_TAPS) * vectors * held_rows
    loading = 1
    interleaving = 1 if dot.depth > 1 else 0
    return weights + vectors + loading + interleaving + dot.temporaries


def columns_inside(axis: Sweep, width: int) -> range:
    """Of the input columns under a tile that wide, those that are no padding wherever it lies."""
    return range(highest(axis.before), fixed(axis.span(width)) - highest(_padding_after(axis)))


def tile_ranges(axis: Sweep, widths: Partition) -> list[range]:
    """The tiles of a fixed row, loop by loop. One that touches the padding has its own range."""
    first, stop = 0, widths.count
    while first < stop and widths.known_start(first) * axis.stride < axis.before:
        first += 1
    while stop > first and axis.span(widths.known_start(stop)) - axis.before > axis.size:
        stop -= 1
    ranges = [range(tile, tile + 1) for tile in range(first)]
    if first < stop:
        ranges.append(range(first, stop))
    return ranges + [range(tile, tile + 1) for tile in range(stop, widths.count)]
