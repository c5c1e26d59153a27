"""Work and bytes that are saved: repeated steps, dead channels, and weights that stay narrow."""

import re

import numpy as np
import pytest
from model_writer import RELU
from support import F32, I8, I32, U8, RandomModel, assert_like_litert, litert, run
from transformer_cases import LARGE, in_blocks, tied_embedding, weight_only

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.dtypes import numpy_type


def test_layers_that_read_one_input_quantize_it_once():
    def steps(layers):
        m = RandomModel()
        x = m.x((3, 32))
        m.output(*(m.dense(x, 32, 8, stored=I8) for _ in range(layers)))
        return len(assert_like_litert(m).manifest.kernels)

    assert steps(3) == steps(1) + 2


def test_equal_outputs_are_each_written():
    m = RandomModel()
    x = m.x((5,))
    assert_like_litert(m.output(m.op("EXP", [x]), m.op("EXP", [x])))


def test_equal_layers_are_compiled_once():
    def kernels(layers):
        m = RandomModel()
        x = m.x((1, 64))
        for _ in range(layers):
            x = in_blocks(m, x, (64, 64))
        return ext.compile(m.output(x).content(), dump_code=["tir"]).code["tir"].count("prim_func")

    assert kernels(12) == kernels(3) > 0


def with_dead_channels(m, dtype, alive, is_shared=False):
    """A pointwise, a depthwise and a pointwise layer, of which the last reads only some."""
    inner = m.conv(m.x((1, 5, 6, 8), dtype), 8, 64, activation=RELU)
    inner = m.conv(inner, 64, 64, (3, 3), groups=None)
    result = m.conv(inner, 64, 12)
    weights = m.graph.tensors[m.graph.operators[-1].inputs[1]]
    stored = m.model.buffers[weights.buffer]
    values = stored.data.view(numpy_type(dtype)).reshape(12, 64).copy()
    zero = weights.quantization.zeroPoint[0] if weights.quantization else 0
    values[:, m.rng.permutation(64)[alive:]] = zero
    stored.data = values.view(np.uint8).reshape(-1)
    return m.output(result, *([inner] if is_shared else []))


@pytest.mark.parametrize(
    ("dtype", "alive", "is_shared", "is_narrowed"),
    [
        (I8, 13, False, True),
        (U8, 29, False, True),
        (I8, 0, False, True),
        (I8, 13, True, False),
        (F32, 13, False, False),
    ],
)
def test_channels_that_meet_only_zeros_are_not_computed(dtype, alive, is_shared, is_narrowed):
    package = assert_like_litert(with_dead_channels(RandomModel(), dtype, alive, is_shared))
    in_the_file = 5 * 6 * 64 * (8 + 9 + 12)
    computed = sum(kernel["macs"] for kernel in package.manifest.kernels)
    assert computed <= in_the_file // 2 if is_narrowed else computed == in_the_file


@pytest.mark.parametrize(
    ("tiny", "precision", "is_narrowed"),
    [(1e-25, "full", True), (1e-25, "half", True), (1e-12, "full", False)],
)
def test_a_float_channel_goes_only_if_no_input_could_make_it_count(tiny, precision, is_narrowed):
    m = RandomModel()
    inner = m.conv(m.x((1, 9, 9, 32)), 32, 64, activation=RELU)
    m.output(m.conv(m.conv(inner, 64, 64, (3, 3), groups=None, activation=RELU), 64, 32))
    for operator, shape in zip(m.graph.operators, [(1, 64, -1), (-1, 64), (-1, 64)], strict=True):
        stored = m.model.buffers[m.graph.tensors[operator.inputs[1]].buffer]
        values = stored.data.view(F32).reshape(shape).copy()
        values[:, 1::2] *= np.float32(tiny)
        stored.data = values.view(np.uint8).reshape(-1)
    package = ext.compile(m.content(), precision=precision)
    computed = sum(kernel["macs"] for kernel in package.manifest.kernels)
    assert computed == 81 * (32 if is_narrowed else 64) * (32 + 9 + 32)
    for gain in (1, 1e15, np.nan):
        feed = [np.float32(gain) * m.rng.standard_normal((1, 9, 9, 32), F32)]
        (ours,), (wanted,) = run(package.executor(), feed), litert(m.content()).run(feed)
        np.testing.assert_allclose(ours, wanted, atol=1e-5 * abs(wanted).max() if gain > 0 else 0)


@pytest.mark.parametrize("target", ["native", "raspberry-pi-5"])
def test_a_single_row_after_a_relu_reads_only_the_weights_that_count(target):
    m = RandomModel()
    m.output(m.dense(m.op("RELU", [m.x((1, 131))]), 131, 150))
    package = ext.compile(m.content(), target, dump_code=["schedule"])
    assert "listed without their zeros" in package.code["schedule"]
    executor, normal = package.executor(threads=2), m.rng.standard_normal((1, 131), F32)
    with_nan = np.where(normal > 2, np.nan, normal)
    for x in (normal, abs(normal), -abs(normal), normal - 2, with_nan):
        (ours,), (wanted,) = run(executor, [x]), litert(m.content()).run([x])
        np.testing.assert_allclose(ours, wanted, atol=1e-5)


def only_weights(stored):
    def layer(m):
        x = m.x((40, LARGE[1]))
        weights = m.c(LARGE, stored) if stored == "float16" else m.weights(x, LARGE, 0, stored)[0]
        return [weight_only(m, x, weights)]

    return layer


def looked_up(m):
    table = m.op("DEQUANTIZE", [m.c(LARGE, "int4", (0.1, 0))], m.y())
    return [m.op("GATHER", [table, m.x((2, 3), I32, bounds=(0, LARGE[0] - 1))])]


NARROW = {
    "blocks": lambda m: [in_blocks(m, m.x((1, LARGE[1])), LARGE)],
    "int2": lambda m: [m.dense(m.x((40, LARGE[1])), *LARGE[::-1], stored="int2")],
    "static int4": lambda m: [m.dense(m.x((40, LARGE[1]), I8), *LARGE[::-1], stored="int4")],
    "only int8": only_weights(I8),
    "only int4": only_weights("int4"),
    "only float16": only_weights("float16"),
    "tied int8": lambda m: tied_embedding(m, I8),
    "tied int4": lambda m: tied_embedding(m, "int4"),
    "table": looked_up,
}


@pytest.mark.parametrize("name", NARROW)
def test_weights_are_stored_once_and_no_wider_than_in_the_file(name):
    m = RandomModel(name)
    m.output(*NARROW[name](m))
    plan = assert_like_litert(m, dump_code=["plan"]).code["plan"]
    weight_bytes = int(re.match(r"weights (\d+) bytes", plan)[1])
    assert weight_bytes < 1.2 * len(m.content())


@pytest.mark.parametrize("dtype", [F32, I8, U8])
def test_layers_of_one_shape_keep_their_own_constants(dtype):
    """Each uint8 layer draws its own zero point, and so its own way to fit the weights to bytes."""
    m = RandomModel()
    x = m.x((1, 5, 6, 16), dtype)
    for _ in range(4):
        m.output(m.conv(x, 16, 16), m.conv(x, 16, 16, (3, 3), groups=None))
    assert_like_litert(m)
