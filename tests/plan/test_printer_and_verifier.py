from dataclasses import replace

import numpy as np
import pytest
from plans import NumpyKernels
from programs import Sketch, constant

from tvm_tflite_ext.base.self_check import InvariantError
from tvm_tflite_ext.ir.program import Program, State
from tvm_tflite_ext.plan import frame
from tvm_tflite_ext.plan.memory import Arena
from tvm_tflite_ext.plan.plan import Place, Region
from tvm_tflite_ext.plan.printer import plan_text
from tvm_tflite_ext.plan.schedule import make_plan
from tvm_tflite_ext.plan.verifier import verify_plan

TEXT = """\
weights 128 bytes, workspace 256 bytes, of which states 64

reset:
  state[0:16] = weights[64:80]

routine is_small, arena 64 bytes:
  kernel_1(input0[0:4], output0[0:1])
      map tasks=1 scratch=arena[0:8]

routine double, arena 64 bytes:
  kernel_2(input0[0:16], input0[0:16])
      map tasks=1 scratch=arena[0:8]

entry main, arena 192 bytes:
  # MUL#0\\n
  kernel_0(input0[0:16], weights[0:4], arena[128:144])
      map tasks=1 scratch=arena[0:8]
  while is_small(arena[128:144]) -> arena[64:65] in arena[0:64]:
    double(arena[128:144]) in arena[0:64]
  kernel_3(state[0:16], arena[0:16])
      map tasks=1 scratch=arena[64:72]
  kernel_4(arena[128:144], output0[0:16])
      map tasks=1 scratch=arena[64:72]
  state[0:16] = arena[0:16]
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
    return make_plan(program, NumpyKernels(scratch_bytes=8), budget=0)


def test_text():
    assert plan_text(example()) == TEXT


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
