"""The rules that a plan keeps. A broken one raises InvariantError."""

import bisect
import itertools
import operator
from collections import defaultdict
from collections.abc import Iterable, Sequence

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.self_check import ensure, located
from tvm_tflite_ext.base.sizes import Size, highest, lowest, size_of, symbols_in
from tvm_tflite_ext.plan.plan import (
    SLOT_BYTES,
    Action,
    Assign,
    Call,
    Copy,
    Failure,
    For,
    If,
    Invocation,
    Overlap,
    Place,
    Plan,
    Region,
    Require,
    While,
)

_offset = operator.attrgetter("offset")


def verify_plan(plan: Plan) -> None:
    for number, routine in enumerate(plan.routines):
        with located(f"routine {routine.name!r}"):
            _RoutineVerifier(plan, number).verify()
    lasting = sorted([*plan.states.values(), *plan.symbols.values()])
    for place in lasting:
        is_inside = place.region == Region.STATE and place.end <= plan.state_bytes
        ensure(is_inside, "a state or a symbol lies outside the states")
    for place, following in itertools.pairwise(lasting):
        ensure(not place.overlaps(following), "two states or symbols overlap")
    for source in (reset.source for reset in plan.resets.values() if isinstance(reset, Copy)):
        is_constant = source.region == Region.WEIGHTS and source.end <= len(plan.weights)
        ensure(is_constant, "a reset must copy from the weights")


def _hold(places: Sequence[Place], sizes: Sequence[int]) -> bool:
    if len(places) != len(sizes):
        return False
    return all(place.size >= size for place, size in zip(places, sizes, strict=True))


class _RoutineVerifier:
    def __init__(self, plan: Plan, number: int) -> None:
        self._plan = plan
        self._number = number
        self._routine = plan.routines[number]
        self._is_entry = any(entry.routine == number for entry in plan.entries)
        # The allocations in use, by offset.
        self._live: list[Place] = []

    def verify(self) -> None:
        starting, ending = defaultdict(list), defaultdict(list)
        for place, first, last in self._routine.allocations:
            if place.size:
                starting[first].append(place)
                ending[last].append(place)
        for time, action in enumerate(self._routine.actions):
            with located(f"action {time}"):
                if isinstance(action, Call) and action.overlap:
                    self._hand_over(action.overlap, ending[time])
                for place in starting[time]:
                    self._allocate(place)
                self._action(action)
            for place in ending[time]:
                del self._live[bisect.bisect_left(self._live, place.offset, key=_offset)]

    def _hand_over(self, overlap: Overlap, ending: list[Place]) -> None:
        """Ends the life of the operand's block before the call, whose result takes its memory."""
        operand, result, lead = overlap
        self._use([operand])
        ensure(result.offset + lead <= operand.offset, "a result overtakes its operand")
        block = self._live.pop(bisect.bisect(self._live, operand.offset, key=_offset) - 1)
        ensure(block in ending, "a result overwrites an operand that is still needed")
        ending.remove(block)

    def _allocate(self, place: Place) -> None:
        is_inside = place.offset >= 0 and place.end <= self._routine.arena_bytes
        ensure(is_inside, "a block lies outside the arena")
        ensure(place.offset % ALIGNMENT == 0, "a block is not aligned")
        position = bisect.bisect(self._live, place.offset, key=_offset)
        neighbours = self._live[max(position - 1, 0) : position + 1]
        ensure(not any(place.overlaps(other) for other in neighbours), "two live blocks overlap")
        self._live.insert(position, place)

    def _action(self, action: Action) -> None:
        if isinstance(action, Call):
            arguments = list(action.arguments)
            if action.overlap:
                arguments.remove(action.overlap.operand)
            self._use([*arguments, action.scratch])
            self._compute(action.tasks, action.gain, *map(size_of, action.symbols))
            ensure(highest(action.tasks) > 0, "a call has no task")
            is_shared = any(action.scratch.overlaps(place) for place in action.arguments)
            ensure(not is_shared, "a kernel's scratch memory overlaps an argument")
        elif isinstance(action, Assign):
            self._use([action.source])
            ensure(action.source.size == SLOT_BYTES, "a symbol is set from other than one int32")
            self._compute(size_of(action.symbol))
            self._failure(action.failure)
        elif isinstance(action, Require):
            self._compute(action.size)
            self._failure(action.failure)
        elif isinstance(action, If):
            self._use([action.flag])
            self._invocation(action.if_true)
            self._invocation(action.if_false)
        elif isinstance(action, While):
            self._copies(action.start)
            self._invocation(action.condition)
            self._invocation(action.body)
            self._carry(action.condition, first=0)
            self._carry(action.body, first=0)
        elif isinstance(action, For):
            self._copies(action.start)
            self._invocation(action.body)
            self._carry(action.body, first=1)
            self._compute(*action.strides)
            slices = action.body.inputs[0], action.body.outputs[0]
            self._use(place.part(0, place.size * action.length) for place in slices)
        else:
            self._copies([action])

    def _compute(self, *sizes: Size) -> None:
        for symbol in symbols_in(*sizes):
            ensure(symbol in self._plan.symbols, f"the symbol {symbol} has no slot")

    def _failure(self, failure: Failure) -> None:
        ensure(1 <= failure.message <= len(self._plan.messages), "a failure has no message")
        if failure.earlier is not None:
            self._use([failure.earlier])

    def _copies(self, copies: Iterable[Copy]) -> None:
        for copy in copies:
            self._use([copy.target, copy.source])
            self._write([copy.target])
            self._compute(copy.size)
            room = min(copy.target.size, copy.source.size)
            ensure(lowest(copy.size) <= room, "a copy is larger than one of its sides")
            ensure(not copy.target.overlaps(copy.source), "the two sides of a copy overlap")

    def _invocation(self, invocation: Invocation) -> None:
        ensure(invocation.routine < self._number, "a routine must follow those that it runs")
        callee = self._plan.routines[invocation.routine]
        self._use([*invocation.inputs, *invocation.outputs, invocation.arena])
        self._write(invocation.outputs)
        # An input that is only read may have less capacity than the callee could deal with.
        has_inputs = len(invocation.inputs) == len(callee.input_sizes)
        fits = has_inputs and _hold(invocation.outputs, callee.output_sizes)
        ensure(fits, f"the arguments do not fit {callee.name!r}")
        ensure(invocation.arena.size >= callee.arena_bytes, f"{callee.name!r} lacks arena")

    def _carry(self, invocation: Invocation, first: int) -> None:
        """The routine updates its inputs from that one on."""
        callee = self._plan.routines[invocation.routine]
        places = invocation.inputs[first:]
        self._write(places)
        fits = _hold(places, callee.input_sizes[first:])
        ensure(fits, f"the carried values do not fit {callee.name!r}")

    def _write(self, places: Iterable[Place]) -> None:
        for place in (place for place in places if place.size):
            is_constant = place.region in (Region.WEIGHTS, Region.REPACKED)
            ensure(not is_constant, "the weights are written")
            ensure(place.region != Region.INPUT or not self._is_entry, "a user's input is written")

    def _use(self, places: Iterable[Place]) -> None:
        for place in (place for place in places if place.size):
            if place.region == Region.ARENA:
                position = bisect.bisect(self._live, place.offset, key=_offset)
                is_live = position > 0 and place.end <= self._live[position - 1].end
                ensure(is_live, "a place in the arena is outside every live block")
            else:
                is_inside = place.offset >= 0 and place.end <= self._region_bytes(place)
                ensure(is_inside, f"a place lies outside the {place.region.value}")

    def _region_bytes(self, place: Place) -> int:
        if place.region == Region.WEIGHTS:
            return len(self._plan.weights)
        if place.region == Region.REPACKED:
            return self._plan.repacked_bytes
        if place.region == Region.STATE:
            return self._plan.state_bytes if self._is_entry else 0
        is_input = place.region == Region.INPUT
        sizes = self._routine.input_sizes if is_input else self._routine.output_sizes
        return sizes[place.number] if place.number < len(sizes) else 0
