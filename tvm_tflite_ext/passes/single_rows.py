"""Multiplying a single row by a transposed matrix where that matrix lies."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map, MatMul, Reduce
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.new_steps import NewSteps

# With fewer, adding up a vector's lanes would cost more than the transpose.
_FEWEST_TERMS = 16


def sum_along_terms(uses: Uses, step: Step) -> None:
    """The product becomes a map and a reduction. Fusion then cancels the transpose."""
    product = step.primitive
    if not isinstance(product, MatMul) or product.rows != 1 or step.epilogue or product.in_order:
        return
    writer = uses.writer.get(step.operands[1])
    is_long = highest(product.depth) >= _FEWEST_TERMS
    if writer is None or not isinstance(writer.primitive, Map) or not is_long:
        return
    _, accesses = coalesce(writer.primitive.shape, writer.primitive.accesses)
    if not writer.primitive.formula.is_copy or not accesses[0].is_transposed:
        return
    batch, depth, columns = product.batch, product.depth, product.columns
    dtype = step.results[0].dtype

    def term(left: Element, right: Element) -> Element:
        if dtypes.is_float(dtype):
            return left * right
        return (left.astype(dtype) - product.left_zero) * (right.astype(dtype) - product.right_zero)

    shape, steps = (batch, columns, depth), NewSteps(step.sources)
    reads = Access((depth, 0, 1)), Access((depth * columns, 1, columns))
    formula = Formula.trace(term, [operand.dtype for operand in step.operands])
    terms = steps.add(Map(shape, formula, reads), step.operands, shape, dtype)
    steps.add(Reduce("sum", batch * columns, depth, 1), [terms], (batch, columns), dtype)
    steps.replace(uses, step)
