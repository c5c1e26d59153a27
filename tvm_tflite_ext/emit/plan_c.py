"""A plan as C, in the terms of c/steps.h: a function for each call, routine and entry."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from tvm_tflite_ext.plan.plan import (
    Action,
    Call,
    Copy,
    Entry,
    For,
    If,
    Invocation,
    Place,
    Plan,
    Region,
    Routine,
    While,
)

_BASES = {
    Region.WEIGHTS: "WEIGHTS",
    Region.STATE: "STATES",
    Region.ARENA: "scope->arena",
    Region.INPUT: "(char *)scope->inputs[{number}]",
    Region.OUTPUT: "(char *)scope->outputs[{number}]",
}
_ENTRY_PARAMETERS = "const struct run *run, void **inputs, void **outputs, char *workspace"


def definitions(plan: Plan) -> str:
    """Defines `reset_state`, and `entry_N` for each entry. `WEIGHTS` must be defined before."""
    calls = list(plan.calls())
    step_numbers = itertools.count()
    sections = [
        [
            "/* Only an entry has states, and its arena follows them. */",
            f"#define STATES (scope->arena - {plan.state_bytes})",
        ],
        list(dict.fromkeys(map(_prototype, calls))),
        [_step_function(number, call) for number, call in enumerate(calls)],
        _step_table(calls),
        *(_routine(number, each, step_numbers) for number, each in enumerate(plan.routines)),
        _block("static void reset_state(char *workspace)", map(_reset, plan.reset)),
        *(_entry(number, entry, plan.state_bytes) for number, entry in enumerate(plan.entries)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def _block(head: str, lines: Iterable[str], tail: str = "}") -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), tail]


def _address(place: Place) -> str:
    return f"{_BASES[place.region].format(number=place.number)} + {place.offset}"


def _prototype(call: Call) -> str:
    pointers = "void *, " * len(call.arguments)
    return f"HIDDEN int {call.kernel}({pointers}void *scratch, int first, int last);"


def _step_function(number: int, call: Call) -> str:
    arguments = ", ".join([*map(_address, call.arguments), "scratch", "first", "last"])
    return f"STEP(step_{number}) {{ {call.kernel}({arguments}); }}"


def _step_table(calls: Sequence[Call]) -> list[str]:
    rows = [
        f"{{step_{number}, {call.tasks}, {call.scratch.offset}, {int(call.is_parallel)}}},"
        for number, call in enumerate(calls)
    ]
    # C has no empty arrays.
    return _block("static const struct step steps[] =", [*rows, "{0, 0, 0, 0},"], "};")


def _routine(number: int, routine: Routine, step_numbers: Iterator[int]) -> list[str]:
    lines = []
    for are_calls, actions in itertools.groupby(routine.actions, lambda a: isinstance(a, Call)):
        if are_calls:
            steps = [next(step_numbers) for _ in actions]
            lines.append(f"run_steps(run, scope, steps, {steps[0]}, {steps[-1] + 1});")
        else:
            lines += [line for action in actions for line in _statements(action)]
    return _block(f"PROGRAM(program_{number})", lines)


def _statements(action: Action) -> list[str]:
    if isinstance(action, If):
        return [
            *_block(f"if (*({_address(action.flag)}))", [_invoke(action.if_true)]),
            *_block("else", [_invoke(action.if_false)]),
        ]
    if isinstance(action, While):
        (flag,) = action.condition.outputs
        turn = [
            "if (should_stop(run)) break;",
            _invoke(action.condition),
            f"if (!*({_address(flag)})) break;",
            _invoke(action.body),
        ]
        return [*map(_copy, action.start), *_block("for (;;)", turn)]
    if isinstance(action, For):
        head = f"for (long i = 0; i < {action.length}; i++)"
        return [*map(_copy, action.start), *_block(head, [_invoke(action.body, is_sliced=True)])]
    assert isinstance(action, Copy)
    return [_copy(action)]


def _copy(copy: Copy) -> str:
    return f"COPY({_address(copy.target)}, {_address(copy.source)}, {copy.target.size});"


def _invoke(invocation: Invocation, is_sliced: bool = False) -> str:
    def pointers(places: Sequence[Place]) -> str:
        addresses = [_address(place) for place in places]
        if is_sliced:
            addresses[0] += f" + i * {places[0].size}"
        return f"POINTERS({', '.join(addresses) or 0})"

    inputs, outputs = pointers(invocation.inputs), pointers(invocation.outputs)
    return f"CALL(program_{invocation.routine}, {inputs}, {outputs}, {_address(invocation.arena)});"


def _reset(copy: Copy) -> str:
    return f"COPY(workspace + {copy.target.offset}, {_address(copy.source)}, {copy.target.size});"


def _entry(number: int, entry: Entry, state_bytes: int) -> list[str]:
    status = "0" if entry.status is None else f"*(int *)(workspace + {entry.status.offset})"
    lines = [
        f"CALL(program_{entry.routine}, inputs, outputs, workspace + {state_bytes});",
        f"return {status};",
    ]
    return _block(f"static int entry_{number}({_ENTRY_PARAMETERS})", lines)
