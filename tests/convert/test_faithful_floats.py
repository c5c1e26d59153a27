"""Floats that lead to a step must equal LiteRT's to the last bit."""

import itertools
import platform

import numpy as np
import pytest
from audit import CASES
from kernel_cases import kernel_model
from support import F32, I8, I32, RandomModel, assert_equal, litert, run, run_on_vm

import tvm_tflite_ext as ext


def quantized_too(model):
    floats = [output for output in model.graph.outputs if model.dtype_of(output) == F32]
    return model.output(*(model.op("QUANTIZE", [output], model.y(I8)) for output in floats))


def results(model, target="native", runs=1):
    executor, reference = ext.compile(model.content(), target).executor(), litert(model.content())
    for inputs in (model.feed() for _ in range(runs)):
        yield from zip(run(executor, inputs), reference.run(inputs), strict=True)


LAYERS = "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV BATCH_MATMUL AVERAGE_POOL_2D"
OTHERS = "RESIZE_BILINEAR HARD_SWISH MEAN REDUCE_PROD L2_NORMALIZATION POW"


@pytest.mark.parametrize("names", [LAYERS, OTHERS], ids=["layers", "others"])
def test_operators(names):
    model = RandomModel()
    for name in names.split():
        model.output(*CASES[name, F32](model, name, F32))
    for ours, theirs in results(quantized_too(model)):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("family", "target"),
    [
        ("spatial", "native"),
        ("matmul", "llvm"),
        ("fused", "raspberry-pi-5"),
        ("fused", "raspberry-pi-armv7"),
    ],
)
def test_kernel(family, target):
    for ours, theirs in results(quantized_too(kernel_model(family, [F32])), target):
        np.testing.assert_array_equal(ours, theirs)


# The least share of values that have LiteRT's very bits.
SHARES = {
    **dict.fromkeys(("SQRT", "RSQRT", "LOG", "SIN", "COS", "TANH", "ELU"), 1),
    **dict.fromkeys(("EXP", "LOGISTIC", "SOFTMAX", "LOG_SOFTMAX"), 0.99),
    "GELU": 0.5,
}
# From 2.41 on, glibc's tanhf and expm1f give the nearest float32, where ours follow the older ones.
if tuple(map(int, platform.libc_ver()[1].split("."))) >= (2, 41):
    SHARES |= {"TANH": 0.7, "ELU": 0.7}


@pytest.mark.parametrize("target", ["native", "llvm"])
def test_functions(target):
    model, tops = RandomModel(), (2, 12, 80)
    for name, top in itertools.product(SHARES, tops):
        x = model.x((200, 50), bounds=(0 if name in ("SQRT", "RSQRT", "LOG") else -top, top))
        options = {"beta": 1} if name == "SOFTMAX" else {}
        model.output(model.op(name, [x], **options))
    pairs = results(quantized_too(model), target)
    for name, top in itertools.product(SHARES, tops):
        ours, theirs = next(pairs)
        assert_equal([ours], [theirs])
        assert (ours == theirs).mean() >= SHARES[name], (name, top)


def test_other_steps_see_the_same_floats():
    """Sums of tenths lie all but on the steps, so that any other rounding shows."""
    m = RandomModel()
    steps = {"FLOOR": F32, "CEIL": F32, "SIGN": F32, "CAST": I32}
    for name, dtype in steps.items():
        tenths = m.op("MUL", [m.op("ROUND", [m.x((500, 40))]), m.constant(0.1, F32)])
        sums = m.op("SUM", [tenths, m.constant([1])])
        m.output(m.op(name, [sums], m.y(dtype), table=False))
    for ours, theirs in results(m):
        np.testing.assert_array_equal(ours, theirs)


def dynamic_range_chain():
    m = RandomModel()
    x = m.conv(m.conv(m.x((2, 12, 12, 3)), 3, 16, (3, 3)), 16, 16, (3, 3), stored=I8)
    x = m.op("SUB", [x, m.op("MEAN", [x, m.constant([3])], keep_dims=True)])
    weights, bias = m.weights(x, (8, 3, 3, 16), stored=I8)
    operands = [m.constant([2, 24, 24, 8]), weights, x, bias]
    x = m.op("TRANSPOSE_CONV", operands, m.y(), stride_h=2, stride_w=2)
    return m.output(m.dense(x, 48, 10, stored=I8, asymmetric_quantize_inputs=True))


def test_a_dynamic_range_model_has_no_unlucky_input():
    for ours, theirs in results(dynamic_range_chain(), runs=100):
        np.testing.assert_array_equal(ours, theirs)


def test_on_tvms_vm():
    model = dynamic_range_chain()
    inputs = model.feed()
    found = run_on_vm(ext.from_tflite(model.content()), inputs)
    np.testing.assert_array_equal(found, litert(model.content()).run(inputs))
