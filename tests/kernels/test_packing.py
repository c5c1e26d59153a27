"""Layouts and packed weights: what a kernel's index finds is the weight that it means."""

import itertools

import numpy as np
import pytest
from instruction_sets import ROWS
from kernel_steps import convolution, depthwise, same

from tvm_tflite_ext.kernels.blocks.storage import Storage, bits_for
from tvm_tflite_ext.kernels.families.convolution import packing as dense_packing
from tvm_tflite_ext.kernels.families.depthwise import packing as depthwise_packing
from tvm_tflite_ext.kernels.families.depthwise.tiling import choose_tiling
from tvm_tflite_ext.kernels.families.winograd import packing as winograd_packing
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.loops import Piece, unrolled

ISAS = {row.isa.name: row.isa for row in ROWS}


def numbered(*shape, dtype="int16"):
    """No two elements are equal, and none is zero."""
    return np.arange(1, np.prod(shape) + 1, dtype=dtype).reshape(shape)


def test_a_layout_splits_pads_and_reorders_axes():
    layout = Layout(block=2, tap=2, lane=2)
    packed = layout.pack(np.array([[1, 2, 3], [4, 5, 6]]), "tap", ("block", "lane"))
    assert packed.tolist() == [1, 2, 4, 5, 3, 0, 6, 0]
    assert layout.index(block=1, tap=1) == 6
    assert layout.index(100, lane=1) == 101
    assert layout.number(block=1, tap=1) == 3


def test_a_layout_finds_what_it_packed_in_any_order_of_axes():
    sizes = {"row": 3, "block": 2, "lane": 4}
    array = numbered(2, 3, 7)
    for order in itertools.permutations(sizes):
        layout = Layout(**{name: sizes[name] for name in order})
        packed = layout.pack(array, "row", ("block", "lane"))
        assert packed.shape == (2, layout.size) and np.count_nonzero(packed) == array.size
        for (which, row, channel), value in np.ndenumerate(array):
            block, lane = divmod(channel, 4)
            assert packed[which, layout.index(row=row, block=block, lane=lane)] == value


def test_a_layout_refuses_an_unknown_axis_and_an_array_that_does_not_fit():
    with pytest.raises(KeyError, match="column"):
        Strides(row=4).index(column=1)
    with pytest.raises(ValueError):
        Layout(lane=4).pack(numbered(5), "lane")


@pytest.mark.parametrize("name", ISAS)
@pytest.mark.parametrize(("groups", "dilation"), [(1, 1), (1, 2), (2, 1)])
def test_panels_hold_each_weight_where_a_tile_loads_it(name, groups, dilation):
    isa = ISAS[name]
    dot = isa.byte_dot(np.ones(16)) or isa.short_dot()
    filters = 2 * isa.lanes + 1
    layer = convolution(same(9, 2), same(9, 3, dilation=dilation), 6, groups * filters, groups)
    values = np.random.default_rng(0).integers(1, 128, layer.filters * 2 * 3 * 6 // groups)
    weights = dense_packing.by_run(layer, values.astype(np.int16))
    panels = dense_packing.panels_of(layer, dot, columns=2, storage=Storage(dot.weight_type))
    packed = dense_packing.pack_weights(panels, weights)

    assert np.count_nonzero(packed) == weights.size
    run_units = dot.units_for(weights.shape[-1])
    for (group, channel, run, position), value in np.ndenumerate(weights):
        vector, lane = divmod(channel, dot.lanes)
        panel, column = divmod(vector, 2)
        unit, in_unit = divmod(position, dot.depth)
        part, element = divmod(in_unit, dot.depth // dot.weight_parts)
        layout = panels.layout(columns=2 if panel == 0 else 1)
        start = panels.start(group * 3 + panel * 2)
        start = layout.index(start, unit=run * run_units + unit, column=column)
        assert packed[layout.index(start, part=part, lane=lane, element=element)] == value


@pytest.mark.parametrize(
    ("name", "pixels", "value", "stored"),
    [
        ("AVX2", 1, 0.5, "float16"),
        ("AVX2", 1, 0.1, "float32"),
        ("AVX2", 1, 1e9, "float32"),
        ("AVX2", 100, 0.5, "float32"),
        ("SSE2", 1, 0.5, "float32"),
    ],
)
def test_weights_are_stored_narrow_only_if_exact_and_worth_widening(name, pixels, value, stored):
    isa = ISAS[name]
    layer = convolution(same(1), same(pixels), 4, 4)
    weights = dense_packing.by_run(layer, np.full(16, value, np.float32))
    assert dense_packing.choose_storage(isa, layer, isa.float_dot(), weights) == Storage(stored)


@pytest.mark.parametrize(
    ("weights", "bits"), [([-2, 1], 2), ([2], 4), ([-8, 7], 4), ([-9], 8), ([8], 8), ([-128], 8)]
)
def test_weights_take_the_fewest_bits_that_hold_them(weights, bits):
    assert bits_for(np.int8(weights)) == bits


def test_a_byte_holds_one_weight_of_each_slice_of_a_vector():
    storage = Storage.of_integers(bits=4, vector_size=4)
    assert storage.encode(np.int8([-8, -7, 6, 7]), vector_size=4).tolist() == [0xE0, 0xF1]
    assert Storage.of_integers(bits=2, vector_size=2).per_item == 2
    assert Storage.of_integers(bits=4, vector_size=1) == Storage("int8")


@pytest.mark.parametrize("name", ISAS)
def test_each_row_of_a_depthwise_tile_finds_the_window_moved_down(name):
    isa = ISAS[name]
    dot = isa.depthwise_dot() or isa.short_dot()
    layer = depthwise(same(9, taps=5), same(9, taps=2), 19)
    tiling = choose_tiling(isa, dot, layer)
    layout = depthwise_packing.weight_layout(layer, dot, tiling)
    weights = numbered(5, 2, 19)
    packed = depthwise_packing.pack_weights(layout, weights)

    assert np.count_nonzero(packed) == tiling.height * weights.size
    for row in range(tiling.height):
        for (y, x, channel), value in np.ndenumerate(weights):
            in_block = channel % (tiling.vectors * dot.lanes)
            vector, lane = divmod(in_block, dot.lanes)
            group, element = divmod(row + y, dot.depth)
            start = depthwise_packing.block_start(layout, channel - in_block)
            start = layout.index(start, group=group, tap=x, row=row, vector=vector)
            assert packed[layout.index(start, lane=lane, element=element)] == value


def test_winograds_corner_positions_hold_the_windows_corners():
    dot = ISAS["SSE2"].float_dot()
    layer = convolution(same(8, taps=3), same(8, taps=3), 3, 11)
    weights = numbered(11, 3, 3, 3, dtype="float32")
    panels = winograd_packing.panels_of(layer, dot, columns=2)
    packed = winograd_packing.pack_weights(layer, panels, weights)

    corners = {0: (0, 0), 3: (0, 2), 12: (2, 0), 15: (2, 2)}
    for first, count in unrolled(11, panels.channels):
        layout = panels.layout(dot.vectors_for(count))
        for (position, (y, x)), channel in itertools.product(corners.items(), range(3)):
            start = winograd_packing.matrix_start(layer, dot, Piece(first, count), position)
            found = packed[layout.index(start, unit=channel) :][:count]
            assert found.tolist() == weights[first : first + count, y, x, channel].tolist()
