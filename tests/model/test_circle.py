"""Circle files. tests/end_to_end/test_number_cases.py has those that Samsung's tico wrote."""

import numpy as np
import pytest
from support import RandomModel, assert_equal, run

import tvm_tflite_ext as ext

INSTANCE_NORM, RMS_NORM, ROPE = -2, -6, -7
# Codes in Circle's union of options. Both tables start with a float, as LeakyReluOptions does.
OPTIONS = {INSTANCE_NORM: 254, RMS_NORM: 250}
EPSILON = 0.25


def with_added_operator(code, *shapes):
    m = RandomModel()
    m.output(m.op("LEAKY_RELU", [m.x(shape) for shape in shapes], alpha=EPSILON))
    m.graph.operators[0].builtinOptionsType = OPTIONS.get(code, 0)
    m.model.operatorCodes[0].builtinCode = code
    m.model.operatorCodes[0].deprecatedBuiltinCode = code
    return m


def instance_norm(x, gamma, beta):
    axes = (1, 2) if x.ndim == 4 else 2
    if x.ndim == 3:
        gamma, beta = gamma[:, None], beta[:, None]
    deviation = np.sqrt(x.var(axes, keepdims=True) + EPSILON)
    return (x - x.mean(axes, keepdims=True)) / deviation * gamma + beta


def rms_norm(x, gamma):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON) * gamma


@pytest.mark.parametrize(
    ("code", "shapes", "definition"),
    [
        (INSTANCE_NORM, [(2, 3, 4, 5), (5,), (5,)], instance_norm),
        (INSTANCE_NORM, [(2, 3, 7), (3,), (1,)], instance_norm),
        (RMS_NORM, [(2, 3, 19), (19,)], rms_norm),
    ],
)
def test_added_operators(code, shapes, definition):
    m = with_added_operator(code, *shapes)
    inputs = m.feed()
    found = run(ext.compile(m.content(b"CIR0")).executor(), inputs)
    assert_equal(found, [definition(*inputs)])


def test_the_other_added_operators_are_refused_by_name():
    with pytest.raises(ext.UnsupportedModelError, match="ROPE"):
        ext.compile(with_added_operator(ROPE, (4,)).content(b"CIR0"))


def test_a_tflite_file_has_no_added_operators():
    with pytest.raises(ext.Error, match="-6"):
        ext.compile(with_added_operator(RMS_NORM, (4,), (4,)).content())


def test_verify_has_a_reference_only_for_tflites_operators():
    m = RandomModel()
    assert ext.verify(m.output(m.op("NEG", [m.x((4,))])).content(b"CIR0"), runs=1)
    with pytest.raises(ext.UnsupportedModelError, match=r"no reference .* RMS_NORM"):
        ext.verify(with_added_operator(RMS_NORM, (4,), (4,)).content(b"CIR0"))
