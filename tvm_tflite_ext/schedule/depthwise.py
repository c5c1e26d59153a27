"""The schedule of a depthwise convolution: its dot product, its tile and its packing."""

import dataclasses

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import are_fixed, fixed, highest
from tvm_tflite_ext.ir.primitives import Depthwise, Sweep
from tvm_tflite_ext.ir.product import POINT
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.families.depthwise import weight_layout
from tvm_tflite_ext.kernels.isa.base import PORTABLE, Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.partitions import into_tiles
from tvm_tflite_ext.kernels.schedules import DepthwiseSchedule, Scheduled, TileShape
from tvm_tflite_ext.schedule import arithmetic
from tvm_tflite_ext.schedule.arithmetic import Arithmetic, Operands
from tvm_tflite_ext.schedule.channels import channel_table, has_constant_channels
from tvm_tflite_ext.schedule.lowering import lengthened, lowered, reshaped
from tvm_tflite_ext.schedule.overlap import lead_of

_MOST_WIDTH = 8
# A row of the window is unrolled, and so are the tiles that touch the padding.
_MOST_UNROLLED_COLUMNS = 64
# In a row that varies, the constant that stands for padding is as long as a tile's windows.
_LONGEST_REACH = 4096
# The groups are unrolled too while a tile has at most this many products.
_MOST_UNROLLED_PRODUCTS = 160
# The taps of a row whose weights should stay in registers while the input's columns pass by.
_HELD_TAPS = 3


def schedule_depthwise(step: Step, layer: Depthwise, isa: Isa) -> Scheduled | None:
    (step, layer), isa = lengthened(step, layer), isa.fitting(layer.channels)
    if not _is_short(layer.x) and layer.y == POINT:
        # A kernel unrolls the taps along a row, but has a loop over those down a column.
        upright = dataclasses.replace(layer, y=layer.x, x=POINT)
        step, layer = reshaped(step, upright) or (step, layer)
    x, weights = step.operands[:2]
    operands = Operands(x, layer.input_zero, weights, layer.weight_zero, layer.channels)
    chosen = _choose_arithmetic(step, layer, isa, operands)
    if chosen is None or not has_constant_channels(step, layer) or not _is_short(layer.x):
        return None
    dot, input_offset, _ = chosen
    tile, groups = choose_tile(isa, dot, layer), dot.units_for(layer.y.taps)
    centered = (
        None if weights.data is None else operands.centered_weights().reshape(-1, layer.channels)
    )
    by_channel = None if centered is None else centered.T
    table, rescaling = channel_table(
        step, isa, dot.lanes, by_channel, layer.input_zero + input_offset
    )
    # Without threads, a kernel finishes its pixels in order.
    overlaps = isa.saves_memory and not isa.has_threads and tile.height == 1
    schedule = DepthwiseSchedule(
        isa=isa,
        lead=lead_of(step, layer, tile.widths.size, reads_first=False) if overlaps else None,
        dot=dot,
        tile=tile,
        groups=groups,
        unrolls_groups=groups * layer.x.taps * tile.rows * tile.columns <= _MOST_UNROLLED_PRODUCTS,
        is_packed=centered is not None,
        input_offset=input_offset,
        rescaling=rescaling,
    )
    if centered is not None:
        weights = Buffer.constant(pack_windows(layer, schedule, centered))
        # The kernel no longer depends on these, so more layers can share it.
        input_zero = layer.input_zero if layer.y.is_padded or layer.x.is_padded else 0
        layer = dataclasses.replace(layer, input_zero=input_zero, weight_zero=0, rectified=False)
    return Scheduled(lowered(step, layer, weights, table), schedule)


def _is_short(row: Sweep) -> bool:
    """Whether what the kernel unrolls along a row is short enough."""
    if not are_fixed(row):
        return row.taps <= _MOST_UNROLLED_COLUMNS and row.reach <= _LONGEST_REACH
    return max(row.taps, fixed(row.before), fixed(row.after)) <= _MOST_UNROLLED_COLUMNS


def _choose_arithmetic(
    step: Step, layer: Depthwise, isa: Isa, operands: Operands
) -> Arithmetic | None:
    sum_type = step.operands[2].dtype
    if sum_type == "float32":
        return Arithmetic(isa.float_dot(layer.in_order))
    if operands.weights.data is not None:
        lanewise = [dot for dot in isa.dots_for(sum_type) if dot.is_lanewise]
        return arithmetic.fastest(lanewise, operands, allows_excess=False)
    # Computed weights are read where they lie, one for each lane. No bias holds the input's zero.
    plain = dataclasses.replace(isa, dots=PORTABLE.dots).dots_for(sum_type)
    chosen = arithmetic.fastest(plain, operands, allows_excess=False)
    return chosen if chosen and chosen.input_offset == -layer.input_zero else None


def choose_tile(isa: Isa, dot: Dot, layer: Depthwise) -> TileShape:
    """The widest whose sums stay in registers beside the weights and one input column."""
    height = _tile_height(dot, layer.y)
    # Sums that wait on each other are slow, so a single column takes more channels.
    wanted_vectors = isa.registers // (4 * height) if layer.x == POINT else 1
    # A tile of one row has the registers to load whole vectors of bytes.
    if height == 1 and dot.side_by_side > 1:
        wanted_vectors = max(wanted_vectors, dot.depth)
    vectors = min(max(dot.side_by_side, wanted_vectors), dot.vectors_for(layer.channels))
    free_registers = isa.registers - reserved_registers(isa, dot, layer, height, vectors)
    width = min(max(free_registers // (height * vectors), 1), _MOST_WIDTH)
    return TileShape(height, into_tiles(layer.x.output, width), vectors)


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


def pack_windows(layer: Depthwise, schedule: DepthwiseSchedule, weights: Array) -> Array:
    height, taps = schedule.tile.height, (layer.y.taps, layer.x.taps)
    shape = (height, layer.y.taps + height - 1, layer.x.taps, layer.channels)
    windows = np.zeros(shape, schedule.dot.weight_type)
    for row in range(height):
        windows[row, row : row + layer.y.taps] = weights.reshape(*taps, layer.channels)
    axes = "row", ("group", "element"), "tap", ("block", "vector", "lane")
    return weight_layout(layer, schedule).pack(windows, *axes)
