"""Floats that will be quantized must equal LiteRT's to the last bit, which could otherwise become a whole step."""

import numpy as np
import pytest
from audit import model_for
from kernel_cases import kernel_model
from support import F32, I8, RandomModel, assert_equal, litert, run, run_on_vm

import tvm_tflite_ext as ext


def quantized_too(model):
    floats = [output for output in model.graph.outputs if model.dtype_of(output) == F32]
    return model.output(*(model.op("QUANTIZE", [output], model.y(I8)) for output in floats))


def results(model, target="native", runs=1):
    executor, reference = ext.compile(model.content(), target).executor(), litert(model.content())
    for inputs in (model.feed() for _ in range(runs)):
        yield from zip(run(executor, inputs), reference.run(inputs), strict=True)


@pytest.mark.parametrize(
    "name",
    ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL", "AVERAGE_POOL_2D",
     "RESIZE_BILINEAR", "HARD_SWISH"],
)  # fmt: skip
def test_operator(name):
    for ours, theirs in results(quantized_too(model_for(name, F32))):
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


@pytest.mark.parametrize(
    ("name", "share"), [("EXP", 0.995), ("LOGISTIC", 0.995), ("SOFTMAX", 0.99), ("GELU", 0.6)]
)
def test_function(name, share):
    model = RandomModel()
    options = {"beta": 1} if name == "SOFTMAX" else {}
    model.output(
        *(
            model.op(name, [model.x((200, 50), bounds=(-top, top))], **options)
            for top in (2, 12, 80)
        )
    )
    ours, theirs = zip(*results(quantized_too(model)), strict=True)
    assert_equal(ours[:3], theirs[:3])
    assert (ours[0] == theirs[0]).mean() > share


def dynamic_range_chain():
    m = RandomModel()
    x = m.conv(m.conv(m.x((2, 12, 12, 3)), 3, 16, (3, 3)), 16, 16, (3, 3), stored=I8)
    x = m.op("SUB", [x, m.op("MEAN", [x, m.constant([3])], keep_dims=True)])
    weights, bias = m.weights(x, (8, 3, 3, 16), stored=I8)
    x = m.op(
        "TRANSPOSE_CONV",
        [m.constant([2, 24, 24, 8]), weights, x, bias],
        m.y(),
        stride_h=2,
        stride_w=2,
    )
    return m.output(m.dense(x, 48, 10, stored=I8, asymmetric_quantize_inputs=True))


def test_a_dynamic_range_model_has_no_unlucky_input():
    for ours, theirs in results(dynamic_range_chain(), runs=100):
        np.testing.assert_array_equal(ours, theirs)


def test_on_tvms_vm():
    model = dynamic_range_chain()
    inputs = model.feed()
    np.testing.assert_array_equal(
        run_on_vm(ext.from_tflite(model.content()), inputs), litert(model.content()).run(inputs)
    )
