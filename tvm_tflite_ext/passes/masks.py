"""Steps that prepare an attention's masks. Layers that share a mask come to share these too."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import highest, product
from tvm_tflite_ext.ir.access import Access, broadcast_access
from tvm_tflite_ext.ir.attention import FEW_QUERIES, HEAD
from tvm_tflite_ext.ir.formula import Element, Formula, literal, where
from tvm_tflite_ext.ir.primitives import Concatenate, Map, Positions, Primitive, Reduce
from tvm_tflite_ext.ir.program import Buffer, Step

AddStep: TypeAlias = Callable[[Step], None]

# A key is left out if its mask lies this far below the highest of its row. Only scores that differ
# by as much could give it any weight.
_REMOVED = 2.0**29
# How a mask may meet a score, so that its effect does not depend on that score.
_SHIFTS = ("add", "sub", "clamp", "select")


def reach_of(
    scores: Map, masks: Sequence[Buffer], add_step: AddStep
) -> tuple[Map | None, list[Buffer]]:
    """An attention's `reach` and its operands, if the masks may remove keys."""
    accesses = scores.accesses[1:]
    if not any(access.strides[-1] for access in accesses) or not _only_shifts(scores.formula):
        return None, []

    def emit(primitive: Primitive, operands: Sequence[Buffer], shape: Shape, dtype: str) -> Buffer:
        result = Buffer(shape, dtype)
        add_step(Step(primitive, list(operands), [result]))
        return result

    def shift(*elements: Element) -> Element:
        return scores.formula(literal(0, "float32"), *elements)

    shape = _varied_shape(scores.shape, accesses)
    row_shape, keys = (*shape[:-1], 1), shape[-1]
    rows = product(row_shape)
    formula = Formula.trace(shift, [mask.dtype for mask in masks])
    shifts = emit(Map(shape, formula, accesses), masks, shape, "float32")
    tops = emit(Reduce("max", rows, keys, 1), [shifts], row_shape, "float32")
    positions = emit(Positions(keys), [], (keys,), "int32")

    def of_kept(kind: str, added: int, otherwise: int) -> Buffer:
        def position_if_kept(own: Element, top: Element, position: Element) -> Element:
            return where(own < top - _REMOVED, otherwise, position + added)

        operands = [shifts, tops, positions]
        formula = Formula.trace(position_if_kept, [each.dtype for each in operands])
        reads = tuple(broadcast_access(each.shape, shape) for each in operands)
        kept = emit(Map(shape, formula, reads), operands, shape, "int32")
        return emit(Reduce(kind, rows, keys, 1), [kept], row_shape, "int32")

    ends = [of_kept("min", 0, highest(keys)), of_kept("max", 1, 0)]
    pairs = emit(Concatenate(rows, (1, 1)), ends, (*shape[:-1], 2), "int32")
    grid = (*scores.shape[:-1], 2)
    copy = Map.copy(grid, "int32").formula
    return Map(grid, copy, (broadcast_access(pairs.shape, grid),)), [pairs]


def _varied_shape(shape: Shape, accesses: Sequence[Access]) -> Shape:
    """With 1 for the axes along which none of them moves."""
    return tuple(
        size if any(access.strides[axis] for access in accesses) else 1
        for axis, size in enumerate(shape)
    )


def _only_shifts(formula: Formula) -> bool:
    """Whether the masks only add to the score, which is the first input, or replace it."""
    has_score: list[bool] = []
    has_mask: list[bool] = []
    for op, _, args, params in formula.instructions:
        has_score.append(params == (0,) if op == "input" else any(has_score[i] for i in args))
        has_mask.append(params != (0,) if op == "input" else any(has_mask[i] for i in args))
        decides_by_score = op == "select" and has_score[args[0]]
        if has_score[-1] and has_mask[-1] and (op not in _SHIFTS or decides_by_score):
            return False
    return True


def by_query(scores: Map, masks: Sequence[Buffer], add_step: AddStep) -> tuple[Map, list[Buffer]]:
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
            transposed = Buffer(shape, mask.dtype)
            add_step(Step(transpose, [mask], [transposed]))
            of_batch, of_head, of_key, of_query = broadcast_access(shape, shape).strides
            mask, access = transposed, Access((of_batch, of_head, of_query, of_key))
        accesses.append(access)
        operands.append(mask)
    return Map(scores.shape, scores.formula, tuple(accesses)), operands
