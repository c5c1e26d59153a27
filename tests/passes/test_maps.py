import numpy as np
import pytest
from programs import Sketch, assert_prints, interpret
from rewriting import run_passes

from tvm_tflite_ext.ir.composite import rescale, saturate
from tvm_tflite_ext.passes.maps import fuse_maps
from tvm_tflite_ext.passes.tables import tabulate


def fused(function):
    run_passes(function, [fuse_maps])
    return function


def test_a_chain_becomes_one_map_that_reads_each_operand_once():
    f = Sketch()
    x, row = f.input((2, 3)), f.input((3,))
    shifted = f.map(lambda a, b: a + b, x, row, source="ADD#0")
    product = f.map(lambda a, b: a * b, shifted, x, source="MUL#1")
    expected = """
        function main(x0: float32[2,3], x1: float32[3]):
          # ADD#0, MUL#1
          t0: float32[2,3] = map(x0, x1)
              over [2,3]: (x0 + x1[i1]) * x0
          return t0
    """
    assert_prints(fused(f.returns(product)), expected)


def test_a_transpose_of_a_slice_is_one_access():
    f = Sketch()
    inner = f.view(f.input((4, 4)), (2, 3), (4, 1), 5)
    expected = """
        function main(x0: float32[4,4]):
          t0: float32[3,2] = map(x0)
              over [3,2]: x0[i0 + 4*i1 + 5]
          return t0
    """
    assert_prints(fused(f.returns(f.view(inner, (3, 2), (1, 3)))), expected)


def test_clamps_of_one_side_each_merge():
    f = Sketch()
    positive = f.map(lambda x: x.clamp(0, None), f.input((4,)))
    (step,) = fused(f.returns(f.map(lambda x: x.clamp(None, 6), positive))).steps
    assert [each.params for each in step.primitive.formula.instructions] == [(0,), (0, 6)]


@pytest.mark.parametrize(
    ("shared", "steps"),
    [
        (lambda f, x: f.view(x, (2, 2), (4, 1)), 2),
        (lambda f, x: f.view(x, (2, 2), (1, 4)), 3),
        (lambda f, x: f.map(lambda a: a * a, x), 3),
    ],
)
def test_only_a_plain_view_is_inlined_into_two_readers(shared, steps):
    f = Sketch()
    middle = shared(f, f.input((2, 4)))
    function = f.returns(f.map(lambda a: a + 1, middle), f.map(lambda a: a + 2, middle))
    assert len(fused(function).steps) == steps


def test_a_broadcast_result_is_not_computed_again_for_each_row():
    f = Sketch()
    row = f.map(lambda a: a.call("sqrt"), f.input((3,)))
    assert len(fused(f.returns(f.map(lambda a, b: a * b, f.input((8, 3)), row))).steps) == 2


def test_a_map_stops_growing_at_sixteen_operands():
    f = Sketch()
    total = f.input((4,))
    for _ in range(20):
        total = f.map(lambda a, b: a + b, total, f.input((4,)))
    assert [len(step.operands) for step in fused(f.returns(total)).steps] == [16, 6]


def costly(x):
    return saturate(rescale(rescale(x.astype("int32"), 1500000000, -1), 1900000000, -2), "int8")


@pytest.mark.parametrize(
    ("function", "dtype", "last_op"),
    [
        (costly, "int8", "lookup"),
        (costly, "uint8", "lookup"),
        (costly, "int16", "saturate"),
        (lambda x: x + 1, "int8", "add"),
    ],
)
def test_a_costly_function_of_one_byte_becomes_a_table(function, dtype, last_op):
    f = Sketch()
    main = f.returns(f.map(function, f.input((256,), dtype)))
    inputs = [np.arange(256).astype(dtype)]
    wanted = interpret(main, inputs)
    run_passes(main, [tabulate])
    assert main.steps[0].primitive.formula.instructions[-1].op == last_op
    np.testing.assert_array_equal(interpret(main, inputs), wanted)
