"""Sending the high and low bytes of a 16-bit input through the 8-bit kernels apart."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.ir.access import broadcast_access
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.passes.graph import Uses

# This many products of bytes cannot overflow int32.
_DEEPEST_BYTE_SUM = 1 << 16


def split_into_bytes(uses: Uses, step: Step, multiplies_shorts: bool) -> None:
    """A CPU that `multiplies_shorts` needs this only where the sums take 64 bits."""
    layer = step.primitive
    if not isinstance(layer, Filter) or layer.input_zero or layer.weight_zero or step.epilogue:
        return
    x, weights, bias, *rescaling = step.operands
    is_wide = (x.dtype, weights.dtype) == ("int16", "int8")
    if not is_wide or weights.data is None or layer.terms > _DEEPEST_BYTE_SUM:
        return
    if multiplies_shorts and bias.dtype == "int32" and bias.data is not None:
        return

    def join(high: Element, low: Element, offset: Element) -> Element:
        return (high.astype(bias.dtype) << 8) + low.astype(bias.dtype) + offset

    steps = _Steps(step, layer)
    high_sums = steps.sums(steps.map(lambda e: (e >> 8).astype("int8"), x))
    # The low byte is unsigned. Flipping its top bit makes it an int8 with a zero point.
    low_sums = steps.sums(steps.map(lambda e: (e ^ 128).astype("int8"), x), input_zero=-128)
    sums = steps.map(join, high_sums, low_sums, bias)
    if rescaling:
        steps.map(rescale, sums, *rescaling)
    *earlier, last = steps.made
    for each in earlier:
        uses.insert_before(step, each)
    uses.replace(step, dataclasses.replace(last, results=step.results))


class _Steps:
    """Those that take a filter's place."""

    def __init__(self, step: Step, layer: Filter) -> None:
        self.made: list[Step] = []
        self._step = step
        self._layer = layer

    def sums(self, x: Buffer, input_zero: int = 0) -> Buffer:
        """Of the filter's weights on `x`, without a bias."""
        layer = dataclasses.replace(
            self._layer, input_zero=input_zero, rescaled=False, rectified=False
        )
        no_bias = Buffer.constant(np.zeros(layer.output_channels, np.int32))
        grid = result_grid(layer)
        assert grid is not None
        return self._add(layer, [x, self._step.operands[1], no_bias], grid, "int32")

    def map(self, function: Callable[..., Element], *operands: Buffer) -> Buffer:
        """Over the first operand. Any other has its size, or an element for each channel."""
        shape = operands[0].shape
        accesses = (
            broadcast_access(shape if each.size == operands[0].size else (each.size,), shape)
            for each in operands
        )
        formula = Formula.trace(function, [each.dtype for each in operands])
        return self._add(Map(shape, formula, tuple(accesses)), list(operands), shape, formula.dtype)

    def _add(
        self, primitive: Filter | Map, operands: list[Buffer], shape: Shape, dtype: str
    ) -> Buffer:
        result = Buffer(shape, dtype)
        self.made.append(Step(primitive, operands, [result], self._step.sources))
        return result
