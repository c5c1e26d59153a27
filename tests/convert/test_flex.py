"""Flex operators. LiteRT cannot run them, so NumPy is the reference."""

import flex_cases
import numpy as np
import pytest
from flex_cases import LIST, flex, for_each
from support import F32, I32, RandomModel, assert_equal, run

import tvm_tflite_ext as ext


@pytest.mark.parametrize("case", [*flex_cases.LOOPS, *flex_cases.STRAIGHT])
def test_equals_numpy(case):
    model, reference = case()
    executor = ext.compile(model.content(), max_elements=1000).executor()
    for _ in range(2):
        inputs = model.feed()
        assert_equal(run(executor, inputs), reference(*inputs))


@pytest.mark.parametrize("target", ["native", "cortex-m4"])
def test_batch_and_time_may_vary(target):
    model, reference = flex_cases.recurrent_layer()
    executor = ext.compile(model.content(), target, {0: ["1..9", "1..3", 3]}).executor()
    for time, batch in ((9, 3), (1, 1), (4, 2)):
        x = model.values((time, batch, 3), F32)
        assert_equal(run(executor, [x]), reference(x))


def test_a_loop_costs_no_more_than_its_cell():
    model, _ = flex_cases.recurrent_layer()
    package = ext.compile(model.content(), input_shapes={0: [1000, 1, 3]}, dump_code=["program"])
    main, *bodies = package.code["program"].split("function ")[1:]
    assert "batch=1000" in main, "the input's product is not hoisted"
    assert "in_order" not in "".join(bodies)
    assert "[1000,1,4] = constant" not in main, "the list's zeros are among the weights"


def test_an_index_outside_the_list_fails_the_run():
    model, _ = flex_cases.without_a_loop()
    executor = ext.compile(model.content()).executor()
    with pytest.raises(ext.ExecutionError, match=r"SetItem.*from 0 to 3"):
        run(executor, [np.zeros((2, 3), F32), np.int32(4)])


def reserved(m, shape=-1, **attributes):
    return flex(m, "FlexTensorListReserve", [m.constant(shape), m.constant(2)], LIST, **attributes)


def written(m, items, item):
    return flex(m, "FlexTensorListSetItem", [items, m.constant(0), item], LIST)


def stacked(m, items, **attributes):
    return flex(m, "FlexTensorListStack", [items, m.constant(-1)], **attributes)


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda m: reserved(m, [3]), "output .* is a variant"),
        (lambda m: m.op("NEG", [reserved(m, [3])], m.y()), "variant tensor, not numbers"),
        (lambda m: stacked(m, m.x((2, 3))), "must be a tensor list"),
        (lambda m: stacked(m, reserved(m)), "items have no shape"),
        (lambda m: stacked(m, reserved(m, [3]), num_elements=5), "expects 5 items"),
        (lambda m: stacked(m, reserved(m, element_dtype=7)), "element_dtype is none of"),
        (lambda m: stacked(m, written(m, reserved(m, [3]), m.x((4,)))), r"\[4\] does not fit"),
        (lambda m: stacked(m, written(m, reserved(m), m.x((4,), I32))), "and not int32"),
        (lambda m: m.op("FlexMaxPool3D", [m.x((1,) * 5)], custom=b"\1\2\3"), "custom options"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misuse_is_named(output, message):
    m = RandomModel()
    with pytest.raises(ext.Error, match=message):
        ext.from_tflite(m.output(output(m)).content())


def test_each_missing_operator_is_named_also_inside_a_loop():
    m = RandomModel()
    before = flex(m, "FlexRoll", [m.x((3,))])
    m.output(
        for_each(m, m, m.constant(2), [before], [F32], lambda g, _, x: [flex(g, "FlexQr", [x])])
    )
    found = ext.inspect(m.content())
    assert [each.name for each in found.operators if not each.converter] == ["FlexRoll", "FlexQr"]
    assert "converter('FlexRoll')" in found.problem
    assert "converter('FlexQr')" in found.problem


def test_verify_says_that_there_is_no_reference():
    model, _ = flex_cases.recurrent_layer()
    with pytest.raises(ext.UnsupportedModelError, match=r"no reference.*FlexTensorListGetItem"):
        ext.verify(model.content())
