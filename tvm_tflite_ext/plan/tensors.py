"""The memory that a program's tensors need, before any kernel is known."""

import dataclasses
from typing import NamedTuple

from tvm_tflite_ext.ir import control
from tvm_tflite_ext.ir.liveness import Liveness, live_bytes
from tvm_tflite_ext.ir.primitives import STATUS, Scatter
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step
from tvm_tflite_ext.plan.aliases import Aliases, Update


class Body(NamedTuple):
    """A function whose last `carried` outputs replace its last `carried` inputs."""

    function: Function
    carried: int = 0


def bodies_of(step: Step) -> list[Body]:
    if isinstance(step.primitive, control.Branch):
        return [Body(function) for function in step.bodies]
    # What a loop's condition gives after its flag, or a scan's body after its slice, is carried.
    bodies = [Body(first, carried=len(first.outputs) - 1) for first in step.bodies[:1]]
    if isinstance(step.primitive, control.Loop):
        bodies.append(Body(step.bodies[1], carried=len(step.results)))
    return bodies


class Tensors:
    """Those of one body. Time counts its steps, and then the copies of its late updates."""

    def __init__(self, body: Body) -> None:
        self.function = function = body.function
        kept = len(function.outputs) - body.carried
        carried_inputs = function.inputs[len(function.inputs) - body.carried :]
        updates = list(map(Update, carried_inputs, function.outputs[kept:]))
        # The buffer that lies in each state. A run starts from a constant STATUS, not the state.
        self.states = {key: each for key, each in function.state_reads.items() if key != STATUS}
        for key, after in function.state_writes.items():
            updates.append(
                Update(self.states.setdefault(key, Buffer(after.shape, after.dtype)), after)
            )
        self.aliases = aliases = Aliases(function.steps, function.outputs[:kept], updates)

        outside = {*function.arguments, *aliases.outputs, *self.states.values()}
        written = Liveness(aliases.steps, aliases.root).lifetimes()
        # Of the buffers that lie in the arena.
        self.lifetimes = {root: life for root, life in written.items() if root not in outside}
        for time, update in enumerate(aliases.late_updates, len(aliases.steps)):
            self.lifetimes[aliases.root(update.after)].last = time
        # For each step that is a kernel, the step as that kernel must see it.
        kernel_steps = (step for step in aliases.steps if not step.bodies and not step.is_guard)
        self.kernel_steps = {step: self._in_place_form(step) for step in kernel_steps}

    def _in_place_form(self, step: Step) -> Step:
        """A Scatter must be told that it works in place, or it would first copy all of its rows."""
        locate = self.aliases.locate
        if isinstance(step.primitive, Scatter) and locate(step.operands[0]) == locate(
            step.results[0]
        ):
            return dataclasses.replace(step, results=step.operands[:1])
        return step

    def rooms(self, budget: int) -> dict[Step, int]:
        """For each kernel's step, the bytes that tensors leave of the budget, or of their own peak.

        The second copy of a state does not count, so that it never costs a kernel its speed.
        """
        steps = self.aliases.steps
        doubles = {update.after for update in self.aliases.late_updates}
        lifetimes = [life for root, life in self.lifetimes.items() if root not in doubles]
        live = live_bytes(lifetimes, len(steps))
        rooms = dict(zip(steps, (max(budget, live.max(initial=0)) - live).tolist(), strict=True))
        return {form: rooms[step] for step, form in self.kernel_steps.items()}


class ProgramTensors:
    """A body comes after those that it runs, and after those of earlier entries."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.bodies: dict[Body, Tensors] = {}
        for function in program.functions:
            self._add(Body(function))

    def _add(self, body: Body) -> None:
        if body not in self.bodies:
            for step in body.function.steps:
                for inner in bodies_of(step):
                    self._add(inner)
            self.bodies[body] = Tensors(body)

    def rooms(self, budget: int) -> dict[Step, int]:
        """`budget` is the size that an arena should stay within. Kernels get what tensors leave."""
        bodies = self.bodies.values()
        return {step: room for each in bodies for step, room in each.rooms(budget).items()}
