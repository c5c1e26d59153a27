"""Steps that prepare an attention's masks. Layers that share a mask come to share these too."""

from collections.abc import Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import highest, product
from tvm_tflite_ext.ir.access import Access, broadcast_access
from tvm_tflite_ext.ir.attention import FEW_QUERIES, HEAD, REMOVED
from tvm_tflite_ext.ir.formula import Element, Formula, Instruction, literal, where
from tvm_tflite_ext.ir.primitives import Concatenate, Map, Positions, Reduce
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.passes.new_steps import NewSteps

# A larger score counts as an overflow. Exporters mask with 0.7 of the lowest float32, which this
# cannot outweigh.
_LARGEST_SCORE = 2.0**127


class _Bounds(NamedTuple):
    """What a part of the scores' formula can be, whatever the score is."""

    low: Element
    high: Element


def reach_of(
    scores: Map, masks: Sequence[Buffer], steps: NewSteps
) -> tuple[Map | None, list[Buffer]]:
    """An attention's `reach` and its operands, if the masks may remove keys.

    A key is removed if no score short of overflow could lift it above `REMOVED`. A row that would
    lose all of its keys keeps them all, since they may then be tied.
    """
    accesses = scores.accesses[1:]
    formula = _highest_score(scores.formula, [mask.dtype for mask in masks])
    if formula is None or not any(access.strides[-1] for access in accesses):
        return None, []

    shape = _varied_shape(scores.shape, accesses)
    row_shape, keys = (*shape[:-1], 1), shape[-1]
    rows = product(row_shape)
    ceilings = steps.add(Map(shape, formula, accesses), masks, shape, "float32")
    tops = steps.add(Reduce("max", rows, keys, 1), [ceilings], row_shape, "float32")
    positions = steps.add(Positions(keys), [], (keys,), "int32")

    def of_kept(kind: str, added: int, otherwise: int) -> Buffer:
        def position_if_kept(ceiling: Element, top: Element, position: Element) -> Element:
            is_removed = (ceiling <= REMOVED) & (top > REMOVED)
            return where(is_removed, otherwise, position + added)

        kept = steps.map(position_if_kept, shape, ceilings, tops, positions)
        return steps.add(Reduce(kind, rows, keys, 1), [kept], row_shape, "int32")

    ends = [of_kept("min", 0, highest(keys)), of_kept("max", 1, 0)]
    pairs = steps.add(Concatenate(rows, (1, 1)), ends, (*shape[:-1], 2), "int32")
    grid = (*scores.shape[:-1], 2)
    copy = Map.copy(grid, "int32").formula
    return Map(grid, copy, (broadcast_access(pairs.shape, grid),)), [pairs]


def _varied_shape(shape: Shape, accesses: Sequence[Access]) -> Shape:
    """With 1 for the axes along which none of them moves."""
    return tuple(
        size if any(access.strides[axis] for access in accesses) else 1
        for axis, size in enumerate(shape)
    )


class _UnboundedError(Exception):
    """The masks do more to a score than add to it or replace it."""


def _highest_score(formula: Formula, mask_types: Sequence[str]) -> Formula | None:
    """The most that the formula gives for any score, its first input, as a formula of the masks."""
    any_score = _Bounds(literal(-_LARGEST_SCORE, "float32"), literal(_LARGEST_SCORE, "float32"))

    def execute(instruction: Instruction, args: list[Element | _Bounds]) -> Element | _Bounds:
        known = [arg for arg in args if isinstance(arg, Element)]
        if len(known) == len(args):
            return Element(instruction.op, instruction.dtype, tuple(known), instruction.params)
        if all(arg is any_score or _is_literal(arg) for arg in args):
            return any_score  # It is scaled or capped, and has not met a mask yet.
        return _bounds_of(instruction, args)

    def ceiling(*masks: Element) -> Element:
        inputs: list[Element | _Bounds] = [any_score, *masks]
        return _as_bounds(formula.run(inputs, execute)).high

    try:
        return Formula.trace(ceiling, mask_types)
    except _UnboundedError:
        return None


def _is_literal(part: Element | _Bounds) -> bool:
    return isinstance(part, Element) and part.op == "literal"


def _as_bounds(part: Element | _Bounds) -> _Bounds:
    return part if isinstance(part, _Bounds) else _Bounds(part, part)


def _bounds_of(instruction: Instruction, args: Sequence[Element | _Bounds]) -> _Bounds:
    if instruction.dtype != "float32":
        raise _UnboundedError
    first, *others = map(_as_bounds, args)
    if instruction.op == "add":
        return _Bounds(first.low + others[0].low, first.high + others[0].high)
    if instruction.op == "sub":
        return _Bounds(first.low - others[0].high, first.high - others[0].low)
    if instruction.op == "clamp":
        return _Bounds(first.low.clamp(*instruction.params), first.high.clamp(*instruction.params))
    if instruction.op == "select" and isinstance(condition := args[0], Element):
        if_true, if_false = others
        low = where(condition, if_true.low, if_false.low)
        return _Bounds(low, where(condition, if_true.high, if_false.high))
    raise _UnboundedError


def by_query(scores: Map, masks: Sequence[Buffer], steps: NewSteps) -> tuple[Map, list[Buffer]]:
    """The same scores, where a mask that all heads read has its queries next to each other.

    That is how a kernel reads it unless the queries are few.
    """
    batch, heads, queries, keys = scores.shape
    if highest(queries) <= FEW_QUERIES or heads == 1:
        return scores, list(masks)
    accesses, operands = list(scores.accesses[:1]), []
    for mask, access in zip(masks, scores.accesses[1:], strict=True):
        of_batch, of_head, of_query, of_key = access.strides
        if of_query not in (0, 1) and not access.strides[HEAD]:
            swapped = Access((of_batch, of_head, of_key, of_query), access.offset)
            shape = _varied_shape((batch, heads, keys, queries), [swapped])
            transpose = Map(shape, Map.copy(shape, mask.dtype).formula, (swapped,))
            mask = steps.add(transpose, [mask], shape, mask.dtype)
            of_batch, of_head, of_key, of_query = broadcast_access(shape, shape).strides
            access = Access((of_batch, of_head, of_query, of_key))
        accesses.append(access)
        operands.append(mask)
    return Map(scores.shape, scores.formula, tuple(accesses)), operands
