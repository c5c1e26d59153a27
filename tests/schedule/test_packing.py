"""Layouts and packed weights: what a kernel's index finds is the weight that it means."""

import itertools

import numpy as np
import pytest
from instruction_sets import ROWS
from kernel_steps import convolution, depthwise, same, scheduled, step_of

from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.families.depthwise import weight_layout
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.schedule import packing
from tvm_tflite_ext.schedule.packing import bits_for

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
@pytest.mark.parametrize(("groups", "runs", "length"), [(1, 2, 18), (1, 6, 6), (2, 6, 3)])
def test_panels_hold_each_weight_where_a_tile_loads_it(name, groups, runs, length, monkeypatch):
    monkeypatch.setattr(packing, "_PACKED_AT_ONCE", 1)
    dot = ISAS[name].dots_for("int32")[0]
    shape = (groups, 4 * dot.lanes + 1, runs, length)
    weights = np.random.default_rng(0).integers(1, 128, shape).astype(np.int16)
    panels = Panels(dot, runs * dot.units_for(length), columns=2, storage=Storage(dot.weight_type))
    packed = packing.pack(panels, weights)

    assert np.count_nonzero(packed) == weights.size
    run_units = dot.units_for(weights.shape[-1])
    for (group, channel, run, position), value in np.ndenumerate(weights):
        vector, lane = divmod(channel, dot.lanes)
        panel, column = divmod(vector, 2)
        unit, in_unit = divmod(position, dot.depth)
        part, element = divmod(in_unit, dot.depth // dot.weight_parts)
        layout = panels.layout(columns=2 if panel < 2 else 1)
        start = panels.start(group * 5 + panel * 2)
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
    step = step_of(convolution(same(1), same(pixels), 4, 4))
    step.operands[1].data[:] = value
    assert scheduled(step, ISAS[name]).schedule.panels.storage == Storage(stored)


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
    layer = depthwise(same(9, taps=5), same(9, taps=2), 19)
    step = step_of(layer, "int8")
    weights = step.operands[1].data
    weights[:] = np.random.default_rng(0).integers(1, 128, weights.shape)
    lowered, schedule = scheduled(step, ISAS[name])
    dot, tile, packed = schedule.dot, schedule.tile, lowered.operands[1].elements
    layout = weight_layout(layer, schedule)

    assert np.count_nonzero(packed) == tile.height * weights.size
    for row in range(tile.height):
        for (y, x, channel), value in np.ndenumerate(weights):
            block, in_block = divmod(channel, tile.columns * dot.lanes)
            vector, lane = divmod(in_block, dot.lanes)
            group, element = divmod(row + y, dot.depth)
            start = layout.index(block=block, group=group, tap=x, row=row, vector=vector)
            assert packed[layout.index(start, lane=lane, element=element)] == value


def test_weights_are_not_packed_before_the_plan_stores_them(monkeypatch):
    monkeypatch.delattr(packing, "pack")
    lowered, _ = scheduled(step_of(convolution(same(4), same(4), 8, 16)), ISAS["AVX2"])
    assert lowered.operands[1].data is None and lowered.operands[1].bytes == 8 * 16 * 4
