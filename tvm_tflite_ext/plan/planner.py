"""Planning a program: a place for each state and symbol, and a routine for each function."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.errors import Blame
from tvm_tflite_ext.base.sizes import Size, Symbol, highest
from tvm_tflite_ext.ir import control
from tvm_tflite_ext.ir.constant_key import bytes_of
from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.primitives import SEED, STATUS, Expect, Filter, IndexedMap, Map, SetSize
from tvm_tflite_ext.ir.program import Buffer, Function, State, Step
from tvm_tflite_ext.plan.frame import Frame
from tvm_tflite_ext.plan.plan import (
    SLOT_BYTES,
    Action,
    Assign,
    Call,
    Copy,
    EntryRoutine,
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
from tvm_tflite_ext.plan.tensors import Body, ProgramTensors, Tensors, bodies_of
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


class KernelCall(NamedTuple):
    """All that a plan knows of the kernel of a step.

    `arguments` are the step's buffers, and constants. The scratch memory is for the largest sizes.
    The values of `symbols` are the last parameters. With a `lead`, the result may overlap the first
    operand if it starts that many bytes before it or more.
    """

    name: str
    arguments: Sequence[Buffer]
    scratch_bytes: int
    tasks: Size
    symbols: Sequence[Symbol] = ()
    lead: int | None = None


def make_plan(
    tensors: ProgramTensors, kernels: Mapping[Step, KernelCall], machine: Machine, weights: Weights
) -> Plan:
    """Each constant goes into `weights` when its first call is planned."""
    plan = _Planner(kernels, machine, weights).plan(tensors)
    if self_check.is_on():
        verify_plan(plan)
    return plan


class _Planner:
    def __init__(
        self, kernels: Mapping[Step, KernelCall], machine: Machine, weights: Weights
    ) -> None:
        self._kernels = kernels
        self._machine = machine
        self._weights = weights
        self._routines: list[Routine] = []
        self._numbers: dict[Body, int] = {}
        self._state_places: dict[str, Place] = {}
        self._messages: list[str] = []
        self._blames: dict[int, Blame] = {}

    def plan(self, tensors: ProgramTensors) -> Plan:
        program, state_bytes = tensors.program, 0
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
        for body, own_tensors in tensors.bodies.items():
            self._numbers[body] = len(self._routines)
            self._routines.append(self._routine(own_tensors, states))
        resets = {key: self._reset(state) for key, state in states.items() if key != STATUS}
        return Plan(
            routines=tuple(self._routines),
            entries=tuple(map(self._entry, program.functions)),
            resets=resets,
            symbols=symbols,
            messages=tuple(self._messages),
            blames=self._blames,
            state_bytes=state_bytes,
            weights=self._weights.content(),
            repacks=self._weights.end_plan(),
        )

    def _reset(self, state: State) -> Reset:
        """A state that starts as one repeated byte takes no room in the weights."""
        place = self._state_places[state.key]
        if state.key == SEED:
            return Randomize(place)
        content = bytes_of(state.initial)
        byte = int(content.max(initial=0))
        if content.min(initial=byte) == byte:
            return Fill(place, byte)
        return Copy(place, self._weights.add(Buffer.constant(state.initial)), place.size)

    def _entry(self, function: Function) -> EntryRoutine:
        has_checks = STATUS in function.state_writes
        return EntryRoutine(
            self._numbers[Body(function)], self._state_places[STATUS] if has_checks else None
        )

    def _routine(self, tensors: Tensors, states: Mapping[str, State]) -> Routine:
        function, aliases = tensors.function, tensors.aliases
        homes = {buffer: self._state_places[key] for key, buffer in tensors.states.items()}
        if STATUS in function.state_reads:
            # A failed check is forgotten when the next run starts.
            no_failure = Buffer.constant(states[STATUS].initial)
            homes[function.state_reads[STATUS]] = self._weights.add(no_failure)
        frame = Frame(tensors, homes, self._weights)
        kernels = {step: self._kernels[form] for step, form in tensors.kernel_steps.items()}
        for step in aliases.steps:
            if step.bodies:
                frame.reserve(step, self._control_bytes(step))
            elif step in kernels:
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
                actions.append(self._call(step, kernels[step], frame))
        actions += (_copy(before, after, frame) for before, after in aliases.late_updates)
        return Routine(
            name=function.name,
            input_sizes=tuple(buffer.bytes for buffer in function.inputs),
            output_sizes=tuple(buffer.bytes for buffer in aliases.outputs),
            actions=tuple(actions),
            arena_bytes=frame.arena_bytes,
            allocations=frame.allocations(),
        )

    def _call(self, step: Step, kernel: KernelCall, frame: Frame) -> Call:
        lanes_per_cycle = _INSTRUCTIONS_PER_CYCLE * self._machine.lanes
        cycles_saved = _weight_bytes(step) // _BYTES_PER_CYCLE - _PARALLEL_CYCLES
        gain = _instructions(step, lanes_per_cycle) + cycles_saved * lanes_per_cycle
        return Call(
            kernel=kernel.name,
            arguments=frame.places(kernel.arguments),
            scratch=frame.in_arena(step),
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
        return [self._numbers[body] for body in bodies_of(step)]

    def _control_bytes(self, step: Step) -> int:
        """The bodies take turns in one arena. A loop's flag follows it."""
        arena = max(self._routines[number].arena_bytes for number in self._body_routines(step))
        return arena + _FLAG_BYTES if isinstance(step.primitive, control.Loop) else arena

    def _control(self, step: Step, frame: Frame) -> Action:
        operands, results = frame.places(step.operands), frame.places(step.results)
        reserved = frame.in_arena(step)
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


def _slice_bytes(sequence: Buffer, length: int) -> Size:
    return sequence.bytes_of(sequence.size // length)


def _copy(target: Buffer, source: Buffer, frame: Frame) -> Copy:
    """The source's size rules, since a carried value's can change."""
    return Copy(frame.place(target), frame.place(source), source.bytes_of(source.size))


def _copies(targets: Sequence[Buffer], sources: Sequence[Buffer], frame: Frame) -> tuple[Copy, ...]:
    copies = (_copy(target, source, frame) for target, source in zip(targets, sources, strict=True))
    return tuple(copy for copy in copies if copy.target != copy.source)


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
