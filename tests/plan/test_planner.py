"""Plans, run on bytes and compared with the programs that they come from."""

import numpy as np
import pytest
from plans import Machine, NumpyKernels, plan_of
from programs import Sketch, constant, interpret, random_array
from random_programs import SHAPE, random_program, state

from tvm_tflite_ext.ir.formula import where
from tvm_tflite_ext.ir.primitives import STATUS
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Program, State
from tvm_tflite_ext.ir.verifier import verify_program
from tvm_tflite_ext.plan.plan import Copy, Region


@pytest.mark.parametrize("seed", range(40))
def test_entries_that_share_states_compute_what_their_program_does(seed):
    rng = np.random.default_rng(seed)
    program = random_program(rng)
    verify_program(program)
    text = program_text(program)
    machine = Machine(program, scratch_bytes=8)
    assert program_text(program) == text

    states = {each.key: each.initial for each in program.states}
    for number in (0, 1, 0, 1):
        function = program.functions[number]
        inputs = [random_array(rng, function.inputs[0])]
        wanted = interpret(function, inputs, states)
        np.testing.assert_array_equal(machine.run(number, inputs), wanted)


def accumulates(f, old, x):
    return f.map(lambda a, b: a + b, old, x)


def scatters(f, old, x):
    return f.scatter(old, constant([2], "int32"), f.view(x, (1,), (1,)))


def shifts(f, old, x):
    return f.view(f.concatenate(old, x), SHAPE, (1,), 1)


def reverses(f, old, x):
    return f.view(old, SHAPE, (-1,), 3)


def adds_its_first(f, old, x):
    return accumulates(f, old, f.view(old, (1,), (1,)))


def loops(f, old, x):
    body = Sketch("body")
    piece, total = body.input(()), body.input(SHAPE)
    return f.scan(body.returns(piece, body.map(lambda a, b: a + b, total, piece)), x, old)[1]


@pytest.mark.parametrize(
    ("update", "is_old_read_later", "is_in_place"),
    [
        (accumulates, False, True),
        (scatters, False, True),
        (shifts, False, True),
        (loops, False, True),
        (reverses, False, False),
        (adds_its_first, False, False),
        (accumulates, True, False),
        (scatters, True, False),
    ],
)
def test_a_state_has_a_second_copy_only_where_it_must(update, is_old_read_later, is_in_place):
    f = Sketch()
    old, x = f.state("a", SHAPE), f.input(SHAPE)
    new = update(f, old, x)
    output = f.map(lambda a: -a, old if is_old_read_later else new)
    plan = Machine(Program([f.returns(output, a=new)], [state("a")])).plan
    copies = [action for action in plan.routines[-1].actions if isinstance(action, Copy)]
    assert [copy.target.region for copy in copies] == ([] if is_in_place else [Region.STATE])
    assert plan.state_bytes == 64


@pytest.mark.parametrize("count", [1, 3])
def test_scatters_into_a_state_are_told_that_they_work_in_place(count):
    f = Sketch()
    cache, x = f.state("a", SHAPE), f.input(SHAPE)
    for _ in range(count):
        cache = scatters(f, cache, x)
    machine = Machine(Program([f.returns(f.view(cache, SHAPE, (-1,), 3), a=cache)], [state("a")]))
    *writes, _ = machine.kernels.steps.values()
    assert [step.results[0] is step.operands[0] for step in writes] == [True] * count
    assert machine.plan.workspace_bytes == 64
    assert machine.run(0, [np.float32([9, 0, 0, 0])])[0].tolist() == [4, 9, 2, 1]


@pytest.mark.parametrize(("initial", "weight_bytes"), [(0, 0), (-1, 0), (1, 64)])
def test_a_state_of_one_repeated_byte_takes_no_weights(initial, weight_bytes):
    f = Sketch()
    peek = f.returns(f.state("a", SHAPE, "int32"))
    machine = Machine(Program([peek], [State("a", np.full(SHAPE, initial, np.int32))]))
    assert len(machine.plan.weights) == weight_bytes
    assert machine.run(0, [])[0].tolist() == [initial] * 4


def test_a_failed_check_is_forgotten_but_the_state_moves_on_until_reset():
    f = Sketch()
    x, status = f.input(()), f.state(STATUS, (), "int32")
    total = accumulates(f, f.state("a", SHAPE), x)
    checked = f.map(lambda before, value: where(value < 0, 1, before), status, x)
    states = [state("a"), State(STATUS, np.zeros((), np.int32), ("negative",))]
    unchecked = Sketch("peek")
    peek = unchecked.returns(unchecked.state("a", SHAPE))
    machine = Machine(Program([f.returns(total, a=total, status=checked), peek], states))

    def run(number, *inputs):
        return machine.run(number, np.float32(inputs))[0][0], machine.status

    assert [run(0, -5), run(1), run(0, 2)] == [(-4, 1), (-4, 0), (-2, 0)]
    machine.reset()
    assert run(1) == (1, 0)
    assert machine.plan.messages == ("negative",)


def test_entries_share_equal_constants_and_one_arena():
    def entry(size):
        f = Sketch()
        scaled = f.map(lambda a, b: a * b, f.input((size, 2)), constant([2, 3]))
        return f.returns(f.sum_rows(scaled))

    plan = Machine(Program([entry(8), entry(32)])).plan
    assert (len(plan.weights), plan.workspace_bytes) == (64, 256)
    assert len(list(plan.calls())) == 4


def test_a_shared_body_is_planned_once():
    f = Sketch("leaf")
    f.input((), "bool")
    inner = f.returns(f.map(lambda x: x + 1, f.input(SHAPE)))
    for _ in range(30):
        f = Sketch()
        flag, x = f.input((), "bool"), f.input(SHAPE)
        inner = f.returns(*f.branch(flag, inner, inner, flag, x))
    machine = Machine(Program([inner]))
    assert len(machine.plan.routines) == 31
    assert machine.run(0, [True, np.zeros(4, np.float32)])[0].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(("budget", "rooms"), [(0, [64, 0, 256]), (1000, [744, 680, 936])])
def test_a_kernel_is_offered_what_live_tensors_leave_of_the_budget(budget, rooms):
    f = Sketch()
    sums = f.sum_rows(f.map(lambda x: x + 1, f.input((16, 4))))
    kernels = NumpyKernels()
    plan_of(Program([f.returns(f.map(lambda x: -x, sums))]), kernels, budget)
    assert kernels.rooms == rooms


@pytest.mark.parametrize(
    ("size", "tasks", "is_parallel"), [(10**6, 8, True), (10**6, 1, False), (100, 8, False)]
)
def test_only_long_calls_are_shared_among_threads(size, tasks, is_parallel):
    f = Sketch()
    program = Program([f.returns(f.map(lambda x: x + 1, f.input((size,))))])
    (call,) = plan_of(program, NumpyKernels(tasks=tasks)).calls()
    assert call.is_parallel == is_parallel
