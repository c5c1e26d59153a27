"""Runs a plan on bytes, with NumPy in place of kernels."""

import numpy as np
from programs import compute

from tvm_tflite_ext.plan.kernel_maker import MadeKernel
from tvm_tflite_ext.plan.plan import Call, Copy, Fill, For, If, Region
from tvm_tflite_ext.plan.schedule import make_plan

_JUNK = 0xA5


class NumpyKernels:
    """A kernel takes the step's reads, then its result. `rooms` notes what each was offered."""

    lanes = 4

    def __init__(self, scratch_bytes=0, tasks=1):
        self.steps, self.rooms = {}, []
        self._scratch_bytes, self._tasks = scratch_bytes, tasks

    def make(self, step, room):
        name = f"kernel_{len(self.steps)}"
        self.steps[name] = step
        self.rooms.append(room)
        return MadeKernel(name, [*step.reads, *step.results], self._scratch_bytes, self._tasks)


class Machine:
    def __init__(self, program, scratch_bytes=0):
        self._program = program
        self.kernels = NumpyKernels(scratch_bytes)
        self.plan = make_plan(program, self.kernels, budget=0)
        self._workspace = np.full(self.plan.workspace_bytes, _JUNK, np.uint8)
        self._shared = {
            Region.WEIGHTS: [np.frombuffer(self.plan.weights, np.uint8)],
            Region.STATE: [self._workspace[: self.plan.state_bytes]],
        }
        self.reset()

    def reset(self):
        self._perform(self.plan.resets.values(), self._shared)

    def run(self, number, inputs):
        """The flat outputs of that entry. Afterwards `status` is set."""
        function, entry = self._program.functions[number], self.plan.entries[number]
        given = [np.frombuffer(np.asarray(array).tobytes(), np.uint8) for array in inputs]
        outputs = [np.empty(buffer.size, buffer.dtype) for buffer in function.outputs]
        arena = self._workspace[self.plan.state_bytes :]
        self._run(entry.routine, given, [array.view(np.uint8) for array in outputs], arena)
        self.status = _at(entry.status, self._shared).view(np.int32)[0] if entry.status else 0
        return outputs

    def _run(self, routine, inputs, outputs, arena):
        arena[:] = _JUNK
        own = {Region.INPUT: inputs, Region.OUTPUT: outputs, Region.ARENA: [arena]}
        self._perform(self.plan.routines[routine].actions, {**self._shared, **own})

    def _invoke(self, invocation, memory, turn=0):
        def moved(places):
            first = [place.part(turn * place.size, place.size) for place in places[:1]]
            return [_at(place, memory) for place in (*first, *places[1:])]

        arena = _at(invocation.arena, memory)
        self._run(invocation.routine, moved(invocation.inputs), moved(invocation.outputs), arena)

    def _perform(self, actions, memory):
        for action in actions:
            if isinstance(action, Call):
                self._call(action, memory)
            elif isinstance(action, Copy):
                _at(action.target, memory)[:] = _at(action.source, memory)
            elif isinstance(action, Fill):
                _at(action.target, memory)[:] = action.byte
            elif isinstance(action, If):
                is_set = _at(action.flag, memory)[0]
                self._invoke(action.if_true if is_set else action.if_false, memory)
            elif isinstance(action, For):
                self._perform(action.start, memory)
                for turn in range(action.length):
                    self._invoke(action.body, memory, turn)
            else:
                self._perform(action.start, memory)
                self._invoke(action.condition, memory)
                while _at(action.condition.outputs[0], memory)[0]:
                    self._invoke(action.body, memory)
                    self._invoke(action.condition, memory)

    def _call(self, call, memory):
        step = self.kernels.steps[call.kernel]
        arguments = zip(call.arguments, [*step.reads, *step.results], strict=True)
        *reads, result = (_at(place, memory).view(buffer.dtype) for place, buffer in arguments)
        _at(call.scratch, memory)[:] = _JUNK
        # One element at a time, as a kernel does, so that overwriting an operand too soon shows.
        for position in range(result.size):
            result[position] = compute(step, reads)[position]


def _at(place, memory):
    return memory[place.region][place.number][place.offset : place.end]
