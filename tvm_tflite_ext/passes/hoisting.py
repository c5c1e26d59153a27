"""A dense layer on each slice of a sequence runs once before the loop, on all slices together.

That is the input's half of a recurrent cell that a file spells as a WHILE. As one product, it
reads its weights once, and not in every turn.
"""

from collections import Counter
from dataclasses import replace

from tvm_tflite_ext.ir.control import Loop
from tvm_tflite_ext.ir.patterns import matches
from tvm_tflite_ext.ir.primitives import Convolution, Gather, Map, Sweep
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step, with_bodies

# The results for all slices are kept until the loop ends. This bounds what that may cost.
_MOST_ELEMENTS = 1 << 22


def hoist_layers(program: Program) -> None:
    callers = Counter(body for step in program.walk() for body in step.bodies)
    for function in with_bodies(program.functions):
        loops = [step for step in function.steps if isinstance(step.primitive, Loop)]
        for loop in loops:
            if all(callers[body] == 1 for body in loop.bodies):
                for layer in loop.bodies[1].steps:
                    _hoist(function, loop, layer)


def _hoist(function: Function, loop: Step, layer: Step) -> None:
    """The layer's step becomes a gather from the results that the loop is now handed."""
    condition, body = loop.bodies
    dense = layer.primitive
    if not isinstance(dense, Convolution) or not layer.has_constant_weights:
        return
    taking = _writer(body, layer.operands[0])
    if taking is None or not dense.y == dense.x == Sweep(1, 1):
        return
    slicing = taking.primitive
    if not isinstance(slicing, Gather) or (slicing.outer, slicing.count) != (1, 1):
        return
    sequence, index = taking.operands
    if _next_value(body, sequence) is not sequence or not _counts_turns(body, index):
        return
    given = loop.operands[body.inputs.index(sequence)]
    rows = slicing.extent * dense.batch
    projected = Buffer((rows, dense.filters), layer.results[0].dtype)
    if given.size != rows * dense.channels or projected.capacity > _MOST_ELEMENTS:
        return

    whole = Step(
        replace(dense, batch=rows), [given, *layer.operands[1:]], [projected], layer.sources
    )
    function.steps.insert(function.steps.index(loop), whole)
    # The last values of a loop are its states, so the new one goes first.
    carried = replace(projected)
    loop.operands.insert(0, projected)
    loop.results.insert(0, replace(projected))
    condition.inputs.insert(0, replace(projected))
    body.inputs.insert(0, carried)
    body.outputs.insert(0, carried)
    layer.primitive = replace(slicing, inner=dense.batch * dense.filters)
    layer.operands = [carried, index]


def _writer(body: Function, buffer: Buffer | None) -> Step | None:
    return next((step for step in body.steps if buffer in step.results), None)


def _next_value(body: Function, buffer: Buffer) -> Buffer | None:
    """What the next turn has in the place of an input of the body."""
    return body.outputs[body.inputs.index(buffer)] if buffer in body.inputs else None


def _counts_turns(body: Function, index: Buffer) -> bool:
    """An index that comes from data may pick only a few of very many slices."""
    step = _writer(body, _next_value(body, index))
    if step is None or not isinstance(step.primitive, Map) or step.operands != [index]:
        return False
    return any(matches(step.primitive.formula, ("add", "index", "stride")))
