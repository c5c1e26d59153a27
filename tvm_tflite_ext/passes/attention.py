"""Finding attention: a product, a softmax of it, and a product of that.

The maps around those three become part of the one step: transposes, heads that are repeated,
scales and masks. So a cache is read where it lies, and the scores never reach memory.
"""

import dataclasses
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, Varying, are_fixed, fixed, highest, lowest, product
from tvm_tflite_ext.ir.access import Access, coalesce, dense_strides, regroup
from tvm_tflite_ext.ir.attention import HEAD, Attention, Geometry
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map, MatMul, Softmax
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes import masks
from tvm_tflite_ext.passes.graph import NotFusedError, Uses, merged_sources
from tvm_tflite_ext.passes.new_steps import NewSteps
from tvm_tflite_ext.passes.softmax import LONG_ROW

_QUERY_AXIS = 2
# Keys and values are read anew for each band of queries, so only a short formula comes along.
_MOST_INSTRUCTIONS = 8


class _Chain(NamedTuple):
    """Each step's result is read only by the next."""

    product: Step
    masking: Step | None
    softmax: Step
    mixture: Step


class _Read(NamedTuple):
    function: Map
    operands: list[Buffer]


def fuse_attention(uses: Uses, step: Step) -> None:
    chain = _chain_to(uses, step)
    if chain is None:
        return
    softmax = chain.softmax.primitive
    assert isinstance(softmax, Softmax)
    geometry = _geometry(chain, softmax)
    scores = _scores(chain, geometry)
    _, _, queries, keys, depth, width = geometry
    query = _through_map(uses, chain.product, 0, geometry.grid(queries, depth))
    key = _through_map(uses, chain.product, 1, geometry.grid(depth, keys))
    value = _through_map(uses, chain.mixture, 1, geometry.grid(keys, width))

    steps = NewSteps(tuple(dict.fromkeys(name for each in chain if each for name in each.sources)))
    reach, reach_operands = masks.reach_of(*scores, steps)
    function, mask_operands = masks.by_query(*scores, steps)
    shape = geometry.grid(queries, width)
    maps = query.function, key.function, value.function, function, reach
    attention = Attention(*maps, result=Access(dense_strides(shape)), beta=softmax.beta)
    operands = [*query.operands, *key.operands, *value.operands, *mask_operands, *reach_operands]
    steps.add(attention, operands, shape, "float32")
    steps.replace(uses, step)


def _only_source(uses: Uses, step: Step, buffer: Buffer) -> Step | None:
    """The step that writes a buffer for this one alone, if nothing is fused into it."""
    writer = uses.writer.get(buffer)
    if writer is None or writer.epilogue or uses.only_reader(buffer) is not step:
        return None
    return writer


def _is_product(step: Step | None) -> bool:
    if step is None or not isinstance(step.primitive, MatMul) or step.epilogue:
        return False
    return step.results[0].dtype == "float32"


def _chain_to(uses: Uses, mixture: Step) -> _Chain | None:
    """None unless the step multiplies the result of a softmax."""
    if not _is_product(mixture):
        return None
    shares, values = mixture.operands
    softmax = uses.writer.get(shares)
    if softmax is None or not isinstance(softmax.primitive, Softmax):
        return None
    if uses.only_reader(shares) is not mixture or shares is values:
        raise NotFusedError("the result of its softmax is wanted elsewhere too")
    before = _only_source(uses, softmax, softmax.operands[0])
    if before and _is_product(before):
        return _Chain(before, None, softmax, mixture)
    if before and isinstance(before.primitive, Map):
        for operand in before.operands:
            writer = _only_source(uses, before, operand)
            if writer and _is_product(writer) and before.operands.count(operand) == 1:
                return _Chain(writer, before, softmax, mixture)
    raise NotFusedError("its scores are no matrix product that only the softmax reads")


def _geometry(chain: _Chain, softmax: Softmax) -> Geometry:
    first, second = chain.product.primitive, chain.mixture.primitive
    assert isinstance(first, MatMul) and isinstance(second, MatMul)
    keys = first.columns
    fits = (first.batch, first.rows, keys) == (second.batch, second.rows, second.depth)
    if softmax.exact or first.in_order or second.in_order:
        raise NotFusedError("its result is quantized or rounded, so it keeps the reference's order")
    if not fits or softmax.extent != keys:
        raise NotFusedError("its two products and its softmax have different shapes")
    if lowest(keys) < 1 or highest(keys) < LONG_ROW:
        raise NotFusedError(f"it has fewer than {LONG_ROW} keys, or may have none")
    if not are_fixed([first.depth, second.columns]):
        raise NotFusedError("the size of its heads varies")
    if not softmax.beta > 0:
        raise NotFusedError("the beta of its softmax is not positive")
    heads = _fixed_factor(first.batch)
    depth, width = fixed(first.depth), fixed(second.columns)
    return Geometry(first.batch // heads, heads, first.rows, keys, depth, width)


def _fixed_factor(size: Size) -> int:
    if not isinstance(size, Varying):
        return size
    return abs(size.terms[0].coefficient) if len(size.terms) == 1 else 1


def _scores(chain: _Chain, geometry: Geometry) -> _Read:
    """With the product as the first input. The operands are those of the other inputs."""
    grid = geometry.grid(geometry.queries, geometry.keys)
    plain = Map.copy(grid, "float32")
    if chain.masking is None:
        return _Read(plain, [])
    function, operands = chain.masking.primitive, chain.masking.operands
    assert isinstance(function, Map)
    products = chain.product.results[0]
    position = operands.index(products)
    on_grid = function.regrouped(grid, tabled=(HEAD, _QUERY_AXIS))
    reads_in_order = function.accesses[position].is_identity(function.shape, products.size)
    if on_grid is None or not reads_in_order:
        raise NotFusedError("its scores are rearranged on their way to the softmax")
    others = [*operands[:position], *operands[position + 1 :]]
    accesses = (*plain.accesses, *on_grid.accesses[:position], *on_grid.accesses[position + 1 :])

    def reordered(score: Element, *rest: Element) -> Element:
        return function.formula(*rest[:position], score, *rest[position:])

    formula = Formula.trace(reordered, ["float32", *(each.dtype for each in others)])
    return _Read(Map(grid, formula, accesses), others)


def _through_map(uses: Uses, step: Step, position: int, grid: Shape) -> _Read:
    """An operand on a grid: by the map that writes it if that suits, or else as it is."""
    operand = step.operands[position]
    writer = uses.writer.get(operand)
    if writer and isinstance(writer.primitive, Map):
        formula = writer.primitive.formula
        is_own = uses.only_reader(operand) is step
        is_cheap = formula.is_copy or (is_own and len(formula.instructions) <= _MOST_INSTRUCTIONS)
        on_grid = writer.primitive.regrouped(grid, tabled=(HEAD,))
        if is_cheap and on_grid and all(map(_has_vectors, on_grid.accesses)):
            return _Read(on_grid, writer.operands)
    return _Read(Map.copy(grid, "float32"), [operand])


def _has_vectors(access: Access) -> bool:
    """Whether each matrix has strides, of which one suits a vector."""
    strides = access.strides[-2:]
    has_tables = any(isinstance(stride, tuple) for stride in strides)
    return not has_tables and any(stride in (0, 1) for stride in strides)


def absorb_transpose(uses: Uses, step: Step) -> None:
    """An attention stores its result in the order that a transpose after it asks for."""
    function = step.primitive
    if not isinstance(function, Map) or not function.formula.is_copy or len(step.operands) != 1:
        return
    writer = _only_source(uses, step, step.operands[0])
    if writer is None or not isinstance(writer.primitive, Attention):
        return
    attention, shape = writer.primitive, writer.primitive.result_shape
    if product(function.shape) != product(shape) or not attention.result.is_dense(shape):
        return
    result = _inverse(function, shape)
    if result is not None and result.has_plain_rows:
        moved = dataclasses.replace(attention, result=result)
        uses.replace(step, Step(moved, writer.operands, step.results, merged_sources(writer, step)))


def _inverse(transpose: Map, source_shape: Shape) -> Access | None:
    """Where each element of the source goes, if the map only permutes axes."""
    shape, (access,) = coalesce(transpose.shape, transpose.accesses)
    unplaced = dict(enumerate(access.strides))
    order: list[int] = []
    stride: Size = 1
    while unplaced:
        axis = next((axis for axis, own in unplaced.items() if own == stride), None)
        if axis is None or access.offset != 0:
            return None
        del unplaced[axis]
        order.insert(0, axis)
        stride *= shape[axis]
    targets = dense_strides(shape)
    moved = Access(tuple(targets[axis] for axis in order))
    return regroup(tuple(shape[axis] for axis in order), moved, source_shape, tabled=(HEAD,))
