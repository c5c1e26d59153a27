"""Weights in blocks, and FULLY_CONNECTED's quant_spec, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from model_writer import RELU, RELU6
from support import (
    F32,
    I8,
    I16,
    I32,
    U8,
    RandomModel,
    assert_equal,
    assert_like_litert,
    litert,
    run,
)
from weight_formats import blockwise

import tvm_tflite_ext as ext

F16 = "float16"
# The stored type, the block_shape, the zero points, and the largest scale.
FORMATS = [
    ("int4", (2, 16), None, 0.05),
    ("int2", (1, 40), -0.5, 0.2),
    ("uint4", (4, 12), (6, 9), 0.05),
    (U8, (1, 64), (100, 150), 0.003),
    (I16, (3, 20), (-50, 50), 1e-5),
]


def weights_in(m, shape, stored, blocks, zeros, scale, **more):
    return blockwise(m, shape, stored, blocks, zeros, F32, scale, **more)


def test_dense_on_floats():
    m = RandomModel()
    x = m.x((3, 40))
    for index, form in enumerate(FORMATS):
        operands = [x, weights_in(m, (7, 40), *form, given=index == 3), m.c((7,))]
        options = {"asymmetric_quantize_inputs": index > 1, "fused_activation_function": index % 2}
        m.output(m.op("FULLY_CONNECTED", operands, **options))
    half = [m.x((2, 1, 40), F16), weights_in(m, (7, 40), *FORMATS[1]), m.c((7,), F16)]
    m.output(m.op("FULLY_CONNECTED", half, keep_num_dims=True, fused_activation_function=RELU6))
    assert_like_litert(m)


def test_products_of_integers():
    m = RandomModel()
    x = m.x((30, 40), I8)
    for index, form in enumerate(FORMATS[1:]):
        bias = m.c((7,), I32, (m.rng.uniform(1e-3, 2e-3, 7 if index else 1), 0))
        operands = [x, weights_in(m, (7, 40), *form), bias if index < 2 else -1]
        m.output(m.op("FULLY_CONNECTED", operands, m.y(I8), fused_activation_function=index % 2))
    for left, right, blocks, flags in (
        ((2, 5, 20), (20, 6), (8, 4), {}),
        ((2, 1, 20, 5), (3, 6, 20), (2, 1, 8), {"adj_x": True, "adj_y": True}),
    ):
        operands = [m.x(left, I8), weights_in(m, right, "int2", blocks, -0.5, 0.2)]
        m.output(m.op("BATCH_MATMUL", operands, m.y(I8), **flags))
    assert_like_litert(m)


def test_dequantizing():
    m = RandomModel()
    indices = m.x((5,), I32, bounds=(0, 6))
    for form in FORMATS:
        m.output(m.op("EMBEDDING_LOOKUP", [indices, weights_in(m, (7, 40), *form)], m.y()))
        m.output(m.op("DEQUANTIZE", [weights_in(m, (7, 40), *form)], m.y()))
    m.output(m.op("EMBEDDING_LOOKUP", [indices, blockwise(m, (7, 64), "int4", 32)], m.y(F16)))
    cube = blockwise(m, (7, 3, 9), I8, (2, 2, 4), (-9, 9), "bfloat16", given=True)
    m.output(m.op("DEQUANTIZE", [cube], m.y()), m.op("EMBEDDING_LOOKUP", [indices, cube], m.y()))
    assert_like_litert(m)


def with_spec(m, x, name="cint2_fp32_int4_e8m0_drq", **entries):
    spec = flexbuffers.Dumps({"spec": name, "act_dilation": 0.0, **entries})
    operands = [x, *m.weights(x, (9, 64), stored="int2")]
    return m.op("FULLY_CONNECTED", operands, quant_spec=list(spec), fused_activation_function=RELU)


def assert_same_bits(m, inputs):
    """What is quantized again afterwards must be right to the last bit."""
    for result in list(m.graph.outputs):
        m.output(m.op("QUANTIZE", [result], m.y(I8)))
    wanted = litert(m.content()).run(inputs)
    found = run(ext.compile(m.content()).executor(), inputs)
    assert_equal(found, wanted)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_quant_specs_to_the_last_bit():
    m = RandomModel()
    x = m.x((12, 64))
    m.output(with_spec(m, x), with_spec(m, x, "int2_fp32_int4_e8m0_drq", act_dilation=1.5))
    inputs = m.feed()
    rows = inputs[0]
    rows[0, :32] = 0
    # Ties, and largest magnitudes at and just above seven steps of a power of two.
    rows[1] = np.arange(64) % 15 / 2
    rows[2:8] *= 100
    rows[2:8, 0] = np.float32(448) + np.arange(6) * np.spacing(np.float32(448))
    assert_same_bits(m, inputs)


def test_both_blockwise_kernels_to_the_last_bit():
    m = RandomModel()
    x = m.x((4, 128))
    for blocks, zeros in ((32, None), ((1, 32), (-2, 2))):
        operands = [x, blockwise(m, (8, 128), "int4", blocks, zeros), m.c((8,))]
        m.output(m.op("FULLY_CONNECTED", operands, asymmetric_quantize_inputs=True))
    assert_same_bits(m, m.feed())


def test_what_cannot_be_honoured_is_refused():
    m = RandomModel()
    x, image = m.x((1, 64)), m.x((1, 4, 4, 8))
    garbled = [x, *m.weights(x, (9, 64), stored="int2")]
    filters = [image, blockwise(m, (2, 1, 1, 8), I8, (1, 1, 1, 4)), m.c((2,))]
    m.output(
        with_spec(m, x, "int1_someday"),
        with_spec(m, x, block=16),
        m.op("FULLY_CONNECTED", garbled, quant_spec=[1, 2, 3]),
        m.op("FULLY_CONNECTED", [x, blockwise(m, (4, 64), "int4", 32, zeros=(1, 3))]),
        m.op("CONV_2D", filters, stride_h=1, stride_w=1),
        m.op("BATCH_MATMUL", [x, blockwise(m, (64, 4), I8, (32, 1))]),
    )
    with pytest.raises(ext.Error) as refusal:
        ext.from_tflite(m.content())
    causes = ["int1_someday", "'block'", "FlexBuffers", "block_shape", "in blocks", "int8 input"]
    for line, cause in zip(str(refusal.value).splitlines()[1:], causes, strict=True):
        assert cause in line
