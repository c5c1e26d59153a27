"""The values that a loop carries from turn to turn, and those of them that it can do without."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tvm_tflite_ext.base.sizes import Size, size_of
from tvm_tflite_ext.ir.control import Loop, Scan
from tvm_tflite_ext.ir.primitives import SetSize, Sizes
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step, with_bodies


def loops_in(program: Program, *kinds: type[Loop | Scan]) -> Iterator[tuple[Function, Step]]:
    """Those whose bodies no other step calls, each with the function that holds it."""
    callers = Counter(body for step in program.walk() for body in step.bodies)
    for function in with_bodies(program.functions):
        for step in list(function.steps):
            if isinstance(step.primitive, kinds) and all(callers[x] == 1 for x in step.bodies):
                yield function, step


def writer(function: Function, buffer: Buffer | None) -> Step | None:
    return next((step for step in function.steps if buffer in step.results), None)


def next_value(body: Function, buffer: Buffer) -> Buffer | None:
    """What the next turn has in the place of an input of the body."""
    return body.outputs[body.inputs.index(buffer)] if buffer in body.inputs else None


def needed_for(function: Function, results: Iterable[Buffer]) -> set[Buffer]:
    """The buffers from which these are computed, and those that guards read."""
    needed = set(results)
    for step in reversed(function.steps):
        if step.is_guard or needed.intersection(step.results):
            needed.update(step.reads)
    return needed


def drop_dead_steps(function: Function) -> None:
    needed = needed_for(function, function.results)
    function.steps = [x for x in function.steps if x.is_guard or needed.intersection(x.results)]


def keep_symbols(program: Program) -> None:
    """In Relax a body is handed the sizes that it uses. Here they keep their values anyway."""
    for function, loop in loops_in(program, Loop):
        body = loop.bodies[1]
        unchanged: set[Size] = set()
        for first, following in zip(loop.operands, body.outputs, strict=True):
            pairs = zip(_sizes(function, first), _sizes(body, following), strict=False)
            unchanged.update(before for before, after in pairs if before == after)
        for each in loop.bodies:
            each.steps = [step for step in each.steps if _size_set_by(step) not in unchanged]


def _sizes(function: Function, buffer: Buffer) -> Sequence[Size]:
    step = writer(function, buffer)
    return step.primitive.values if step and isinstance(step.primitive, Sizes) else ()


def _size_set_by(step: Step) -> Size | None:
    return size_of(step.primitive.symbol) if isinstance(step.primitive, SetSize) else None


def drop_unused_carried(program: Program) -> None:
    for function, loop in loops_in(program, Loop, Scan):
        body = loop.bodies[-1]
        kept = _positions_in_use(function, loop)
        loop.operands = [loop.operands[position] for position in kept]
        loop.results = [loop.results[position] for position in kept]
        body.outputs = [body.outputs[position] for position in kept]
        for each in loop.bodies:
            each.inputs = [each.inputs[position] for position in kept]
            drop_dead_steps(each)


def _positions_in_use(function: Function, loop: Step) -> list[int]:
    def among(buffers: Sequence[Buffer], needed: set[Buffer]) -> set[int]:
        return {position for position, buffer in enumerate(buffers) if buffer in needed}

    body, count = loop.bodies[-1], len(loop.results)
    in_use = among(loop.results, needed_for(function, function.results))
    if isinstance(loop.primitive, Scan):
        in_use.add(0)
    else:
        condition = loop.bodies[0]
        states = len(condition.outputs) - 1
        in_use.update(range(count - states, count))
        in_use |= among(condition.inputs, needed_for(condition, condition.outputs))
    while True:
        read = among(body.inputs, needed_for(body, (body.outputs[each] for each in in_use)))
        if read <= in_use:
            return sorted(in_use)
        in_use |= read
