"""Making a map the epilogue of the kernel whose result only it reads."""

import dataclasses

from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step, result_grid
from tvm_tflite_ext.passes.graph import Uses, merged_sources

# An epilogue is emitted once for each vector of each kind of tile.
_MOST_INSTRUCTIONS = 96


def absorb_epilogue(uses: Uses, step: Step) -> None:
    _absorb(uses, step, from_any_operator=True)


def absorb_own_epilogue(uses: Uses, step: Step) -> None:
    """Only where the kernel and the map come from the same operator."""
    _absorb(uses, step, from_any_operator=False)


def _absorb(uses: Uses, step: Step, from_any_operator: bool) -> None:
    if not isinstance(step.primitive, Map):
        return
    for operand in reversed(step.operands):
        producer = uses.writer.get(operand)
        if producer is None or uses.only_reader(operand) is not step:
            continue
        if from_any_operator or producer.sources == step.sources:
            fused = _with_epilogue(producer, step, step.primitive)
            if fused is not None:
                uses.replace(step, fused)
                return


def _with_epilogue(producer: Step, consumer: Step, function: Map) -> Step | None:
    """The producer, with the consumer's map after the epilogue that it has already."""
    grid = result_grid(producer.primitive)
    if grid is None:
        return None
    middle = producer.results[0]
    for operand, access in zip(consumer.operands, function.accesses, strict=True):
        if operand is middle and not access.is_identity(function.shape, middle.size):
            return None
    on_grid = function.regrouped(grid)
    if on_grid is None or not all(access.has_plain_rows for access in on_grid.accesses):
        return None

    earlier = producer.epilogue or Map.copy(grid, middle.dtype)
    extras, accesses = list(producer.extras), list(earlier.accesses)
    for operand, access in zip(consumer.operands, on_grid.accesses, strict=True):
        if operand is not middle:
            extras.append(operand)
            accesses.append(access)

    def chained(*elements: Element) -> Element:
        remaining = iter(elements)
        between = earlier.formula(*(next(remaining) for _ in earlier.accesses))
        inputs = [between if each is middle else next(remaining) for each in consumer.operands]
        return function.formula(*inputs)

    own_type = earlier.formula.input_types.get(0, middle.dtype)
    formula = Formula.trace(chained, [own_type, *(extra.dtype for extra in extras)])
    if len(formula.instructions) > _MOST_INSTRUCTIONS or 0 not in formula.input_types:
        return None
    return dataclasses.replace(
        producer,
        epilogue=Map(grid, formula, tuple(accesses)),
        extras=extras,
        results=consumer.results,
        sources=merged_sources(producer, consumer),
    )
