"""The choice of tiles and bands, which compiles nothing."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from instruction_sets import ROWS, row_id
from kernel_steps import convolution, depthwise, kernel_of, same, scheduled, step_of

from tvm_tflite_ext.kernels.families.depthwise import tile_ranges
from tvm_tflite_ext.kernels.language.partitions import Partition
from tvm_tflite_ext.kernels.schedules import RowSource
from tvm_tflite_ext.schedule.depthwise import reserved_registers
from tvm_tflite_ext.schedule.tiles import choose_tile_shape, registers_needed

ISAS = {row.isa.name: row.isa for row in ROWS}
AVX2, VNNI = ISAS["AVX2"], ISAS["AVX-512 VNNI"]
UNLIMITED = 1 << 30


def dots_of(isa):
    return [isa.float_dot(), isa.float_dot(True), *isa.dots_for("int32"), *isa.dots_for("int64")]


def test_a_partition_covers_its_total_with_parts_that_differ_by_one():
    for total, most in itertools.product(range(1, 40), range(1, 13)):
        parts = Partition.at_most(total, most)
        starts = [parts.start(part) for part in range(parts.count + 1)]
        lengths = np.diff(starts).tolist()
        assert (starts[0], starts[-1]) == (0, total)
        assert lengths == sorted(lengths, reverse=True)
        assert lengths[-1] + 1 >= lengths[0] == parts.size <= most


@pytest.mark.parametrize("row", ROWS, ids=row_id)
def test_every_tile_fits_the_registers_and_the_grid(row):
    grids = itertools.product(dots_of(row.isa), (1, 6), (1, 2, 7, 100), (1, 20, 500))
    for dot, height, width, channels in grids:
        tile = choose_tile_shape(row.isa, dot, height, width, channels)
        assert registers_needed(dot, tile.rows, tile.columns) <= row.isa.registers
        assert tile.widths.total == width and height % tile.height == 0
        assert tile.height == 1 or tile.widths.count == 1
        assert tile.columns <= dot.vectors_for(channels)


@pytest.mark.parametrize("name", ["AVX2", "AVX-512", "NEON"])
def test_a_large_product_keeps_over_half_of_the_registers_for_sums(name):
    isa = ISAS[name]
    tile = choose_tile_shape(isa, isa.float_dot(), 1, 840, 1920)
    assert tile.rows * tile.columns > isa.registers / 2


def test_a_narrow_image_gets_a_tile_of_several_rows():
    assert choose_tile_shape(AVX2, AVX2.float_dot(), 12, 2, 16).height > 1


@pytest.mark.parametrize(
    ("lowest", "highest", "groups", "input_type", "excess"),
    [
        (-128, 127, 1, "uint8", 0),
        (-100, 155, 1, "uint8", 28),
        (-155, 100, 1, "uint8", -27),
        (0, 255, 1, "uint8", 128),
        (-100, 155, 2, "int16", 0),
    ],
)
def test_weights_beyond_a_byte_lose_their_excess_or_take_shorts(
    lowest, highest, groups, input_type, excess
):
    layer = replace(convolution(same(4), same(4), 8, 8, groups), weight_zero=-lowest)
    step = step_of(layer, "uint8")
    step.operands[1].data.flat[:2] = 0, highest - lowest
    panels = scheduled(step, VNNI).schedule.panels
    assert (panels.dot.input_type, panels.excess) == (input_type, excess)


@pytest.mark.parametrize(
    ("axis", "channels", "source_type", "is_staged"),
    [
        (same(8), 8, "uint8", False),
        (same(8, taps=3), 8, "uint8", True),
        (same(8), 7, "uint8", True),
        (same(8), 8, "int8", True),
    ],
)
def test_input_is_staged_for_padding_a_partial_unit_or_another_type(
    axis, channels, source_type, is_staged
):
    step = step_of(convolution(axis, axis, channels, 16), source_type)
    assert (scheduled(step, VNNI).schedule.row_source is RowSource.STAGED) == is_staged


@pytest.mark.parametrize("y", [same(1), same(64, taps=3)])
def test_a_staged_band_shrinks_to_the_room(y):
    layer = convolution(y, same(3000 if y.size == 1 else 8, taps=3), 8, 8)

    def staged_bytes(room):
        tiling = scheduled(step_of(layer), AVX2, room).schedule.tiling
        return 4 * layer.channels * y.span(tiling.band_height) * layer.x.span(tiling.band_width)

    assert staged_bytes(0) <= staged_bytes(2000) <= 2000 < staged_bytes(UNLIMITED)


def test_a_winograd_band_shrinks_to_one_tile():
    layer = convolution(same(32, taps=3), same(32, taps=3), 128, 128)
    assert scheduled(step_of(layer), AVX2).schedule.tiling.across.size > 1
    assert scheduled(step_of(layer), AVX2, room=0).schedule.tiling.across.size == 1


@pytest.mark.parametrize("row", ROWS, ids=row_id)
def test_a_depthwise_tile_leaves_the_reserved_registers_free(row):
    isa = row.isa
    for dtype, taps, stride in itertools.product(("float32", "int8"), (1, 3, 5), (1, 2)):
        layer = depthwise(same(30, taps, stride), same(30, taps, stride), 64)
        schedule = scheduled(step_of(layer, dtype), isa).schedule
        dot, tile = schedule.dot, schedule.tile
        reserved = reserved_registers(isa, dot, layer, tile.height, tile.columns)
        assert tile.rows * tile.columns + reserved <= isa.registers
        assert schedule.groups * dot.depth >= taps + tile.height - 1


def test_only_depthwise_tiles_clear_of_the_padding_share_a_loop():
    for size, taps, stride, width in itertools.product((1, 5, 23), (1, 3, 8), (1, 2), (1, 4)):
        axis = same(size, taps, stride)
        widths = Partition.at_most(axis.output, width)
        ranges = tile_ranges(axis, widths)
        assert list(itertools.chain(*ranges)) == list(range(widths.count))
        for tiles in ranges:
            first_input = widths.start(tiles.start) * stride - axis.before
            stop_input = axis.span(widths.start(tiles.stop)) - axis.before
            assert len(tiles) == 1 or 0 <= first_input < stop_input <= size


@pytest.mark.parametrize(
    ("side", "taps", "channels", "filters", "tasks"),
    [(8, 3, 64, 64, 2), (1, 1, 640, 128, 2), (4, 1, 16, 16, 1), (1, 1, 128, 128, 1)],
)
def test_only_a_layer_worth_sharing_is_split_for_threads(side, taps, channels, filters, tasks):
    layer = convolution(same(side, taps), same(side, taps), channels, filters, in_order=True)
    assert kernel_of(step_of(layer), VNNI).tasks == tasks
