"""Making a map the epilogue of the kernel whose result only it reads."""

import dataclasses

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map, Softmax
from tvm_tflite_ext.ir.program import Step, result_grid
from tvm_tflite_ext.passes.graph import NotFusedError, Uses, merged_sources

# An epilogue is emitted once for each vector of each kind of tile, among its sums.
_MOST_INSTRUCTIONS = 80
# With fewer, a kernel of its own costs more than a long function gains there.
_MANY_ELEMENTS = 1 << 14
# Of the plain form of `power_of_two`, which a formula counts as one.
_POWER_INSTRUCTIONS = 16


def absorb_epilogue(uses: Uses, step: Step) -> None:
    _absorb(uses, step, from_any_operator=True)


def absorb_own_epilogue(uses: Uses, step: Step) -> None:
    """Only where the kernel and the map come from the same operator."""
    readers = (reader for result in step.results for reader in uses.inner_readers(result))
    if any(isinstance(reader.primitive, Softmax) for reader in readers):
        return  # It may be the mask of an attention that is one operator, and that has yet to fuse.
    _absorb(uses, step, from_any_operator=False)


def _absorb(uses: Uses, step: Step, from_any_operator: bool) -> None:
    if not isinstance(step.primitive, Map):
        return
    reasons = []
    for operand in reversed(step.operands):
        producer = uses.writer.get(operand)
        grid = producer and result_grid(producer.primitive)
        if producer and grid and (from_any_operator or producer.sources == step.sources):
            try:
                return uses.replace(step, _with_epilogue(uses, producer, grid, step))
            except NotFusedError as reason:
                reasons.append(f"the result of the {producer.primitive.label} before it {reason}")
    if reasons:
        raise NotFusedError(reasons[0])


def _function_length(formula: Formula) -> int:
    """The instructions of a formula that evaluates a polynomial. Any other counts as none."""
    operations = [instruction.op for instruction in formula.instructions]
    if "multiply_add" not in operations:
        return 0
    return len(operations) + _POWER_INSTRUCTIONS * operations.count("power_of_two")


def _with_epilogue(uses: Uses, producer: Step, grid: Shape, consumer: Step) -> Step:
    """The producer, with the consumer's map after the epilogue that it has already."""
    function, middle = consumer.primitive, producer.results[0]
    assert isinstance(function, Map)
    if uses.only_reader(middle) is not consumer:
        raise NotFusedError("is wanted elsewhere too")
    for operand, access in zip(consumer.operands, function.accesses, strict=True):
        if operand is middle and not access.is_identity(function.shape, middle.size):
            raise NotFusedError("is sliced, broadcast or transposed here")
    is_long = _function_length(function.formula) > uses.machine.longest_fused_function
    if is_long and highest(middle.size) >= _MANY_ELEMENTS:
        raise NotFusedError("meets a long function, which is faster with all the registers")
    on_grid = function.regrouped(grid)
    if on_grid is None or not all(access.has_plain_rows for access in on_grid.accesses):
        raise NotFusedError("meets an operand that lies in another order")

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
        raise NotFusedError(f"would have an epilogue of over {_MOST_INSTRUCTIONS} instructions")
    return dataclasses.replace(
        producer,
        epilogue=Map(grid, formula, tuple(accesses)),
        extras=extras,
        results=consumer.results,
        sources=merged_sources(producer, consumer),
    )
