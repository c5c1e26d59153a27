"""Rescaling with the rounding instructions that NEON and Helium share."""

import abc

import numpy as np

from tvm_tflite_ext.kernels.isa.base import Factors, Isa, Rescaling, RescalingForm
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector


class RoundingIsa(Isa, abc.ABC):
    """It shifts left if needed, takes a rounding high product, and shifts right with rounding."""

    @abc.abstractmethod
    def multiply_high(self, a: Vector, b: Vector) -> Vector: ...

    @abc.abstractmethod
    def rounding_shift(self, x: Vector, left_shifts: Vector) -> Vector:
        """A negative count shifts to the right."""

    def rescaling(self, factors: Factors) -> Rescaling:
        multipliers, shifts, rectified, _ = factors
        all_shrink, some_grow = bool(shifts.max() < 0), bool(shifts.max() > 0)
        tables = [multipliers, np.minimum(shifts, 0)]
        if some_grow:
            tables.append(np.maximum(shifts, 0))
        form = RescalingForm("by rounding shifts", len(tables), rectified, all_shrink, some_grow)
        return Rescaling(form, tables)

    def rescale(self, code: Code, form: RescalingForm, sums: Vector, tables: Bundle) -> Vector:
        multiplier, right_shift = tables[:2]
        if form.some_grow:
            sums = tirx.LShift(sums, tables[2])
        product = code.let(self.multiply_high(sums, multiplier))
        if not form.rectified:
            # The shift rounds halves up, so negative numbers first lose one in the lanes that
            # shift. That cannot wrap, since the product is above the lowest int32.
            sign = product if form.all_shrink else tirx.BitwiseAnd(product, right_shift)
            product = tirx.Add(product, tirx.RShift(sign, v.like(product, 31)))
        return self.rounding_shift(product, right_shift)
