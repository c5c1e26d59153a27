"""The passes that move work into a filter or a reduction."""

import numpy as np
import pytest
from programs import Sketch, assert_prints, constant
from rewriting import run_passes

from tvm_tflite_ext.ir.primitives import Pad, Sweep
from tvm_tflite_ext.passes.bias import fold_bias
from tvm_tflite_ext.passes.epilogues import absorb_epilogue, absorb_own_epilogue
from tvm_tflite_ext.passes.padding import fold_padding
from tvm_tflite_ext.passes.prologues import absorb_prologue, absorb_widening_prologue

IMAGE = (1, 2, 2, 2)


def after(rewrite, function):
    run_passes(function, [rewrite])
    return function


def add(a, b):
    return a + b


def test_maps_chain_into_an_epilogue():
    f = Sketch()
    sums = f.convolution(f.input(IMAGE), source="CONV_2D#0")
    shifted = f.map(add, sums, f.input((2,)), source="ADD#1")
    rectified = f.map(lambda x: x.clamp(0, None), shifted, source="RELU#2")
    expected = """
        function main(x0: float32[1,2,2,2], x1: float32[2]):
          # CONV_2D#0, ADD#1, RELU#2
          c0: float32[2,1,1,2] = constant [1.0, 1.0, 1.0, 1.0]
          c1: float32[2] = constant [0.0, 0.0]
          t0: float32[1,2,2,2] = convolution(x0, c0, c1)
              batch=1 y=(2->2) x=(2->2) channels=2 filters=2 groups=1
              epilogue over [1,2,2,2]: clamp(result + x1[i3], 0.0, None)
          return t0
    """
    assert_prints(after(absorb_epilogue, f.returns(rectified)), expected)


@pytest.mark.parametrize(
    "outputs",
    [
        pytest.param(lambda f, y: [y, f.map(lambda a: -a, y)], id="read twice"),
        pytest.param(lambda f, y: [f.view(y, (2, 4), (1, 2))], id="transposed"),
        pytest.param(lambda f, y: [f.map(add, y, f.input((3, 1, 1, 1)))], id="broadcast"),
    ],
)
def test_what_cannot_be_an_epilogue(outputs):
    f = Sketch()
    function = f.returns(*outputs(f, f.convolution(f.input(IMAGE))))
    assert [step.epilogue for step in after(absorb_epilogue, function).steps] == [None, None]


@pytest.mark.parametrize(("source", "steps"), [("CONV_2D#0", 1), ("NEG#1", 2)])
def test_the_first_epilogues_come_from_the_kernels_own_operator(source, steps):
    f = Sketch()
    negated = f.map(lambda x: -x, f.convolution(f.input(IMAGE), source="CONV_2D#0"), source=source)
    assert len(after(absorb_own_epilogue, f.returns(negated)).steps) == steps


def test_a_map_becomes_the_prologue_of_a_reduction():
    f = Sketch()
    products = f.map(lambda a, b: a * b, f.input((2, 3)), f.input((3,)), source="MUL#0")
    expected = """
        function main(x0: float32[2,3], x1: float32[3]):
          # MUL#0, SUM#1
          t0: float32[2] = reduce(x0, x1)
              kind='sum' outer=2 extent=3 inner=1
              prologue over [2,3,1]: x0 * x1[i1]
          return t0
    """
    assert_prints(after(absorb_prologue, f.returns(f.sum_rows(products, "SUM#1"))), expected)


@pytest.mark.parametrize(
    ("dtype", "is_output", "steps"), [("int8", False, 1), ("int8", True, 2), ("float32", False, 2)]
)
def test_the_first_prologues_are_those_that_widen(dtype, is_output, steps):
    f = Sketch()
    terms = f.map(lambda x: x.astype("int32"), f.input((2, 3), dtype))
    sums = f.sum_rows(terms)
    function = f.returns(sums, terms) if is_output else f.returns(sums)
    assert len(after(absorb_widening_prologue, function).steps) == steps


def padded_convolution(before, after_, value):
    f = Sketch()
    pad = Pad((1, 4, 4, 1), before, after_, value)
    padded = f.step(pad, [f.input(pad.shape)], pad.padded_shape)
    return after(fold_padding, f.returns(f.convolution(padded, taps=3)))


def test_padding_moves_into_the_window():
    (step,) = padded_convolution((0, 1, 2, 0), (0, 1, 1, 0), 0).steps
    assert step.primitive.y == Sweep(size=4, output=4, taps=3, before=1)
    assert step.primitive.x == Sweep(size=4, output=5, taps=3, before=2)


@pytest.mark.parametrize(
    ("widths", "value"), [((0, 1, 1, 0), 1), ((0, 1, 1, 1), 0), ((1, 1, 1, 0), 0)]
)
def test_other_padding_stays(widths, value):
    assert len(padded_convolution(widths, widths, value).steps) == 2


@pytest.mark.parametrize(
    ("function", "addend", "bias"),
    [
        (add, [1, 2], [1, 2]),
        (add, [3], [3, 3]),
        (lambda x, c: c + x, [1, 2], [1, 2]),
        (lambda x, _: x + 5, [1, 2], [5, 5]),
        (add, [[1], [2]], None),
        (lambda x, c: x - c, [1, 2], None),
        (lambda x, _: x + abs(x), [1, 2], None),
        (lambda _, c: c + 5, [1, 2], None),
    ],
)
def test_a_constant_for_each_channel_becomes_the_bias(function, addend, bias):
    f = Sketch()
    total = f.map(function, f.convolution(f.input(IMAGE)), constant(addend))
    layer, *rest = after(fold_bias, f.returns(total)).steps
    assert len(rest) == (0 if bias else 1)
    np.testing.assert_array_equal(layer.operands[2].data, bias or [0, 0])


@pytest.mark.parametrize("options", [{"bias": (1, 0)}, {"in_order": True}])
def test_a_bias_is_not_folded_where_that_would_change_a_promised_rounding(options):
    f = Sketch()
    total = f.map(add, f.convolution(f.input(IMAGE), **options), constant([1, 2]))
    assert len(after(fold_bias, f.returns(total)).steps) == 2
