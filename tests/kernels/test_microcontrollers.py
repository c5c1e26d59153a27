"""The kernels of the Cortex-M, against LiteRT."""

import numpy as np
import pytest
from guarded import run_guarded
from instruction_sets import ROWS, use_on_host
from kernel_cases import extreme_model, halves_model, kernel_model, sampler_model
from model_writer import NONE, RELU, RELU6, VALID
from settings import SWEEPS
from support import (
    CORTEX_M_TARGETS,
    F32,
    I8,
    I16,
    I32,
    I64,
    U8,
    RandomModel,
    assert_equal,
    assert_like_litert,
    litert,
)

import tvm_tflite_ext as ext
from tvm_tflite_ext.schedule.packing import LARGE

EXTENDED = CORTEX_M_TARGETS[:2]
FAMILIES = [
    "pointwise",
    "spatial",
    "depthwise",
    "matmul",
    "elementwise",
    "reductions",
    "movement",
    "fused",
]


def gathered_model(dtype):
    """Sizes below, at and above each unit, unrolled loop and tile, and each kind of window."""
    m = RandomModel("gathered")
    for pixels, depth, filters in ((1, 3, 1), (1, 147, 11), (2, 16, 4), (7, 38, 9), (5, 149, 3)):
        activation = (NONE, RELU, RELU6)[pixels % 3]
        m.output(m.conv(m.x((1, 1, pixels, depth), dtype), depth, filters, activation=activation))
    # Too deep for its windows to be staged.
    m.output(m.dense(m.x((2, 701), dtype), 701, 5))
    m.output(m.conv(m.x((2, 6, 5, 3), dtype), 3, 6, (3, 3), (2, 2)))
    m.output(m.conv(m.x((1, 4, 4, 50), dtype), 50, 2, (2, 3), dilation=(1, 2)))
    m.output(m.conv(m.x((1, 9, 1, 6), dtype), 6, 4, (3, 1), (2, 1), padding=VALID))
    for taps in ((1, 1), (2, 2)):
        m.output(m.conv(m.x((1, 2, 3, 34), dtype), 34, 10, taps, groups=2))
    # A scale for each row keeps the pixels from being one axis.
    rows = m.conv(m.x((1, 3, 2, 5), dtype), 5, 4)
    return m.output(m.op("MUL", [rows, m.x((1, 3, 1, 4), dtype)], m.y(dtype)))


@pytest.mark.parametrize("dtype", [I8, U8, I16])
@pytest.mark.parametrize("target", EXTENDED)
def test_convolutions_at_the_edges_of_their_tiles(target, dtype):
    assert_like_litert(gathered_model(dtype), target)


@pytest.mark.parametrize("dtype", [I8, I16])
def test_the_portable_kernels_stay_between_guard_pages(dtype, monkeypatch, tmp_path):
    row = next(row for row in ROWS if row.isa.name == "Cortex-M")
    model = gathered_model(dtype)
    package = ext.compile(model.content(), use_on_host(row, monkeypatch))
    inputs = model.feed()
    for outputs in run_guarded(package, inputs, tmp_path):
        assert_equal(outputs, litert(model.content()).run(inputs))


@pytest.mark.parametrize("target", EXTENDED)
def test_depthwise_convolutions_at_the_edges_of_their_tiles(target):
    assert_like_litert(kernel_model("depthwise", [I8, I16]), target)


@pytest.mark.parametrize("family", ["sampler", *FAMILIES] if SWEEPS else ["sampler"])
@pytest.mark.parametrize("target", CORTEX_M_TARGETS if SWEEPS else EXTENDED)
def test_the_other_families(target, family):
    assert_like_litert(sampler_model() if family == "sampler" else kernel_model(family), target)


@pytest.mark.parametrize("target", EXTENDED)
def test_sums_round_as_in_litert_and_do_not_overflow(target):
    model, inputs = halves_model()
    assert_like_litert(model, target, given=inputs)
    assert_like_litert(extreme_model(), target)


@pytest.mark.parametrize("target", EXTENDED)
def test_factors_on_both_sides_of_one(target):
    m = RandomModel()
    factors = np.float32([0, 1e-12, 0.1, 0.25, 0.3, 0.5, 0.75, 1, 1.5, 3])
    quantization = (factors, np.zeros(len(factors), int))
    x = m.x((1, 1, 256, 1), I8, (1, 0))
    weights = m.constant(np.ones((len(factors), 1, 1, 1)), I8, quantization)
    bias = m.constant(np.zeros(len(factors)), I32, quantization)
    m.output(m.op("CONV_2D", [x, weights, bias], m.y(I8, (1, 3)), stride_h=1, stride_w=1))
    assert_like_litert(m, target, given=[np.arange(-128, 128, dtype=np.int8).reshape(1, 1, 256, 1)])


@pytest.mark.parametrize("target", EXTENDED)
def test_filters_of_zeros_take_no_flash(target):
    m, shape = RandomModel(), (35, 1, 1, 256)
    for dtype, zero in ((I8, 0), (U8, 120)):
        x, weights = m.x((1, 1, 5, 256), dtype), np.full(shape, zero)
        weights[[5, 34]] = m.values((2, *shape[1:]), dtype)
        bias = m.c(shape[:1], I32, (m.scale_of(x) * 1e-3, 0))
        operands = [x, m.constant(weights, dtype, (1e-3, zero)), bias]
        m.output(m.op("CONV_2D", operands, m.y(dtype), stride_h=1, stride_w=1))
    plan = assert_like_litert(m, target, dump_code=["plan"]).code["plan"]
    assert int(plan.split()[1]) < np.prod(shape)


def test_a_large_layer_of_unsigned_bytes():
    m, depth = RandomModel(), 512
    m.output(m.dense(m.x((1, depth), U8), depth, LARGE // depth))
    assert_like_litert(m, "cortex-m4")


@pytest.mark.parametrize("target", EXTENDED)
def test_16_bit_sums_that_reach_and_pass_the_end_of_int32(target):
    m = RandomModel()
    for depth in (511, 512):
        x = m.x((1, 1, 2, depth), I16, (1, 0), (-32768, -32768))
        weights = m.constant(np.full((1, 1, 1, depth), -128), I8, (1, 0))
        operands = [x, weights, m.constant([7], I64, (1, 0))]
        m.output(m.op("CONV_2D", operands, m.y(I16, (1e5, 0)), stride_h=1, stride_w=1))
    assert_like_litert(m, target)


def test_helium_converts_floats_beside_powers_of_two():
    m = RandomModel()
    window = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2}
    m.output(m.op("AVERAGE_POOL_2D", [m.x((1, 2, 4, 17), U8)], padding=VALID, **window))
    m.output(m.op("DEQUANTIZE", [m.x((16,), I8, (1 / 16, -4))], m.y()))
    assert_like_litert(m, "cortex-m55")


def test_helium_compares_nans_with_zeros_scalars_and_themselves():
    m, values = RandomModel(), np.float32([np.nan, -1, 0, 2] * 4)
    x = m.input(values.shape)
    for name in ("LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL", "EQUAL"):
        others = (x, m.constant(0, F32), m.constant(1.5, F32))
        m.output(*(m.op(name, [x, other], m.y("bool")) for other in others))
    assert_like_litert(m, "cortex-m55", given=[values])


@pytest.mark.parametrize("target", CORTEX_M_TARGETS)
def test_a_chain_of_layers_needs_little_more_than_one_tensor(target):
    m, shape = RandomModel(), (1, 24, 5, 32)
    x = m.conv(m.x((*shape[:3], 2), I8), 2, 32)
    for _ in range(2):
        x = m.conv(m.conv(x, 32, 32, (3, 3), groups=None), 32, 32)
    package = assert_like_litert(m.output(m.conv(x, 32, 2)), target)
    assert package.workspace_bytes < 1.5 * np.prod(shape)
