"""Rescaling a layer's sums as LiteRT's convolutions do, with an integer multiplier and a shift."""

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.requantization import Requantization
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale_sum
from tvm_tflite_ext.ir.formula import Element


def requantized(builder: Builder, sums: Value, scaling: Requantization) -> Value:
    def store(total: Element, multiplier: Element, shift: Element) -> Element:
        steps = rescale_sum(total, multiplier, shift, scaling.is_rectified)
        return scaling.result.store(steps, scaling.bounds)

    real_scales = scaling.given.per_step_of(scaling.result)
    return builder.map(store, sums, *rescaling(builder, real_scales))


def rescaling(builder: Builder, real_scales: Array) -> list[Value]:
    """Give the multipliers and the shifts for `rescale_sum`."""
    return [builder.constant(part) for part in scales.fixed_point(real_scales)]
