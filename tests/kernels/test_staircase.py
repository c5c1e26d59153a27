"""Channels with tiny weights and a huge bias, whose results take few steps."""

import numpy as np
import pytest
from model_writer import RELU
from support import I8, I32, RandomModel, assert_like_litert

from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.kernels.isa.staircase import as_staircase


@pytest.mark.parametrize("shift", [0, -1, -5, -12, -14, -17, -21, -31])
def test_a_staircase_equals_the_rescaling_on_every_sum(shift):
    rng = np.random.default_rng(-shift)
    found = 0
    for multiplier in [0, 1 << 30, *rng.integers(1 << 30, 1 << 31, 18).tolist()]:
        width = int(rng.integers(min(8 << -shift, 1 << 17)))
        steps_from_zero = int(rng.integers(-100, 100)) if rng.random() < 0.7 else 0
        half_way = int((steps_from_zero + 0.5) * 2 ** (31 - shift) / (multiplier or 1))
        lowest = int(np.clip(half_way, -(1 << 30), 1 << 30)) - width // 2
        stairs = as_staircase(multiplier, shift, lowest, lowest + width)
        if stairs is None:
            continue
        found += 1
        sums = np.arange(lowest, lowest + width + 1)
        wanted = evaluate(rescale, *(np.int32(each) for each in (sums, multiplier, shift)))
        line = (sums - stairs.origin) * stairs.slope
        assert np.array_equal(np.floor(line) + stairs.height, wanted)
    assert found >= 12


def test_sums_that_may_overflow_have_no_staircase():
    assert as_staircase(1 << 30, -30, (1 << 31) - 5, (1 << 31) + 5) is None


@pytest.mark.parametrize("activation", [0, RELU])
def test_nearly_dead_channels_equal_litert(activation):
    m = RandomModel()
    channels, depth, input_scale = 32, 8, 0.5
    x = m.x((1, 9, 9, depth), I8, (input_scale, 3))
    factors = np.exp2(-m.rng.uniform(16, 23, channels))
    factors[::4] = 2.0**-10
    # Each bias is next to a step of the result.
    bias = (m.rng.integers(-100, 100, channels) + 0.5) / factors
    zeros = [0] * channels
    weights = m.c((channels, 1, 1, depth), I8, (factors / input_scale, zeros), (-127, 127))
    operands = [x, weights, m.constant(bias.astype(I32), I32, (factors, zeros))]
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": activation}
    assert_like_litert(m.output(m.op("CONV_2D", operands, m.y(I8, (1.0, -5)), **options)))
