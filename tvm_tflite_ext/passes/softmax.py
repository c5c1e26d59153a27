"""Expanding a softmax into maps and reductions, where its own kernel will not do."""

import operator

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Reduce, Softmax
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.new_steps import NewSteps

# Shorter rows are faster side by side, which maps and reductions can do.
LONG_ROW = 16


def expand_softmax(uses: Uses, step: Step) -> None:
    """An exact softmax also has its rows side by side, since each must be summed in order."""
    softmax = step.primitive
    if not isinstance(softmax, Softmax):
        return
    if not softmax.exact and highest(softmax.extent) >= LONG_ROW:
        return
    rows, extent, (logits,) = softmax.rows, softmax.extent, step.operands
    steps = NewSteps(step.sources)
    tops = steps.add(Reduce("max", rows, extent, 1), [logits], (rows, 1), "float32")
    powers = steps.map(softmax.power, (rows, extent), logits, tops)
    summing = Reduce("sum", rows, extent, 1, in_order=softmax.exact)
    totals = steps.add(summing, [powers], (rows, 1), "float32")
    if softmax.exact:
        steps.map(operator.truediv, (rows, extent), powers, totals)
    else:
        inverses = steps.map(lambda total: 1 / total, (rows, 1), totals)
        steps.map(operator.mul, (rows, extent), powers, inverses)
    steps.replace(uses, step)
