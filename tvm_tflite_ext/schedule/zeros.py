"""When a dense layer leaves out the inputs that are zero.

A single row's time goes into reading weights, and after a ReLU about half of those meet zeros.
"""

import dataclasses

import numpy as np

from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.primitives import Convolution, Map
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.schedules import ProductSchedule, RowSource, Scheduled

# With fewer filters or terms, listing the inputs costs what it saves.
_FEWEST_FILTERS = _FEWEST_TERMS = 64
# Main memory serves a whole stream faster than half of it in pieces.
_MOST_WEIGHT_BYTES = 16 << 20


def ends_in_relu(step: Step) -> bool:
    function = step.primitive if isinstance(step.primitive, Map) else step.epilogue
    if function is None:
        return False
    last = function.formula.instructions[-1]
    return last.op == "clamp" and last.params[0] == 0


def skipping_zeros(step: Step, scheduled: Scheduled) -> Scheduled:
    """For a step whose input comes from a ReLU."""
    product, schedule = scheduled.step.primitive, scheduled.schedule
    if not (isinstance(product, Product) and isinstance(schedule, ProductSchedule)):
        return scheduled
    if not isinstance(step.primitive, Convolution) or not step.has_constant_weights:
        return scheduled
    isa, weights = schedule.isa, step.operands[1]
    is_one_row = product.pixels == product.groups == product.runs.total == 1
    is_plain = schedule.row_source is RowSource.IN_PLACE and schedule.dot == isa.float_dot()
    is_large = fixed(product.filters) >= _FEWEST_FILTERS and fixed(product.terms) >= _FEWEST_TERMS
    is_cached = isa.l2_bytes > 0 and weights.bytes <= _MOST_WEIGHT_BYTES
    # Zero times an infinite weight is NaN.
    if is_one_row and is_plain and is_large and is_cached and np.isfinite(weights.elements).all():
        schedule = dataclasses.replace(schedule, row_source=RowSource.NONZERO)
    return Scheduled(scheduled.step, schedule)
