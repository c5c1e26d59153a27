"""`verify` finds an error that shows only at some sizes, in one signature, or in carried state."""

import numpy as np
import pytest
from make_varying_models import decoder, detector
from support import RandomModel

import tvm_tflite_ext as ext
from tvm_tflite_ext.convert.varying import from_size


@pytest.fixture
def wrong():
    """Replaces converters until the test ends."""
    names = []

    def replace(name, convert):
        names.append(name)
        ext.converter(name)(convert)

    yield replace
    for name in names:
        ext.remove_converter(name)


def negation():
    m = RandomModel()
    return m.output(m.op("NEG", [m.input((1, 1), name="x")])).content()


@pytest.mark.parametrize(
    ("shape", "inputs", "tried"),
    [
        (["h=1..11", "w=1..11"], None, [(1, 1), (11, 11), (5, 8)]),
        (["h=32..192", "w=0..1"], None, [(32, 0), (192, 1), (96, 1)]),
        (["h=1..11", "w=1..11"], np.ones((2, 3)), [(2, 3)]),
    ],
)
def test_sizes_tried(shape, inputs, tried):
    result = ext.verify(negation(), inputs=inputs, input_shapes={"x": shape}, runs=2)
    assert result.equal
    assert [(sizes["h"], sizes["w"]) for sizes in result.sizes] == tried
    assert result.runs == 2 * len(tried)


def test_an_error_between_the_bounds(wrong):
    def negate_unless_five_rows(builder, node):
        x = node.input(0)
        rows = from_size(builder, x.shape[0])
        return builder.map(lambda e, count: ext.where(count.equals(5), e, -e), x, rows)

    wrong("NEG", negate_unless_five_rows)
    result = ext.verify(negation(), input_shapes={"x": ["n=1..11", 2]})
    assert not result.equal
    assert result.first_departure.sizes == {"n": 5}


def test_an_error_in_carried_state(wrong):
    wrong("DYNAMIC_UPDATE_SLICE", lambda builder, node: node.input(0))
    result = ext.verify(decoder(), signatures=["prefill"], carry="auto", runs=1)
    assert [(check.signature, check.equal) for check in result.outputs] == [("prefill", False)]
    assert result.first_departure.operator == "DYNAMIC_UPDATE_SLICE"


def test_an_output_whose_size_depends_on_data(wrong):
    assert ext.verify(detector())
    wrong("GREATER", lambda builder, node: builder.map(lambda e: e > 0.25, node.input(0)))
    result = ext.verify(detector(), runs=1)
    assert [check.error for check in result.outputs] == [np.inf, np.inf]
    assert result.first_departure.operator == "GREATER"
