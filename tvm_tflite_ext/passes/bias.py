"""Folding an added constant into the float filter before it, whose sums then start from it."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.sizes import are_fixed, fixed
from tvm_tflite_ext.ir.access import regroup
from tvm_tflite_ext.ir.primitives import Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.passes.graph import Uses, merged_sources


def fold_bias(uses: Uses, step: Step) -> None:
    function = step.primitive
    if not isinstance(function, Map) or not step.operands:
        return
    sums = step.operands[0]
    producer = uses.writer.get(sums)
    if producer is None or not _lacks_bias(producer) or uses.only_reader(sums) is not step:
        return
    grid = result_grid(producer.primitive)
    if grid is None or not function.accesses[0].is_identity(function.shape, sums.size):
        return
    bias = _added_per_channel(step, function, grid)
    if bias is not None:
        x, weights, _ = producer.operands
        operands = [x, weights, Buffer.constant(bias)]
        sources = merged_sources(producer, step)
        uses.replace(step, Step(producer.primitive, operands, step.results, sources))


def _lacks_bias(step: Step) -> bool:
    """Whether the step is a float filter whose order of additions is free, with a bias of zero."""
    layer = step.primitive
    if not isinstance(layer, Filter) or layer.in_order or step.epilogue:
        return False
    bias = step.operands[2]
    return bias.dtype == "float32" and bias.data is not None and not bias.data.any()


def _added_per_channel(step: Step, function: Map, grid: Shape) -> Array | None:
    """The constants of a map that only adds one to each channel of its first operand."""
    *terms, total = function.formula.instructions
    channels = fixed(grid[-1])
    is_sum_of_two = total.op == "add" and len(terms) == len(set(total.args)) == 2
    if not is_sum_of_two or 0 not in function.formula.input_types:
        return None
    (other,) = (term for term in terms if (term.op, term.params) != ("input", (0,)))
    if other.op == "literal":
        return np.full(channels, other.params[0], np.float32)
    if other.op != "input":
        return None
    (position,) = other.params
    addend = step.operands[position].data
    access = regroup(function.shape, function.accesses[position], grid)
    if addend is None or access is None or any(access.strides[:-1]):
        return None
    stride = access.strides[-1]
    if not are_fixed([access.offset] if isinstance(stride, tuple) else [access.offset, stride]):
        return None
    return np.broadcast_to(access.read(addend, grid).reshape(-1), channels)
