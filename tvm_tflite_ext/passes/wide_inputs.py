"""Sending the high and low bytes of a 16-bit input through the 8-bit kernels apart."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import Filter
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.new_steps import NewSteps

# This many products of bytes cannot overflow int32.
_DEEPEST_BYTE_SUM = 1 << 16


def split_into_bytes(uses: Uses, step: Step) -> None:
    """A machine that `multiplies_shorts` needs this only where the sums take 64 bits."""
    layer = step.primitive
    if not isinstance(layer, Filter) or layer.input_zero or layer.weight_zero or step.epilogue:
        return
    x, weights, bias, *rescaling = step.operands
    if (x.dtype, weights.dtype) != ("int16", "int8") or layer.terms > _DEEPEST_BYTE_SUM:
        return
    if uses.machine.multiplies_shorts and bias.dtype == "int32" and bias.data is not None:
        return
    grid = layer.output_shape
    steps = NewSteps(step.sources)
    no_bias = Buffer.constant(np.zeros(layer.output_channels, np.int32))

    def sums_of(byte: Callable[[Element], Element], input_zero: int) -> Buffer:
        on_bytes = replace(layer, input_zero=input_zero, rescaled=False, rectified=False)
        inputs = steps.map(lambda e: byte(e).astype("int8"), x.shape, x)
        return steps.add(on_bytes, [inputs, weights, no_bias], grid, "int32")

    def join(high: Element, low: Element, offset: Element) -> Element:
        return (high.astype(bias.dtype) << 8) + low.astype(bias.dtype) + offset

    high_sums = sums_of(lambda e: e >> 8, input_zero=0)
    # The low byte is unsigned. Flipping its top bit makes it an int8 with a zero point.
    low_sums = sums_of(lambda e: e ^ 128, input_zero=-128)
    sums = steps.map(join, grid, high_sums, low_sums, bias)
    if rescaling:
        steps.map(rescale, grid, sums, *rescaling)
    steps.replace(uses, step)
