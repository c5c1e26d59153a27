"""Loops through a sequence. A rewritten program must compute what it did before."""

import numpy as np
import pytest
from programs import Sketch, constant, interpret

from tvm_tflite_ext.ir.control import Loop, Scan
from tvm_tflite_ext.ir.formula import where
from tvm_tflite_ext.ir.primitives import Convolution, Gather, Reduce, Scatter
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.ir.verifier import verify_program
from tvm_tflite_ext.passes.carried import drop_unused_carried
from tvm_tflite_ext.passes.counted_loops import scan_counted_loops
from tvm_tflite_ext.passes.hoisting import hoist_layers

LENGTH = 4
SLICE = (1, 1, 1, 2)
SEQUENCE = (LENGTH, 2)


def carried_values(sketch):
    numbers = [sketch.input((), "int32") for _ in range(2)]
    arrays = [sketch.input(shape) for shape in (SEQUENCE, SEQUENCE, SLICE)]
    return *numbers, *arrays, sketch.input((), "int32")


def recurrence(
    first=0,
    stop=LENGTH,
    stride=1,
    read_at=lambda turn: turn + 0,
    write_at=lambda turn: turn + 0,
    checked_below=LENGTH,
    reads_results=False,
    returns=slice(3, 6),
):
    """Each turn adds a layer of one scaled slice to its state, and writes that to the results."""
    condition = Sketch("condition")
    turn, *_, status = carried_values(condition)
    condition.returns(condition.map(lambda turn: turn < stop, turn), status)

    body = Sketch("body")
    turn, other, sequence, results, state, status = carried_values(body)
    passed = body.map(lambda turn: (turn < checked_below).astype("uint8"), turn)
    status = body.map(lambda old, ok: where((old == 0) & (ok == 0), 7, old), status, passed)
    index = turn if read_at is None else body.map(read_at, turn)
    piece = body.step(Gather(1, LENGTH, 2, 1), [sequence, index], SLICE)
    largest = body.step(Reduce("max", 1, 2, 1), [piece], (1,))
    layer = body.convolution(body.map(lambda x, y: x * y, piece, largest), bias=(1, 2))
    state = body.map(lambda x, y: x + y, layer, state)
    if reads_results:
        total = body.step(Reduce("sum", 1, 2 * LENGTH, 1), [results], (1,))
        state = body.map(lambda x, y: x + y, state, total)
    operands = [results, body.map(write_at, turn), state]
    results = body.step(Scatter("set", LENGTH, 2, 1), operands, SEQUENCE)
    turn, other = (body.map(lambda x: x + stride, each) for each in (turn, other))
    body.returns(turn, other, sequence, results, state, status)

    main = Sketch()
    arrays = [main.input(shape) for shape in (SEQUENCE, SEQUENCE, SLICE)]
    numbers = [constant(first, "int32"), constant(10, "int32")]
    last = main.loop(condition.function, body.function, *numbers, *arrays, main.input((), "int32"))
    return main.returns(*last[returns])


def rewritten(**choices):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-9, 9, shape).astype("float32") for shape in (SEQUENCE, SEQUENCE, SLICE)]
    function = recurrence(**choices)
    program = Program([function])
    for rewrite in (hoist_layers, scan_counted_loops, drop_unused_carried):
        rewrite(program)
        verify_program(program)
    for status in (0, 3):
        inputs = [*arrays, np.int32(status)]
        expected = interpret(recurrence(**choices), inputs)
        np.testing.assert_equal(interpret(function, inputs), expected)
    return function.steps[-1]


def test_a_counted_loop_keeps_only_its_cell():
    loop = rewritten(read_at=None)
    assert isinstance(loop.primitive, Scan)
    assert [step.primitive.label for step in loop.bodies[0].steps] == ["map"]


@pytest.mark.parametrize(
    "choices",
    [
        {"write_at": lambda turn: 3 - turn},
        {"reads_results": True},
        {"checked_below": LENGTH - 1},
        {"returns": slice(0, 6)},
        {"returns": slice(4, 5)},
    ],
)
def test_a_scan_keeps_what_else_the_loop_does(choices):
    assert isinstance(rewritten(**choices).primitive, Scan)


@pytest.mark.parametrize(
    "choices",
    [
        {"stop": LENGTH - 1},
        {"stop": LENGTH + 1},
        {"stop": 0},
        {"first": 1},
        {"stride": 2},
        {"read_at": lambda turn: 3 - turn},
    ],
)
def test_other_turns_stay_a_loop(choices):
    assert isinstance(rewritten(**choices).primitive, Loop)


def test_a_layer_leaves_a_loop_that_ends_early():
    loop = rewritten(stop=LENGTH - 1, read_at=None)
    kinds = {type(step.primitive) for step in loop.bodies[1].steps}
    assert not kinds & {Convolution, Reduce}
