"""A dynamic-range TRANSPOSE_CONV before a quantizer is mostly estimated, and it must not show."""

import numpy as np
import pytest
from model_writer import RELU
from support import I8, RandomModel, litert, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.ir.formula import Formula, where

CHANNELS, FILTERS, SIDE = 32, 24, 20


def upsampled(m, batch=1, taps=3, **options):
    x = m.x((batch, SIDE // 2, SIDE // 2, CHANNELS))
    weights, bias = m.weights(x, (FILTERS, taps, taps, CHANNELS), stored=I8)
    operands = [m.constant([batch, SIDE, SIDE, FILTERS]), weights, x, bias]
    return m.op("TRANSPOSE_CONV", operands, m.y(), stride_h=2, stride_w=2, **options)


def head(m, x, channels=FILTERS, **options):
    return m.conv(x, channels, 4, (1, 1), stored=I8, **options)


def with_skip(m):
    parts = [upsampled(m, taps=4), m.x((1, SIDE, SIDE, 5)), m.op("RELU", [upsampled(m)])]
    return head(m, m.op("CONCATENATION", parts, axis=3), 2 * FILTERS + 5)


CHAINS = {
    "two images": lambda m: head(m, upsampled(m, batch=2)),
    "symmetric": lambda m: head(m, upsampled(m), per_channel=False),
    "by rows": lambda m: m.dense(upsampled(m), 48, 4, stored=I8, asymmetric_quantize_inputs=True),
    "fused activation": lambda m: head(m, upsampled(m, fused_activation_function=RELU)),
    "leaky": lambda m: head(m, m.op("LEAKY_RELU", [upsampled(m)], alpha=0.2)),
    "joined": with_skip,
}


@pytest.mark.parametrize("name", CHAINS)
def test_every_bit_is_the_references(name):
    m = RandomModel()
    content = m.output(CHAINS[name](m)).content()
    package = ext.compile(content, dump_code=["program"])
    assert package.code["program"].count("= convolution(") > 1
    executor, reference = package.executor(), litert(content)
    for number in range(300):
        inputs = m.feed()
        # A blank image, flat ones, and ones that are far from zero.
        inputs[0] = inputs[0] * (number > 9) + number % 5
        np.testing.assert_array_equal(run(executor, inputs), reference.run(inputs))


@pytest.mark.parametrize("target", ["raspberry-pi-5", "cortex-m4"])
def test_on_other_cpus(target):
    m = RandomModel()
    result = ext.verify(m.output(CHAINS["leaky"](m)).content(), target)
    assert [check.error for check in result.outputs] == [0]


def test_a_result_that_is_also_an_output_keeps_the_references_bits():
    m = RandomModel()
    image = upsampled(m)
    content, inputs = m.output(image, head(m, image)).content(), m.feed()
    found = run(ext.compile(content).executor(), inputs)
    for ours, theirs in zip(found, litert(content).run(inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("function", "condition"),
    [
        (lambda a, b: where(b > 0, a + b, b) * 2, lambda a, b: b > 0),
        (lambda a, b: where(b > 0, a, b) + a, None),
        (lambda a, b: where(b > 0, b, a), None),
        (lambda a, b: where(a > 0, a, b), None),
        (lambda a, b: where(b > 0, a, b) + where(b > 1, a, b), None),
    ],
)
def test_the_condition_under_which_a_formula_needs_its_first_input(function, condition):
    types = ["float32"] * 2
    wanted = condition and Formula.trace(condition, types)
    assert Formula.trace(function, types).condition_for(0) == wanted
