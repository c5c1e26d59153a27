"""Fusing maps with each other, into the kernels that feed them, and into reductions."""

import dataclasses
import math
from collections.abc import Callable, Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.ir.access import Access, coalesce, compose, dense_strides, regroup, split_like
from tvm_tflite_ext.ir.evaluate import evaluate, every_value
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map, Reduce
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.passes.graph import Uses

Read = tuple[Buffer, Access]
_MOST_INSTRUCTIONS, _MOST_OPERANDS = 256, 16
# An epilogue is emitted once for each vector of each kind of tile.
_MOST_EPILOGUE_INSTRUCTIONS = 96
# A function of one byte becomes a table when it costs more than this. Most instructions cost one.
_TABLE_COST = 14
_COSTS = {
    "input": 0,
    "literal": 0,
    "rescale": 9,
    "multiply_high": 6,
    "lookup": _TABLE_COST,
    "div": 8,
}


def _sources(*steps: Step) -> tuple[str, ...]:
    return tuple(dict.fromkeys(source for step in steps for source in step.sources))


def _map_step(
    shape: Shape, function: Callable[..., Element], reads: Sequence[Read], like: Step
) -> Step:
    """`function` takes one element for each read. Equal reads are made once, and unused ones never."""

    def trace(distinct: list[Read]) -> Formula:
        def call(*inputs: Element) -> Element:
            given = dict(zip(distinct, inputs, strict=True))
            return function(*(given.get(read, Element("unused", read[0].dtype)) for read in reads))

        return Formula.trace(call, [buffer.dtype for buffer, _ in distinct])

    distinct = list(dict.fromkeys(reads))
    used = [distinct[position] for position in sorted(trace(distinct).input_types)]
    primitive = Map(shape, trace(used), tuple(access for _, access in used))
    return dataclasses.replace(like, primitive=primitive, operands=[buffer for buffer, _ in used])


def _inlined(consumer: Step, outer: Map, producer: Step, inner: Map) -> Step | None:
    """One map that computes the producer's elements where the consumer reads them."""
    middle, shape, accesses = producer.results[0], outer.shape, list(outer.accesses)
    positions = [
        position for position, operand in enumerate(consumer.operands) if operand is middle
    ]
    if all(accesses[position].is_identity(shape, middle.size) for position in positions):
        inner_shape, inner_accesses = coalesce(inner.shape, inner.accesses)
        split = split_like(shape, accesses, inner_shape)
        inner_split = split and split_like(inner_shape, inner_accesses, split[0])
        if not split or not inner_split:
            return None
        (shape, accesses), through = split, dict.fromkeys(positions, inner_split[1])
    elif inner.formula.is_copy or len(positions) * math.prod(shape) <= middle.size:
        through = {
            position: [
                found
                for access in inner.accesses
                if (found := compose(shape, accesses[position], inner.shape, access))
            ]
            for position in positions
        }
        if any(len(found) < len(inner.accesses) for found in through.values()):
            return None
    else:
        return None
    reads = list(zip(consumer.operands, accesses, strict=True))
    reads += [
        read
        for position in positions
        for read in zip(producer.operands, through[position], strict=True)
    ]

    def fused(*elements: Element) -> Element:
        inputs, rest = list(elements[: len(accesses)]), iter(elements[len(accesses) :])
        for position in positions:
            inputs[position] = inner.formula(*(next(rest) for _ in producer.operands))
        return outer.formula(*inputs)

    step = _map_step(
        shape, fused, reads, dataclasses.replace(consumer, sources=_sources(producer, consumer))
    )
    assert isinstance(step.primitive, Map)
    fits = (
        len(step.primitive.formula.instructions) <= _MOST_INSTRUCTIONS
        and len(step.operands) <= _MOST_OPERANDS
    )
    return step if fits else None


def _is_contiguous(function: Map) -> bool:
    shape, accesses = coalesce(function.shape, function.accesses)
    return not shape or all(access.strides[-1] in (0, 1) for access in accesses)


def fuse_maps(uses: Uses, step: Step) -> None:
    """Inline the maps that only this map reads, and any plain slice or broadcast."""
    tried: set[Buffer] = set()
    while isinstance(step.primitive, Map):
        for operand in step.operands:
            producer = uses.writer.get(operand)
            if operand in tried or producer is None or not isinstance(producer.primitive, Map):
                continue
            if uses.only_reader(operand) is step or (
                producer.primitive.formula.is_copy and _is_contiguous(producer.primitive)
            ):
                tried.add(operand)
                if fused := _inlined(step, step.primitive, producer, producer.primitive):
                    uses.replace(step, fused)
                    break
        else:
            return


def tabulate(uses: Uses, step: Step) -> None:
    """Turn a costly map from one byte to another into a table."""
    function = step.primitive
    if not isinstance(function, Map) or len(step.operands) != 1:
        return
    dtype, formula = step.operands[0].dtype, function.formula
    cost = sum(_COSTS.get(instruction.op, 1) for instruction in formula.instructions)
    if {dtype, formula.dtype} <= set(dtypes.BYTES) and cost > _TABLE_COST:
        table = evaluate(formula, every_value(dtype))
        step.primitive = dataclasses.replace(
            function, formula=Formula.trace(lambda x: x.lookup(table), [dtype])
        )


def _on_grid(function: Map, grid: Shape) -> list[Access] | None:
    accesses = [
        found for access in function.accesses if (found := regroup(function.shape, access, grid))
    ]
    return accesses if len(accesses) == len(function.accesses) else None


def absorb_map(uses: Uses, step: Step, own_only: bool = False) -> None:
    """Make a map the epilogue of a kernel whose result only it reads, or only of one from the same operator."""
    function = step.primitive
    if not isinstance(function, Map):
        return
    for middle in reversed(step.operands):
        producer = uses.writer.get(middle)
        grid = producer and result_grid(producer.primitive)
        if (
            not producer
            or not grid
            or uses.only_reader(middle) is not step
            or (own_only and producer.sources != step.sources)
        ):
            continue
        pairs = zip(step.operands, function.accesses, strict=True)
        is_aligned = all(
            access.is_identity(function.shape, middle.size)
            for operand, access in pairs
            if operand is middle
        )
        accesses = _on_grid(function, grid) if is_aligned else None
        if accesses is None or any(access.strides[-1] not in (0, 1) for access in accesses):
            continue
        others = [
            read for read in zip(step.operands, accesses, strict=True) if read[0] is not middle
        ]
        first = producer.epilogue or Map(
            grid, Formula.trace(lambda x: x, [middle.dtype]), (Access(dense_strides(grid)),)
        )
        extras = [*producer.extras, *(buffer for buffer, _ in others)]

        def chained(*elements: Element) -> Element:
            result, rest = (
                first.formula(*elements[: len(first.accesses)]),
                iter(elements[len(first.accesses) :]),
            )
            return function.formula(
                *(result if operand is middle else next(rest) for operand in step.operands)
            )

        own_type = first.formula.input_types.get(0, middle.dtype)
        formula = Formula.trace(chained, [own_type, *(extra.dtype for extra in extras)])
        if len(formula.instructions) <= _MOST_EPILOGUE_INSTRUCTIONS and 0 in formula.input_types:
            epilogue = Map(grid, formula, (*first.accesses, *(access for _, access in others)))
            fields = {
                "epilogue": epilogue,
                "extras": extras,
                "results": step.results,
                "sources": _sources(producer, step),
            }
            uses.replace(step, dataclasses.replace(producer, **fields))  # type: ignore[arg-type]
            return


def absorb_prologue(uses: Uses, step: Step, widening_only: bool = False) -> None:
    reduction = step.primitive
    if (
        not isinstance(reduction, Reduce)
        or step.prologue
        or uses.only_reader(step.operands[0]) is not step
    ):
        return
    producer, grid = (
        uses.writer.get(step.operands[0]),
        (reduction.outer, reduction.extent, reduction.inner),
    )
    if producer and isinstance(producer.primitive, Map) and step.operands[0] not in step.extras:
        widens = bool(producer.operands) and step.operands[0].bytes > producer.operands[0].bytes
        if (widens or not widening_only) and (
            accesses := _on_grid(producer.primitive, grid)
        ) is not None:
            prologue = Map(grid, producer.primitive.formula, tuple(accesses))
            uses.replace(
                step,
                dataclasses.replace(
                    step,
                    prologue=prologue,
                    operands=producer.operands,
                    sources=_sources(producer, step),
                ),
            )
