"""Float layers with so few filters that each takes several lanes."""

import numpy as np
import pytest
from instruction_sets import ROWS, picked_for
from kernel_steps import convolution, same, step_of
from model_writer import RELU6, VALID
from support import RandomModel, litert, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.schedule.convolution import folded_dot

ISAS = {row.isa.name: row.isa for row in ROWS}
ISAS["Zen 4"] = picked_for("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4")


@pytest.mark.parametrize(
    ("isa", "layer", "lanes_and_depth"),
    [
        ("AVX-512", convolution(same(9), same(9), 32, 1), (1, 16)),
        ("AVX-512", convolution(same(9), same(9), 32, 3), (4, 4)),
        ("AVX-512", convolution(same(9, 3), same(9, 3), 8, 4, groups=4), (1, 2)),
        ("AVX-512", convolution(same(9), same(9), 32, 9), None),
        ("AVX-512", convolution(same(9), same(9), 3, 1), None),
        ("AVX-512", convolution(same(9), same(9), 32, 1, in_order=True), None),
        ("AVX-512", convolution(same(1), same(999, 256), 1, 1), None),
        ("AVX-512", convolution(same(9, 3), same(9, 3), 3, 8), (8, 2)),
        ("Zen 4", convolution(same(9, 3), same(9, 3), 3, 8), None),
        ("Zen 4", convolution(same(9), same(9), 32, 3), (4, 2)),
        ("NEON", convolution(same(9), same(9), 32, 1), (1, 4)),
        ("NEON", convolution(same(9), same(9), 32, 2), None),
        ("Helium", convolution(same(9), same(9), 32, 1), None),
    ],
)
def test_which_layers_are_folded(isa, layer, lanes_and_depth):
    dot = folded_dot(step_of(layer), layer, ISAS[isa])
    assert (dot and (dot.lanes, dot.depth)) == lanes_and_depth


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_an_odd_value_reaches_only_the_windows_that_hold_it(value):
    m = RandomModel()
    m.output(m.conv(m.x((1, 5, 9, 3)), 3, 1, (3, 3), padding=VALID, activation=RELU6))
    (x,) = m.feed()
    x[0, 2, 4, 0] = value
    (ours,) = run(ext.compile(m.content()).executor(), [x])
    (wanted,) = litert(m.content()).run([x])
    np.testing.assert_allclose(ours, wanted, atol=1e-5)
