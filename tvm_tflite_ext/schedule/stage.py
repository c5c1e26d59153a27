"""A schedule for each step of a program."""

import collections
from collections.abc import Hashable, Iterable, Mapping

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.primitives import (
    Convolution,
    Depthwise,
    Gather,
    IndexedMap,
    Map,
    MatMul,
    ScaledProduct,
)
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.schedules import Schedule, Scheduled
from tvm_tflite_ext.schedule.attention import schedule_attention
from tvm_tflite_ext.schedule.convolution import schedule_convolution
from tvm_tflite_ext.schedule.depthwise import schedule_depthwise
from tvm_tflite_ext.schedule.maps import schedule_map
from tvm_tflite_ext.schedule.matmul import schedule_matmul
from tvm_tflite_ext.schedule.scaled import schedule_lookup, schedule_scaled
from tvm_tflite_ext.schedule.verifier import verify_schedule
from tvm_tflite_ext.schedule.zeros import ends_in_relu, skipping_zeros


def schedule_steps(rooms: Mapping[Step, int], isa: Isa) -> dict[Step, Scheduled]:
    """`rooms` has the steps, and the bytes of scratch memory that each should stay within."""
    sharers = _by_weights(rooms)
    rectified = {step.results[0] for step in rooms if ends_in_relu(step)}
    scheduled = {}
    for step, room in rooms.items():
        scheduled[step] = _schedule(step, isa, room, sharers) or Scheduled(step, Schedule(isa=isa))
        if step.operands and step.operands[0] in rectified:
            scheduled[step] = skipping_zeros(step, scheduled[step])
        if self_check.is_on():
            with self_check.located(", ".join(step.sources)):
                verify_schedule(*scheduled[step])
    return scheduled


def _by_weights(steps: Iterable[Step]) -> dict[Hashable, list[Step]]:
    """Steps that have the same weights agree on how to pack them, so that they are stored once."""
    sharers = collections.defaultdict(list)
    for step in steps:
        if isinstance(step.primitive, Convolution | ScaledProduct) and step.has_constant_weights:
            sharers[step.operands[1].identity].append(step)
    return sharers


def _schedule(
    step: Step, isa: Isa, room: int, sharers: Mapping[Hashable, list[Step]]
) -> Scheduled | None:
    """None if there is nothing to choose. A layer then gets plain loops."""
    match step.primitive:
        case Map() | IndexedMap() as function:
            return schedule_map(step, function, isa)
        case Convolution() as layer:
            others = sharers.get(step.operands[1].identity, [])
            return schedule_convolution(step, layer, isa, room, others)
        case Depthwise() as layer:
            return schedule_depthwise(step, layer, isa)
        case MatMul() as product:
            return schedule_matmul(step, product, isa)
        case ScaledProduct() as product:
            return schedule_scaled(step, product, isa)
        case Attention() as attention:
            return schedule_attention(step, attention, isa)
        case Gather() as gather:
            return schedule_lookup(step, gather, isa, sharers.get(step.operands[0].identity, []))
    return None
