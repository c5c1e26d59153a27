"""FULLY_CONNECTED without float64 on a microcontroller."""

import numpy as np
import pytest
from programs import Sketch, constant, interpret
from rewriting import run_passes
from support import I8, I16, I32, U8, RandomModel, assert_like_litert

from tvm_tflite_ext.ir.composite import round_to_int, saturate
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.passes.integer_rescaling import rescale_in_integers


def rescaling(sums, scales, dtype, zero):
    def store(total, scale):
        steps = (total.astype("float64") * scale).clamp(-1e9, 1e9)
        return saturate(round_to_int(steps), dtype, zero)

    f = Sketch()
    return f.returns(
        f.map(store, f.input(sums.shape, sums.dtype.name), constant(scales, "float64"))
    )


def is_rewritten_exactly(scales, sum_type=np.int32, dtype="int8", zero=-7):
    """Tries sums near zero, near every half, and at the ends of their type."""
    limits, scales = np.iinfo(sum_type), np.array(scales)
    halves = np.arange(-2 * np.iinfo(dtype).max, 2 * np.iinfo(dtype).max) + 0.5
    with np.errstate(all="ignore"):
        nearest = np.rint(halves[:, None] / scales).clip(-(2**31) + 9, 2**31 - 9).astype(np.int64)
    others = np.int64([*range(-3000, 3000), limits.min, limits.max])[:, None].repeat(len(scales), 1)
    sums = np.concatenate([others, *(nearest + step for step in range(-2, 3))]).astype(sum_type)
    function = rescaling(sums, scales, dtype, zero)
    wanted = interpret(function, [sums])
    run_passes(function, [rescale_in_integers])
    np.testing.assert_array_equal(interpret(function, [sums]), wanted)
    return "float64" not in program_text(Program([function]))


@pytest.mark.parametrize(
    "scales",
    [
        np.exp2(np.random.default_rng(0).uniform(-20, -3, 40)),
        # Exact halves, and products that only float64's rounding makes halves.
        [2.0**-10, 3 / 64, 0.1, 1 / 6],
        [0, 1e-30, 0.01],
        [0.3, 0.5, 1, 7.25],
    ],
)
def test_every_sum_gives_the_same_byte(scales):
    assert is_rewritten_exactly(scales)


@pytest.mark.parametrize("scales", [[1.7e-4, 0.02], [3.1e-6, 2.0**-17]])
def test_wide_sums_give_the_same_short(scales):
    assert is_rewritten_exactly(scales, np.int64, "int16", zero=0)


def test_scales_that_no_form_holds_stay_in_floats():
    assert not is_rewritten_exactly([1e-20, 5.0])


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
def test_dense_layers_use_no_float64(target):
    m = RandomModel()
    for dtype, per_channel in ((I8, False), (I8, True), (U8, False), (I16, True)):
        m.output(m.dense(m.x((9, 20), dtype), 20, 6, per_channel=per_channel))
    # Every other filter has a scale of zero.
    quantization = (np.float32([0, 1e-3] * 4), np.zeros(8, int))
    operands = [
        m.x((9, 20), I8, (1, 0)),
        m.c((8, 20), I8, quantization),
        m.c((8,), I32, quantization),
    ]
    m.output(m.op("FULLY_CONNECTED", operands, m.y(I8, (1, 0))))
    package = assert_like_litert(m, target, dump_code=["program"])
    assert "float64" not in package.code["program"]
