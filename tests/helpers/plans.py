"""Runs a plan on bytes, with NumPy in place of kernels."""

import io

import numpy as np
from programs import at_sizes, compute

from tvm_tflite_ext.base.sizes import evaluate
from tvm_tflite_ext.ir import machine
from tvm_tflite_ext.plan.plan import Assign, Call, Copy, Fill, For, If, Region, Require
from tvm_tflite_ext.plan.planner import KernelCall, make_plan
from tvm_tflite_ext.plan.tensors import ProgramTensors
from tvm_tflite_ext.plan.weights import Weights

_JUNK = 0xA5


class NumpyKernels:
    """A kernel takes the step's reads, then its result. `rooms` notes what each was offered."""

    def __init__(self, scratch_bytes=0, tasks=1, lead=None):
        self.steps, self.rooms = {}, []
        self._scratch_bytes, self._tasks = scratch_bytes, tasks
        self._lead = lead

    def make(self, step, room):
        name = f"kernel_{len(self.steps)}"
        self.steps[name] = step
        self.rooms.append(room)
        arguments = [*step.reads, *step.results]
        needs = self._scratch_bytes, self._tasks, step.symbols, self._lead
        return KernelCall(name, arguments, *needs)


def plan_of(program, kernels, budget=0):
    tensors = ProgramTensors(program)
    calls = {step: kernels.make(step, room) for step, room in tensors.rooms(budget).items()}
    return make_plan(tensors, calls, machine.Machine(), Weights(io.BytesIO()))


class _EndedError(Exception):
    """Its argument is the run's status."""


class Machine:
    def __init__(self, program, scratch_bytes=0):
        self._program = program
        self.kernels = NumpyKernels(scratch_bytes)
        self.plan = plan_of(program, self.kernels)
        self._workspace = np.full(self.plan.workspace_bytes, _JUNK, np.uint8)
        self._shared = {
            Region.WEIGHTS: [np.frombuffer(bytes(self.plan.weights), np.uint8)],
            Region.STATE: [self._workspace[: self.plan.state_bytes]],
        }
        self._sizes = {}
        self.reset()

    def reset(self):
        self._perform(self.plan.resets.values(), self._shared)

    def run(self, number, inputs, sizes=None):
        """The flat outputs of that entry, or None after a failed guard. Then `status` is set."""
        function, entry = self._program.functions[number], self.plan.entries[number]
        self._sizes = dict(sizes or {})
        given = [np.frombuffer(np.asarray(array).tobytes(), np.uint8) for array in inputs]
        outputs = [np.empty(buffer.bytes, np.uint8) for buffer in function.outputs]
        try:
            self._run(entry.routine, given, outputs, self._workspace[self.plan.state_bytes :])
        except _EndedError as ended:
            (self.status,) = ended.args
            return None
        self.status = _int_at(entry.status, self._shared) if entry.status else 0
        return list(map(self._elements, outputs, function.outputs))

    def _elements(self, memory, buffer):
        size = buffer.bytes_of(at_sizes(buffer.size, self._sizes))
        assert size <= memory.size
        return memory[:size].view(buffer.dtype)

    def _run(self, routine, inputs, outputs, arena):
        arena[:] = _JUNK
        own = {Region.INPUT: inputs, Region.OUTPUT: outputs, Region.ARENA: [arena]}
        self._perform(self.plan.routines[routine].actions, {**self._shared, **own})

    def _invoke(self, invocation, memory, offsets=(0, 0)):
        def moved(places, offset):
            first = [place.part(offset, place.size) for place in places[:1]]
            return [_at(place, memory) for place in (*first, *places[1:])]

        inputs, outputs = map(moved, (invocation.inputs, invocation.outputs), offsets)
        self._run(invocation.routine, inputs, outputs, _at(invocation.arena, memory))

    def _perform(self, actions, memory):
        for action in actions:
            if isinstance(action, Call):
                self._call(action, memory)
            elif isinstance(action, Copy):
                size = evaluate(action.size, self._sizes)
                assert size <= action.target.size
                _at(action.target, memory)[:size] = _at(action.source, memory)[:size]
            elif isinstance(action, Assign):
                number = self._sizes[action.symbol] = _int_at(action.source, memory)
                _guard(action.symbol.low <= number <= action.symbol.high, action.failure, memory)
            elif isinstance(action, Require):
                _guard(evaluate(action.size, self._sizes) <= 0, action.failure, memory)
            elif isinstance(action, Fill):
                _at(action.target, memory)[:] = action.byte
            elif isinstance(action, If):
                is_set = _at(action.flag, memory)[0]
                self._invoke(action.if_true if is_set else action.if_false, memory)
            elif isinstance(action, For):
                self._perform(action.start, memory)
                for turn in range(action.length):
                    offsets = [turn * stride for stride in at_sizes(action.strides, self._sizes)]
                    self._invoke(action.body, memory, offsets)
            else:
                self._perform(action.start, memory)
                self._invoke(action.condition, memory)
                while _at(action.condition.outputs[0], memory)[0]:
                    self._invoke(action.body, memory)
                    self._invoke(action.condition, memory)

    def _call(self, call, memory):
        step = self.kernels.steps[call.kernel]
        arguments = zip(call.arguments, [*step.reads, *step.results], strict=True)
        *reads, result = (self._elements(_at(place, memory), x) for place, x in arguments)
        _at(call.scratch, memory)[:] = _JUNK
        # One element at a time, as a kernel does, so that overwriting an operand too soon shows.
        for position in range(result.size):
            result[position] = compute(step, reads, self._sizes)[position]


def _at(place, memory):
    return memory[place.region][place.number][place.offset : place.end]


def _int_at(place, memory):
    return int(_at(place, memory).view(np.int32)[0])


def _guard(holds, failure, memory):
    if not holds:
        earlier = _int_at(failure.earlier, memory) if failure.earlier else 0
        raise _EndedError(earlier or failure.message)
