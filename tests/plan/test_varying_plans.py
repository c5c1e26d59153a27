"""Plans whose sizes vary, run on bytes and compared with the programs that they come from."""

import numpy as np
import pytest
from plans import Machine, NumpyKernels, plan_of
from programs import Sketch, interpret, random_array
from rewriting import SCALAR
from varying_programs import GROWING_RUNS, SAMPLES, N, growing_program, random_varying_function

from tvm_tflite_ext.base.sizes import Symbol, evaluate, size_of
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.ir.verifier import verify_program
from tvm_tflite_ext.passes.pipeline import optimize


@pytest.mark.parametrize("seed", range(30))
def test_passes_and_plans_keep_the_results_at_every_size(seed):
    original, function = (random_varying_function(np.random.default_rng(seed)) for _ in range(2))
    machine = Machine(optimize(Program([function]), SCALAR), scratch_bytes=8)
    rng = np.random.default_rng(seed)
    for sizes in SAMPLES:
        count = rng.integers(evaluate(N, sizes) + 1)
        inputs = [random_array(rng, original.inputs[0], sizes), np.int32(count)]
        wanted = interpret(original, inputs, sizes=dict(sizes))
        for ours, theirs in zip(machine.run(0, inputs, sizes), wanted, strict=True):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("count", "message"), [(-1, "out of bounds"), (7, "out of bounds"), (2, "unexpected")]
)
def test_a_guard_ends_the_run(count, message):
    machine = Machine(
        optimize(Program([random_varying_function(np.random.default_rng(0))]), SCALAR)
    )
    assert machine.run(0, [np.zeros(4, np.float32), np.int32(count)], SAMPLES[0]) is None
    assert machine.plan.messages[machine.status - 1] == message


def test_a_value_grows_in_a_loop():
    program = growing_program()
    verify_program(program)
    machine = Machine(optimize(program, SCALAR))
    for inputs, wanted in GROWING_RUNS:
        outputs = machine.run(0, inputs, {program.symbols[0]: len(inputs[0])})
        found = outputs[0].tolist() if outputs else machine.plan.messages[machine.status - 1]
        assert found == wanted


@pytest.mark.parametrize("sizes", SAMPLES)
def test_a_scan_moves_on_by_the_actual_size_of_its_slices(sizes):
    body, f = Sketch("body"), Sketch()
    total = body.map(lambda a, b: a + b, body.input((N,)), body.input((N,)))
    function = f.returns(*f.scan(body.returns(total, total), f.input((3, N)), f.input((N,))))
    inputs = [random_array(np.random.default_rng(0), x, sizes) for x in function.inputs]
    sums = np.cumsum(inputs[0].reshape(3, -1), 0) + inputs[1]
    stacked, last = Machine(Program([function])).run(0, inputs, sizes)
    np.testing.assert_array_equal(stacked, sums.reshape(-1))
    np.testing.assert_array_equal(last, sums[-1])


def test_a_call_is_shared_among_threads_at_the_sizes_where_a_fixed_one_is():
    def call_at(size):
        f = Sketch()
        program = Program([f.returns(f.map(lambda x: x + 1, f.input((size, 1000))))])
        (call,) = plan_of(program, NumpyKernels(tasks=size)).calls()
        return call

    rows = Symbol("rows", 2, 40)
    ranged = call_at(size_of(rows))
    is_shared = [evaluate(ranged.gain, {rows: size}) > 0 for size in range(2, 41)]
    assert is_shared == [call_at(size).is_parallel for size in range(2, 41)]
    assert set(is_shared) == {False, True}
