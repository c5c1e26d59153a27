"""Primitives and steps for tests that call the kernels' own functions, without a model."""

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import greatest
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, MatMul, Sweep
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.kernels.write import write_kernel
from tvm_tflite_ext.schedule.stage import schedule_steps

_UNQUANTIZED = {"input_zero": 0, "weight_zero": 0, "rescaled": False, "rectified": False}


def same(size, taps=1, stride=1, dilation=1):
    """An axis with SAME padding."""
    axis = Sweep(size, ceil_div(size, stride), taps, stride, dilation)
    return axis._replace(before=greatest(axis.span(axis.output) - size, 0) // 2)


def convolution(y, x, channels, filters, groups=1, in_order=False):
    return Convolution(
        1, y, x, channels, **_UNQUANTIZED, in_order=in_order, filters=filters, groups=groups
    )


def depthwise(y, x, channels):
    return Depthwise(1, y, x, channels, **_UNQUANTIZED, in_order=False)


def step_of(primitive, dtype="float32", has_constant_weights=True):
    grid = result_grid(primitive)
    sum_type = {"float32": "float32", "int16": "int64"}.get(dtype, "int32")
    results = [Buffer(grid, sum_type)]
    if isinstance(primitive, MatMul):
        left = Buffer((primitive.batch, primitive.rows, primitive.depth), dtype)
        right = Buffer((primitive.batch, primitive.depth, primitive.columns), dtype)
        return Step(primitive, [left, right], results)
    x = Buffer((primitive.y.size, primitive.x.size, primitive.channels), dtype)
    shape = (primitive.y.taps, primitive.x.taps, primitive.channels)
    if isinstance(primitive, Convolution):
        shape = (primitive.filters, *shape[:2], primitive.channels // primitive.groups)
    weights = Buffer(shape, dtype, np.ones(shape, dtype) if has_constant_weights else None)
    return Step(primitive, [x, weights, Buffer.constant(np.zeros(grid[-1], sum_type))], results)


def scheduled(step, isa, room=1 << 30):
    return schedule_steps({step: room}, isa)[step]


def kernel_of(step, isa):
    return write_kernel(*scheduled(step, isa))
