from dataclasses import replace

import numpy as np
import pytest
from plans import NumpyKernels, plan_of
from programs import Sketch, constant
from varying_programs import growing_program

from tvm_tflite_ext.base.self_check import InvariantError
from tvm_tflite_ext.ir.program import Program, State
from tvm_tflite_ext.plan import frame
from tvm_tflite_ext.plan.memory import Arena
from tvm_tflite_ext.plan.plan import Place, Region
from tvm_tflite_ext.plan.printer import plan_text
from tvm_tflite_ext.plan.verifier import verify_plan

TEXT = """\
weights 128 bytes, workspace 256 bytes, of which states 64

reset:
  state[0:16] = weights[64:80]

routine is_small, arena 64 bytes:
  kernel_0(input0[0:4], output0[0:1])
      map tasks=1 scratch=arena[0:8]

routine double, arena 64 bytes:
  kernel_1(input0[0:16], input0[0:16])
      map tasks=1 scratch=arena[0:8]

entry main, arena 192 bytes:
  # MUL#0\\n
  kernel_2(input0[0:16], weights[0:4], arena[128:144])
      map tasks=1 scratch=arena[0:8]
  while is_small(arena[128:144]) -> arena[64:65] in arena[0:64]:
    double(arena[128:144]) in arena[0:64]
  kernel_3(state[0:16], arena[0:16])
      map tasks=1 scratch=arena[64:72]
  kernel_4(arena[128:144], output0[0:16])
      map tasks=1 scratch=arena[64:72]
  state[0:16] = arena[0:16]
"""

VARYING_TEXT = """\
weights 128 bytes, workspace 448 bytes, of which states 128

symbols:
  n in 1..5 at state[64:68]
  count in 0..6 (tensors up to 9999) at state[68:72]
  length in 0..6 at state[72:76]

messages:
  1 'above 9'
  2 'out of bounds'
  3 'too long'

routine is_short, arena 0 bytes:
  length = input1[0:4], or fail with 2
  kernel_0(input1[0:4], input2[0:4], output0[0:1])
      map tasks=1

routine append, arena 64 bytes:
  length = input1[0:4], or fail with 2
  kernel_1(input0[0:24], weights[0:4], arena[0:28], length)
      concatenate tasks=1
  require length <= 5, or fail with input3[0:4] or 3
  kernel_2(input1[0:4], length)
      sizes tasks=1
  input0[0:24] = arena[0:28], 4*length + 4 bytes

entry main, arena 320 bytes:
  kernel_3(weights[64:68], input1[0:4], arena[128:132])
      map tasks=1
  kernel_4(arena[192:196], n)
      sizes tasks=1
  output0[0:24] = input0[0:20], 4*n bytes
  arena[256:260] = input1[0:4]
  state[0:4] = arena[128:132]
  while is_short(output0[0:24], arena[192:196], arena[256:260], state[0:4]) -> arena[64:65]:
    append(output0[0:24], arena[192:196], arena[256:260], state[0:4]) in arena[0:64]
  count = arena[192:196], or fail with 2
  status state[0:4]
"""


def example():
    condition, body, f = Sketch("is small"), Sketch("double"), Sketch()
    first = condition.view(condition.input((4,)), (), ())
    is_small = condition.returns(condition.map(lambda x: x < 9, first))
    double = body.returns(body.map(lambda x: x * 2, body.input((4,))))
    scaled = f.map(lambda a, b: a * b, f.input((4,)), constant([3]), source="MUL#0\n")
    (grown,) = f.loop(is_small, double, scaled)
    turned = f.view(f.state("a", (4,)), (4,), (-1,), 3)
    main = f.returns(f.map(lambda x: -x, grown), a=turned)
    program = Program([main], [State("a", np.ones(4, np.float32))])
    return plan_of(program, NumpyKernels(scratch_bytes=8))


def test_text():
    assert plan_text(example()) == TEXT


def varying_example():
    return plan_of(growing_program(), NumpyKernels())


def test_text_where_sizes_vary():
    assert plan_text(varying_example()) == VARYING_TEXT


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"symbols": {}}, "has no slot"),
        ({"messages": ()}, "has no message"),
        ({"state_bytes": 64}, "a symbol lies outside the states"),
    ],
)
def test_damage_is_found_where_sizes_vary(damage, message):
    with pytest.raises(InvariantError, match=message):
        verify_plan(replace(varying_example(), **damage))


def allocation(number, **changes):
    def change(routine):
        allocations = list(routine.allocations)
        allocations[number] = allocations[number]._replace(**changes)
        return replace(routine, allocations=tuple(allocations))

    return change


def action(number, **changes):
    def change(routine):
        actions = list(routine.actions)
        actions[number] = replace(actions[number], **changes)
        return replace(routine, actions=tuple(actions))

    return change


def loop_body(**changes):
    return lambda routine: action(1, body=replace(routine.actions[1].body, **changes))(routine)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda routine: replace(routine, arena_bytes=128), "outside the arena"),
        (allocation(0, place=Place(Region.ARENA, 0, 16)), "two live blocks overlap"),
        (allocation(0, place=Place(Region.ARENA, 124, 20)), "not aligned"),
        (allocation(0, last=2), "action 3: .* outside every live block"),
        (action(0, arguments=(Place(Region.INPUT, 4, 16),)), "outside the input"),
        (action(0, arguments=(Place(Region.OUTPUT, 0, 16, 1),)), "outside the output"),
        (action(0, arguments=(Place(Region.WEIGHTS, 128, 4),)), "outside the weights"),
        (action(0, scratch=Place(Region.ARENA, 128, 8)), "scratch memory overlaps"),
        (action(4, target=Place(Region.STATE, 0, 8)), "larger than one of its sides"),
        (action(4, target=Place(Region.WEIGHTS, 0, 16)), "weights are written"),
        (loop_body(inputs=(Place(Region.INPUT, 0, 16),)), "input is written"),
        (loop_body(inputs=()), "do not fit 'double'"),
        (loop_body(arena=Place(Region.ARENA, 0, 8)), "lacks arena"),
        (loop_body(routine=2), "must follow"),
    ],
)
def test_damage_is_found(damage, message):
    plan = example()
    *bodies, main = plan.routines
    with pytest.raises(InvariantError, match=message):
        verify_plan(replace(plan, routines=(*bodies, damage(main))))


def test_every_plan_of_the_test_suite_is_verified(monkeypatch):
    monkeypatch.setattr(frame, "arrange", lambda blocks, _: Arena(dict.fromkeys(blocks, 0), 1024))
    with pytest.raises(InvariantError, match="overlap"):
        example()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda call: replace(call, overlap=None), "two live blocks overlap"),
        (lambda call: replace(call, overlap=call.overlap._replace(lead=65)), "overtakes"),
    ],
)
def test_a_result_overlaps_its_operand_only_as_its_kernel_allows(damage, message):
    f = Sketch()
    x = f.input((1, 128, 128, 2))
    for _ in range(3):
        x = f.convolution(x)
    plan = plan_of(Program([f.returns(x)]), NumpyKernels(tasks=4, lead=8))
    (main,) = plan.routines
    first, second, third = main.actions
    assert "arena[0:131072])\n      convolution tasks=4 lead=8\n" in plan_text(plan)
    assert first.is_parallel
    assert not second.is_parallel
    with pytest.raises(InvariantError, match=message):
        verify_plan(
            replace(plan, routines=(replace(main, actions=(first, damage(second), third)),))
        )
