"""Planning a program: a place for each state and symbol, and a routine for each function."""

import dataclasses
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.errors import Blame
from tvm_tflite_ext.base.sizes import Size, highest
from tvm_tflite_ext.ir import control
from tvm_tflite_ext.ir.primitives import (
    SEED,
    STATUS,
    Expect,
    Filter,
    IndexedMap,
    Map,
    Scatter,
    SetSize,
)
from tvm_tflite_ext.ir.program import Buffer, Function, Program, State, Step
from tvm_tflite_ext.plan.aliases import Aliases, Update
from tvm_tflite_ext.plan.frame import Frame
from tvm_tflite_ext.plan.kernel_maker import KernelMaker, MadeKernel
from tvm_tflite_ext.plan.plan import (
    SLOT_BYTES,
    Action,
    Assign,
    Call,
    Copy,
    Entry,
    Failure,
    Fill,
    For,
    If,
    Invocation,
    Origin,
    Place,
    Plan,
    Randomize,
    Region,
    Require,
    Reset,
    Routine,
    While,
)
from tvm_tflite_ext.plan.verifier import verify_plan
from tvm_tflite_ext.plan.weights import Weights

# Below about this many cycles, handing work to another thread costs more than it saves.
_PARALLEL_CYCLES = 8000
# From about this many on, reading a clock costs nothing to speak of.
_LONG_CYCLES = 200_000
_INSTRUCTIONS_PER_CYCLE = 2
# From the second cache.
_BYTES_PER_CYCLE = 32
_FLAG_BYTES = 1


def make_plan(program: Program, kernels: KernelMaker, budget: int) -> Plan:
    """`budget` is the size that an arena should stay within. Kernels get what tensors leave."""
    (plan,) = make_plans(program, [kernels], budget, Weights(io.BytesIO()))
    return plan


def make_plans(
    program: Program, makers: Iterable[KernelMaker], budget: int, weights: Weights
) -> list[Plan]:
    """One for each set of kernels. They keep their states alike, and share a block of weights."""
    plans = []
    for kernels in makers:
        plans.append(_Planner(kernels, budget, weights).plan(program))
        weights = weights.for_next_plan()
    plans = [dataclasses.replace(plan, weights=plans[-1].weights) for plan in plans]
    if self_check.is_on():
        for plan in plans:
            verify_plan(plan)
    return plans


class _Body(NamedTuple):
    """A function whose last `carried` outputs replace its last `carried` inputs."""

    function: Function
    carried: int


class _Planner:
    def __init__(self, kernels: KernelMaker, budget: int, weights: Weights) -> None:
        self._kernels = kernels
        self._budget = budget
        self._weights = weights
        self._routines: list[Routine] = []
        self._planned: dict[_Body, int] = {}
        self._state_places: dict[str, Place] = {}
        self._messages: list[str] = []
        self._blames: dict[int, Blame] = {}

    def plan(self, program: Program) -> Plan:
        state_bytes = 0
        for state in program.states:
            size = Buffer.constant(state.initial).bytes
            self._state_places[state.key] = Place(Region.STATE, state_bytes, size)
            state_bytes += aligned(size)
        symbols = {
            symbol: Place(Region.STATE, state_bytes + number * SLOT_BYTES, SLOT_BYTES)
            for number, symbol in enumerate(program.symbols)
        }
        state_bytes += aligned(len(symbols) * SLOT_BYTES)
        states = {state.key: state for state in program.states}
        if STATUS in states:
            self._messages += states[STATUS].messages
        entries = [self._entry(function, states) for function in program.functions]
        resets = {key: self._reset(state) for key, state in states.items() if key != STATUS}
        return Plan(
            routines=tuple(self._routines),
            entries=tuple(entries),
            resets=resets,
            symbols=symbols,
            messages=tuple(self._messages),
            blames=self._blames,
            state_bytes=state_bytes,
            weights=self._weights.content(),
            repacks=self._weights.repacks,
        )

    def _reset(self, state: State) -> Reset:
        """A state that starts as one repeated byte takes no room in the weights."""
        place = self._state_places[state.key]
        if state.key == SEED:
            return Randomize(place)
        content = np.ascontiguousarray(state.initial).reshape(-1).view(np.uint8)
        byte = int(content.max(initial=0))
        if content.min(initial=byte) == byte:
            return Fill(place, byte)
        return Copy(place, self._weights.add(state.initial), place.size)

    def _entry(self, function: Function, states: Mapping[str, State]) -> Entry:
        reads = dict(function.state_reads)
        homes: dict[Buffer, Place] = {}
        if STATUS in reads:
            # A failed check is forgotten when the next run starts.
            homes[reads.pop(STATUS)] = self._weights.add(states[STATUS].initial)
        updates = []
        for key, after in function.state_writes.items():
            before = reads.setdefault(key, Buffer(after.shape, after.dtype))
            updates.append(Update(before, after))
        for key, buffer in reads.items():
            homes[buffer] = self._state_places[key]
        routine = self._add_routine(function, function.outputs, updates, homes)
        has_checks = STATUS in function.state_writes
        return Entry(routine, self._state_places[STATUS] if has_checks else None)

    def _body_routine(self, body: _Body) -> int:
        if body not in self._planned:
            function = body.function
            kept = len(function.outputs) - body.carried
            befores = function.inputs[len(function.inputs) - body.carried :]
            updates = list(map(Update, befores, function.outputs[kept:]))
            self._planned[body] = self._add_routine(function, function.outputs[:kept], updates, {})
        return self._planned[body]

    def _add_routine(
        self,
        function: Function,
        outputs: Sequence[Buffer],
        updates: Sequence[Update],
        homes: Mapping[Buffer, Place],
    ) -> int:
        aliases = Aliases(function.steps, outputs, updates)
        frame = Frame(aliases, function.inputs, homes, self._weights)

        # A step's own needs are known only once its kernel is made, or its bodies are planned.
        kernels: dict[Step, MadeKernel] = {}
        for step, room in zip(aliases.steps, frame.rooms(self._budget), strict=True):
            if step.bodies:
                frame.reserve(step, self._control_bytes(step))
            elif not step.is_guard:
                kernels[step] = self._kernels.make(_in_place_form(step, aliases), room)
                frame.reserve(step, kernels[step].scratch_bytes)
                frame.allow_overlap(step, kernels[step].lead)
        frame.settle()

        actions: list[Action] = []
        for step in aliases.steps:
            if step.bodies:
                actions.append(self._control(step, frame))
            elif isinstance(step.primitive, SetSize | Expect):
                actions.append(self._guard(step.primitive, frame.places(step.operands)))
            else:
                actions.append(self._call(step, kernels.pop(step), frame))
        actions += (_copy(before, after, frame) for before, after in aliases.late_updates)

        routine = Routine(
            name=function.name,
            input_sizes=tuple(buffer.bytes for buffer in function.inputs),
            output_sizes=tuple(buffer.bytes for buffer in outputs),
            actions=tuple(actions),
            arena_bytes=frame.arena_bytes,
            allocations=frame.allocations(),
        )
        self._routines.append(routine)
        return len(self._routines) - 1

    def _call(self, step: Step, kernel: MadeKernel, frame: Frame) -> Call:
        lanes_per_cycle = _INSTRUCTIONS_PER_CYCLE * self._kernels.lanes
        cycles_saved = _weight_bytes(step) // _BYTES_PER_CYCLE - _PARALLEL_CYCLES
        gain = _instructions(step, lanes_per_cycle) + cycles_saved * lanes_per_cycle
        return Call(
            kernel=kernel.name,
            arguments=frame.places(kernel.arguments),
            scratch=frame.reserved(step),
            symbols=tuple(kernel.symbols),
            tasks=kernel.tasks,
            gain=gain,
            origin=Origin(step.primitive.label, step.sources, step.primitive.multiply_accumulates),
            overlap=frame.overlap(step),
            is_long=highest(gain) > _LONG_CYCLES * lanes_per_cycle,
        )

    def _guard(self, guard: SetSize | Expect, operands: Sequence[Place]) -> Assign | Require:
        if guard.message not in self._messages:
            self._messages.append(guard.message)
        message = self._messages.index(guard.message) + 1
        if guard.blame != "inputs":
            self._blames[message] = guard.blame
        if isinstance(guard, Expect):
            return Require(guard.size, Failure(message, next(iter(operands), None)))
        number, *status = operands
        return Assign(guard.symbol, number, Failure(message, next(iter(status), None)))

    def _body_routines(self, step: Step) -> list[int]:
        return [self._body_routine(body) for body in _bodies(step)]

    def _control_bytes(self, step: Step) -> int:
        """The bodies take turns in one arena. A loop's flag follows it."""
        arena = max(self._routines[number].arena_bytes for number in self._body_routines(step))
        return arena + _FLAG_BYTES if isinstance(step.primitive, control.Loop) else arena

    def _control(self, step: Step, frame: Frame) -> Action:
        operands, results = frame.places(step.operands), frame.places(step.results)
        reserved = frame.reserved(step)
        routines = self._body_routines(step)

        def invoke(routine: int, inputs: Sequence[Place], outputs: Sequence[Place]) -> Invocation:
            arena = reserved.part(0, self._routines[routine].arena_bytes)
            return Invocation(routine, tuple(inputs), tuple(outputs), arena)

        if isinstance(step.primitive, control.Branch):
            flag, *given = operands
            if_true, if_false = (invoke(routine, given, results) for routine in routines)
            return If(flag, if_true, if_false)
        if isinstance(step.primitive, control.Scan):
            length = step.primitive.length
            sequence, (stacked, *carried) = operands[0], results
            taken = sequence.part(0, sequence.size // length)
            made = stacked.part(0, stacked.size // length)
            body = invoke(routines[0], [taken, *carried], [made])
            strides = _slice_bytes(step.operands[0], length), _slice_bytes(step.results[0], length)
            return For(_copies(step.results[1:], step.operands[1:], frame), length, body, strides)
        flag = reserved.part(reserved.size - _FLAG_BYTES, _FLAG_BYTES)
        condition = invoke(routines[0], results, [flag])
        start = _copies(step.results, step.operands, frame)
        return While(start, condition, invoke(routines[1], results, []))


def _bodies(step: Step) -> list[_Body]:
    if isinstance(step.primitive, control.Branch):
        return [_Body(function, carried=0) for function in step.bodies]
    # What a loop's condition gives after its flag, or a scan's body after its slice, is carried.
    first = step.bodies[0]
    bodies = [_Body(first, carried=len(first.outputs) - 1)]
    if isinstance(step.primitive, control.Loop):
        bodies.append(_Body(step.bodies[1], carried=len(step.results)))
    return bodies


def _slice_bytes(sequence: Buffer, length: int) -> Size:
    return sequence.bytes_of(sequence.size // length)


def _copy(target: Buffer, source: Buffer, frame: Frame) -> Copy:
    """The source's size rules, since a carried value's can change."""
    return Copy(frame.place(target), frame.place(source), source.bytes_of(source.size))


def _copies(targets: Sequence[Buffer], sources: Sequence[Buffer], frame: Frame) -> tuple[Copy, ...]:
    copies = (_copy(target, source, frame) for target, source in zip(targets, sources, strict=True))
    return tuple(copy for copy in copies if copy.target != copy.source)


def _in_place_form(step: Step, aliases: Aliases) -> Step:
    """A Scatter must be told that it works in place, or it would first copy all of its rows."""
    if not isinstance(step.primitive, Scatter):
        return step
    rows, result = step.operands[0], step.results[0]
    if aliases.locate(rows) != aliases.locate(result):
        return step
    return dataclasses.replace(step, results=[rows])


def _weight_bytes(step: Step) -> int:
    """Those that a layer reads whole, however few its pixels."""
    return step.operands[1].bytes if isinstance(step.primitive, Filter) else 0


def _instructions(step: Step, lanes_per_cycle: int) -> Size:
    """A rough count, without vectors. Waiting for the largest tensor counts too."""
    primitive = step.primitive
    if isinstance(primitive, IndexedMap):
        primitive = primitive.function
    function = primitive if isinstance(primitive, Map) else step.prologue or step.epilogue
    per_element = len(function.formula.instructions) if function else 2
    # A map's first operand may be a table of which it reads little.
    read = [] if isinstance(step.primitive, IndexedMap) else step.operands[:1]
    largest = max((*read, *step.results), key=lambda buffer: buffer.capacity)
    waiting = largest.bytes_of(lanes_per_cycle) // _BYTES_PER_CYCLE
    return primitive.multiply_accumulates + largest.size * (per_element + waiting)
