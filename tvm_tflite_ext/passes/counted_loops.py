"""A loop that counts through the slices of a sequence becomes a scan.

Its condition, its checks of the index, and its copies from and to the sequences then all vanish. In
a small recurrent cell they take a quarter of the time.
"""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.control import Loop, Scan
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.ir.patterns import matches
from tvm_tflite_ext.ir.primitives import Gather, Map, Scatter
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step
from tvm_tflite_ext.passes.carried import drop_dead_steps, loops_in, next_value
from tvm_tflite_ext.passes.hoisting import takes_slice

# For each single number that is known when compiling, its value in every turn.
_Known: TypeAlias = Mapping[Buffer, Array]

_MOST_TURNS = 1 << 20
# What a check does to the status: it stays as it was `before` unless `passed` is `zero`.
_CHECK = ("select", ("and", "is_first", ("eq", "passed", "zero")), "number", "before")


def scan_counted_loops(program: Program) -> None:
    for _, loop in loops_in(program, Loop):
        body = loop.bodies[1]
        for step in body.steps:
            if takes_slice(body, step) and _make_scan(loop, step):
                break


def _make_scan(loop: Step, taking: Step) -> bool:
    """Rewrite the loop if it has one turn for each slice that `taking` can pick, in their order."""
    condition, body = loop.bodies
    assert isinstance(taking.primitive, Gather)
    length = taking.primitive.extent
    sequence, index = taking.operands
    given = loop.operands[body.inputs.index(sequence)]
    if not isinstance(length, int) or not 0 < length <= _MOST_TURNS or given.size != sequence.size:
        return False
    if any(step.is_guard for step in (*body.walk(), *condition.walk())):
        return False
    counters = _counters(loop, length + 1)
    known = _follow(body, {body.inputs[at]: values[:length] for at, values in counters.items()})
    if not _counts_up(known, index, length) or not _ends_at_last_value(condition, counters):
        return False

    _drop_passed_checks(body, known)
    body.steps.remove(taking)
    stacked = Buffer((0,), "float32")
    made = Buffer.constant(np.zeros(0, np.float32))
    if putting := _filling_scatter(body, known, length):
        position = body.inputs.index(putting.operands[0])
        stacked, made = loop.results[position], putting.operands[2]
        del loop.operands[position], loop.results[position]
        del body.inputs[position], body.outputs[position]
    loop.primitive, loop.bodies = Scan(body.name, length), [body]
    loop.operands.insert(0, given)
    loop.results.insert(0, stacked)
    body.inputs.insert(0, taking.results[0])
    body.outputs.insert(0, made)
    drop_dead_steps(body)
    return True


def _counters(loop: Step, turns: int) -> dict[int, Array]:
    """By position, the carried numbers that start as constants, and stay so or count up by one."""
    body = loop.bodies[1]
    found = {}
    for position, (first, own) in enumerate(zip(loop.operands, body.inputs, strict=True)):
        if first.data is None or own.size != 1 or own.dtype not in ("int32", "int64"):
            continue
        stride = 0 if body.outputs[position] is own else 1
        values = first.elements + stride * np.arange(turns, dtype=own.dtype)
        following = _follow(body, {own: values}).get(body.outputs[position])
        if following is not None and np.array_equal(following[:-1], values[1:]):
            found[position] = values
    return found


def _follow(function: Function, given: _Known) -> _Known:
    """Add the results of the maps that compute one number from these and from constants."""
    known = dict(given)
    for step in function.steps:
        is_scalar = all(each.size == 1 for each in (*step.operands, *step.results))
        if not isinstance(step.primitive, Map) or not is_scalar:
            continue
        if all(each in known or each.is_constant for each in step.operands):
            values = (each.elements if each.is_constant else known[each] for each in step.operands)
            known[step.results[0]] = np.atleast_1d(evaluate(step.primitive.formula, *values))
    return known


def _counts_up(known: _Known, index: Buffer, length: int) -> bool:
    return index in known and np.array_equal(known[index], np.arange(length))


def _ends_at_last_value(condition: Function, counters: Mapping[int, Array]) -> bool:
    """Whether the condition holds for all but the counters' last values, and changes no state."""
    flag, *states = condition.outputs
    if states != condition.inputs[len(condition.inputs) - len(states) :]:
        return False
    holds = _follow(condition, {condition.inputs[at]: x for at, x in counters.items()}).get(flag)
    return holds is not None and holds.size > 1 and all(holds[:-1]) and not holds[-1]


def _drop_passed_checks(body: Function, known: _Known) -> None:
    for step in body.steps:
        if before := _status_before_passed_check(step, known):
            body.outputs = [before if each in step.results else each for each in body.outputs]
            for reader in body.steps:
                reader.operands = [before if x in step.results else x for x in reader.operands]


def _status_before_passed_check(step: Step, known: _Known) -> Buffer | None:
    if not isinstance(step.primitive, Map) or any(each.size != 1 for each in step.operands):
        return None
    formula = step.primitive.formula
    for match in matches(formula, _CHECK):
        names = "before", "passed", "zero"
        before, passed, zero = (formula.instructions[match[name]] for name in names)
        if (before.op, passed.op, zero.op) != ("input", "input", "literal"):
            continue
        flags = known.get(step.operands[int(passed.params[0])])
        if flags is not None and np.all(flags != zero.params[0]):
            return step.operands[int(before.params[0])]
    return None


def _filling_scatter(body: Function, known: _Known, length: int) -> Step | None:
    """The step that sets each slice of a carried sequence in its turn, if no other reads that."""
    read = [*body.outputs, *(buffer for step in body.steps for buffer in step.reads)]
    for step in body.steps:
        putting = step.primitive
        if not isinstance(putting, Scatter):
            continue
        rows, index, _ = step.operands
        is_one_slice = (putting.kind, putting.extent, putting.count) == ("set", length, 1)
        is_carried = next_value(body, rows) is step.results[0]
        is_private = read.count(rows) == read.count(step.results[0]) == 1
        if is_one_slice and is_carried and is_private and _counts_up(known, index, length):
            return step
    return None
