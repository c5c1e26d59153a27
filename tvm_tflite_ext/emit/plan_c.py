"""A plan as C, in the terms of c/steps.h: a function for each call, routine and entry."""

import itertools
from collections.abc import Iterator, Sequence

from tvm_tflite_ext.base.sizes import Size, Symbol, are_fixed, lowest
from tvm_tflite_ext.emit.c_syntax import C_SIZES, block, braces
from tvm_tflite_ext.plan.plan import (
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
    Place,
    Plan,
    Randomize,
    Region,
    Require,
    Reset,
    Routine,
    While,
)

_BASES = {
    Region.WEIGHTS: "WEIGHTS",
    Region.REPACKED: "REPACKED",
    Region.STATE: "STATES",
    Region.ARENA: "scope->arena",
    Region.INPUT: "(char *)scope->inputs[{number}]",
    Region.OUTPUT: "(char *)scope->outputs[{number}]",
}


def definitions(plans: Sequence[Plan]) -> str:
    """Defines `reset_state`, and `entry_N` for each entry, which runs the chosen variant's plan.

    `WEIGHTS` must be defined before, and c/steps.h included with `SIZES_VARY` as `sizes_vary` says.
    """
    first = plans[0]
    sections = [
        [
            "/* Only an entry has states, and its arena follows them. */",
            f"#define STATES (scope->arena - {first.state_bytes})",
        ],
        block("static void reset_state(char *workspace)", map(reset_c, first.resets.values())),
    ]
    if len(plans) == 1:
        sections += _Writer(first, suffix="").sections()
    else:
        suffixes = [f"_of_{number}" for number in range(len(plans))]
        for plan, suffix in zip(plans, suffixes, strict=True):
            sections += _Writer(plan, suffix).sections()
        sections += (_dispatch(f"entry_{each}", suffixes) for each in range(len(first.entries)))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _dispatch(entry: str, suffixes: Sequence[str]) -> list[str]:
    table = (
        f"static __typeof__({entry}) *const all[] = {braces(entry + each for each in suffixes)};"
    )
    call = "return all[chosen_variant()](run, inputs, outputs, workspace);"
    return block(f"ENTRY({entry})", [table, call])


def sizes_vary(plan: Plan) -> bool:
    return bool(plan.symbols)


def slot_c(symbol: Symbol, plan: Plan) -> str:
    """The int that holds a symbol's value, given `char *workspace`. It can be assigned to."""
    return f"SLOT({plan.symbols[symbol].offset})"


def size_c(size: Size, plan: Plan) -> str:
    """The size as a long long, given `char *workspace`."""
    return C_SIZES.compute(size, lambda symbol: f"(long long){slot_c(symbol, plan)}")


def reset_c(reset: Reset) -> str:
    """The statement that gives a state its initial value, given `char *workspace`."""
    target = f"workspace + {reset.target.offset}"
    if isinstance(reset, Randomize):
        return f"*(unsigned long long *)({target}) = random_seed();"
    if isinstance(reset, Fill):
        return f"FILL({target}, {reset.byte}, {reset.target.size});"
    return f"COPY({target}, {_address(reset.source)}, {reset.size});"


class _Writer:
    """The names that it defines end in `suffix`."""

    def __init__(self, plan: Plan, suffix: str) -> None:
        self._plan = plan
        self._suffix = suffix
        self._steps = f"steps{suffix}"

    def sections(self) -> list[list[str]]:
        plan = self._plan
        calls = list(plan.calls())
        steps = itertools.count()
        return [
            list(dict.fromkeys(map(_prototype, calls))),
            [self._step_function(number, call) for number, call in enumerate(calls)],
            _step_table(calls, self._suffix),
            *(self._routine(number, each, steps) for number, each in enumerate(plan.routines)),
            *(self._entry(number, entry) for number, entry in enumerate(plan.entries)),
        ]

    def _program(self, routine: int) -> str:
        return f"program_{routine}{self._suffix}"

    def _size(self, size: Size) -> str:
        return str(size) if are_fixed([size]) else size_c(size, self._plan)

    def _step_function(self, number: int, call: Call) -> str:
        slots = [slot_c(symbol, self._plan) for symbol in call.symbols]
        arguments = ", ".join([*map(_address, call.arguments), "scratch", "first", "last", *slots])
        opening = "USE_SLOTS; " if slots else ""
        return f"STEP(step_{number}{self._suffix}) {{ {opening}{call.kernel}({arguments}); }}"

    def _routine(self, number: int, routine: Routine, step_numbers: Iterator[int]) -> list[str]:
        lines = []
        for are_in_table, actions in itertools.groupby(routine.actions, _is_in_table):
            if are_in_table:
                steps = [next(step_numbers) for _ in actions]
                lines.append(f"run_steps(run, scope, {self._steps}, {steps[0]}, {steps[-1] + 1});")
                continue
            for action in actions:
                if isinstance(action, Call):
                    lines.append(self._sized_step(next(step_numbers), action))
                else:
                    lines += self._statements(action)
        if sizes_vary(self._plan):
            lines = ["USE_SLOTS;", *lines, "return 0;"]
        return block(f"PROGRAM({self._program(number)})", lines)

    def _sized_step(self, number: int, call: Call) -> str:
        pays = f"{self._size(call.gain)} > 0" if call.is_parallel else "0"
        tasks = self._size(call.tasks)
        return f"run_sized_step(run, scope, {self._steps}, {number}, {tasks}, {pays});"

    def _statements(self, action: Action) -> list[str]:
        if isinstance(action, Assign):
            symbol, number = action.symbol, _int_at(action.source)
            is_outside = f"{number} < {symbol.low} || {number} > {symbol.high}"
            assignment = f"{slot_c(symbol, self._plan)} = {number};"
            return [_fail_if(is_outside, action.failure), assignment]
        if isinstance(action, Require):
            return [_fail_if(f"{self._size(action.size)} > 0", action.failure)]
        if isinstance(action, If):
            return [
                *block(f"if (*({_address(action.flag)}))", [self._invoke(action.if_true)]),
                *block("else", [self._invoke(action.if_false)]),
            ]
        if isinstance(action, While):
            (flag,) = action.condition.outputs
            turn = [
                "if (should_stop(run)) break;",
                self._invoke(action.condition),
                f"if (!*({_address(flag)})) break;",
                self._invoke(action.body),
            ]
            return [*map(self._copy, action.start), *block("for (;;)", turn)]
        if isinstance(action, For):
            head = f"for (long i = 0; i < {action.length}; i++)"
            turn = [self._invoke(action.body, action.strides)]
            return [*map(self._copy, action.start), *block(head, turn)]
        assert isinstance(action, Copy)
        return [self._copy(action)]

    def _copy(self, copy: Copy) -> str:
        return f"COPY({_address(copy.target)}, {_address(copy.source)}, {self._size(copy.size)});"

    def _invoke(self, invocation: Invocation, strides: tuple[Size, Size] = (0, 0)) -> str:
        """In turn `i`, the first input and the first output have moved on by their `strides`."""

        def pointers(places: Sequence[Place], stride: Size) -> str:
            addresses = [_address(place) for place in places]
            if stride:
                addresses[0] += f" + i * {self._size(stride)}"
            return f"POINTERS({', '.join(addresses) or 0})"

        inputs, outputs = map(pointers, (invocation.inputs, invocation.outputs), strides)
        arena = _address(invocation.arena)
        return f"CALL({self._program(invocation.routine)}, {inputs}, {outputs}, {arena});"

    def _entry(self, number: int, entry: EntryRoutine) -> list[str]:
        status = "0" if entry.status is None else f"*(int *)(workspace + {entry.status.offset})"
        arena = f"workspace + {self._plan.state_bytes}"
        call = f"CALL({self._program(entry.routine)}, inputs, outputs, {arena});"
        return block(f"ENTRY(entry_{number}{self._suffix})", [call, f"return {status};"])


def _address(place: Place) -> str:
    return f"{_BASES[place.region].format(number=place.number)} + {place.offset}"


def _int_at(place: Place) -> str:
    return f"int_at({_address(place)})"


def _fail_if(condition: str, failure: Failure) -> str:
    if failure.earlier is None:
        return f"if ({condition}) return {failure.message};"
    earlier = _int_at(failure.earlier)
    return f"if ({condition}) return {earlier} ? {earlier} : {failure.message};"


def _prototype(call: Call) -> str:
    pointers, symbols = "void *, " * len(call.arguments), ", int" * len(call.symbols)
    return f"HIDDEN int {call.kernel}({pointers}void *scratch, int first, int last{symbols});"


def _is_in_table(action: Action) -> bool:
    """Whether it is a call whose tasks, and whether they are shared, are the same in every run."""
    if not isinstance(action, Call) or not are_fixed([action.tasks]):
        return False
    return not action.is_parallel or lowest(action.gain) > 0


def _step_table(calls: Sequence[Call], suffix: str) -> list[str]:
    rows = []
    for number, call in enumerate(calls):
        tasks, is_parallel = (call.tasks, call.is_parallel) if _is_in_table(call) else (0, False)
        flags = int(is_parallel), int(call.is_long)
        fields = f"step_{number}{suffix}", tasks, call.scratch.offset, *flags
        rows.append(f"{braces(fields)},")
    # C has no empty arrays.
    return block(f"static const struct step steps{suffix}[] =", [*rows, "{0},"], "};")
