"""A layer on each slice of a sequence runs once before the loop, on all slices together.

That is the input's half of a recurrent cell that a file spells as a WHILE. As one product, it
reads its weights once, and not in every turn. The steps that quantize its input move with it.
"""

from collections.abc import Mapping
from dataclasses import replace

from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.control import Loop
from tvm_tflite_ext.ir.patterns import matches
from tvm_tflite_ext.ir.primitives import Convolution, Gather, Map, Primitive, Reduce, ScaledProduct
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step
from tvm_tflite_ext.passes.carried import drop_dead_steps, loops_in, next_value, writer

# The results for all slices are kept until the loop ends. This bounds what that may cost.
_MOST_ELEMENTS = 1 << 22


def hoist_layers(program: Program) -> None:
    for function, loop in loops_in(program, Loop):
        body = loop.bodies[1]
        # A step may rely on a guard before it, or on the size that the guard sets.
        if not any(step.is_guard for step in body.steps):
            for step in list(body.steps):
                if takes_slice(body, step) and _counts_turns(body, step.operands[1]):
                    _hoist(function, loop, step)


def takes_slice(body: Function, step: Step) -> bool:
    """Whether the step picks one slice of a sequence that stays the same in all turns."""
    slicing = step.primitive
    if not isinstance(slicing, Gather) or (slicing.outer, slicing.count) != (1, 1):
        return False
    return next_value(body, step.operands[0]) is step.operands[0]


def _counts_turns(body: Function, index: Buffer) -> bool:
    """An index that comes from data may pick only a few of very many slices."""
    step = writer(body, next_value(body, index))
    if step is None or not isinstance(step.primitive, Map) or step.operands != [index]:
        return False
    return any(matches(step.primitive.formula, ("add", "index", "stride")))


def _hoist(function: Function, loop: Step, taking: Step) -> None:
    """Each step that moves leaves a gather behind, from the results that the loop is now handed."""
    condition, body = loop.bodies
    slicing, (sequence, index) = taking.primitive, taking.operands
    assert isinstance(slicing, Gather)
    given = loop.operands[body.inputs.index(sequence)]
    if given.size != slicing.extent * slicing.inner:
        return
    wholes = {taking.results[0]: given}
    moved: dict[Step, Step] = {}
    for step in body.steps:
        if primitive := _on_all_slices(step, wholes, slicing.extent):
            (piece,) = step.results
            wholes[piece] = Buffer((slicing.extent, *piece.shape), piece.dtype)
            operands = [wholes.get(each, each) for each in step.operands]
            moved[step] = Step(primitive, operands, [wholes[piece]], step.sources)
    has_layer = any(isinstance(step.primitive, Convolution | ScaledProduct) for step in moved)
    if not has_layer or max(step.results[0].capacity for step in moved.values()) > _MOST_ELEMENTS:
        return

    position = function.steps.index(loop)
    function.steps[position:position] = moved.values()
    for step in moved:
        (piece,) = step.results
        # The last values of a loop are its states, so the new one goes first.
        carried = replace(wholes[piece])
        loop.operands.insert(0, wholes[piece])
        loop.results.insert(0, replace(carried))
        condition.inputs.insert(0, replace(carried))
        body.inputs.insert(0, carried)
        body.outputs.insert(0, carried)
        step.primitive, step.operands = replace(slicing, inner=piece.size), [carried, index]
    drop_dead_steps(body)


def _on_all_slices(step: Step, wholes: Mapping[Buffer, Buffer], count: Size) -> Primitive | None:
    """The step's primitive for `count` slices at once, if it reads only slices and constants."""
    computed = [each for each in step.operands if not each.is_constant]
    if not computed or not all(each in wholes for each in computed):
        return None
    primitive = step.primitive
    # A copy, such as one gate's part of a product, will fuse into the step that reads it.
    if isinstance(primitive, Map) and not primitive.formula.is_copy:
        accesses = (
            Access((operand.size if operand in wholes else 0, *access.strides), access.offset)
            for operand, access in zip(step.operands, primitive.accesses, strict=True)
        )
        return Map((count, *primitive.shape), primitive.formula, tuple(accesses))
    if not step.has_constant_weights:
        return None
    if isinstance(primitive, Reduce):
        return replace(primitive, outer=count * primitive.outer)
    if isinstance(primitive, Convolution):
        return replace(primitive, batch=count * primitive.batch)
    if isinstance(primitive, ScaledProduct):
        return replace(primitive, rows=count * primitive.rows)
    return None
