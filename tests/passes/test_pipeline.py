import numpy as np
import pytest
from programs import Sketch, interpret, random_array
from rewriting import SCALAR, optimize_function, run_passes

from tvm_tflite_ext.base.self_check import InvariantError
from tvm_tflite_ext.ir.program import Program, State
from tvm_tflite_ext.passes.pipeline import optimize


def test_only_what_feeds_an_output_or_a_state_stays():
    f = Sketch()
    x = f.input((4,))
    f.map(lambda a: a + 1, f.map(lambda a: a + 2, x, source="dead"), source="dead")
    kept = f.map(lambda a: a + 3, x, source="state")
    main = f.returns(f.map(lambda a: -a, kept, source="output"), a=kept)
    optimize(Program([main], [State("a", np.zeros(4, np.float32))]), SCALAR)
    assert [step.sources for step in main.steps] == [("state",), ("output",)]


def test_a_shared_body_is_optimized_once_however_deep():
    f = Sketch("leaf")
    f.input((), "bool")
    leaf = inner = f.returns(f.map(lambda a: -a, f.map(lambda a: a + 1, f.input((4,)))))
    for _ in range(30):
        f = Sketch()
        flag, x = f.input((), "bool"), f.input((4,))
        inner = f.returns(*f.branch(flag, inner, inner, flag, x))
    assert len(list(optimize_function(inner).walk())) == 31
    assert len(leaf.steps) == 1


def test_a_pass_that_breaks_the_program_is_named():
    def drop_operands(uses, step):
        step.operands = []

    f = Sketch()
    with pytest.raises(InvariantError, match="after drop_operands: function 'main': step 0"):
        run_passes(f.returns(f.map(lambda a: -a, f.input((4,)))), [drop_operands])


def random_function(rng):
    f = Sketch()
    values = [f.input((4, 4), "int32"), f.input((4, 4), "int32")]
    for _ in range(8):
        a, b = (values[-1 - i] for i in rng.integers(min(len(values), 3), size=2))
        kind = rng.integers(5)
        if kind == 0:
            values.append(f.map(lambda x, y: x * 3 - y, a, b))
        elif kind == 1:
            values.append(f.view(a, (4, 4), (1, 4)))
        elif kind == 2:
            values.append(f.view(a, (4, 4), (-4, (0, 2, 1, 1)), 12))
        elif kind == 3:
            values.append(f.map(lambda x, y: x ^ y, a, f.view(b, (4,), (1,), 6)))
        else:
            sums = f.map(lambda x, y: x + y, f.sum_rows(a), f.view(b, (4,), (1,)))
            values.append(f.map(lambda x, y: x - y, b, sums))
    return f.returns(values[-1], values[rng.integers(len(values))])


@pytest.mark.parametrize("seed", range(30))
def test_results_stay_the_same(seed):
    rng = np.random.default_rng(seed)
    function = random_function(rng)
    inputs = [random_array(rng, buffer) for buffer in function.inputs]
    wanted, steps = interpret(function, inputs), len(function.steps)
    assert len(optimize_function(function).steps) < steps
    np.testing.assert_array_equal(interpret(function, inputs), wanted)
