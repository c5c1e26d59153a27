"""Choosing a dot product from the machine's table, and what the operands need to fit it.

The sum of (x - input_zero) * (w - weight_zero) is computed as that of x * centered weights. What
the input's zero point adds then comes off the bias.
"""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.isa.dot import Dot

# What flipping the top bit adds to a byte, by its type before and after.
_FLIP_OFFSETS = {("int8", "uint8"): 128, ("uint8", "int8"): -128}


class Operands(NamedTuple):
    """Those of sums that take `run` neighbouring weights at a time."""

    x: Buffer
    input_zero: int
    weights: Buffer
    weight_zero: int
    run: int

    def centered_weights(self) -> Array:
        """Of constant weights. They are flat, and in a type that holds them."""
        weights = self.weights.elements
        if not self.weight_zero:
            return weights
        wide = "int16" if self.weights.dtype in dtypes.BYTES else "int32"
        return weights.astype(wide) - self.weight_zero


class Arithmetic(NamedTuple):
    dot: Dot
    # What is added to each input, and what comes off each centered weight, so that they fit.
    input_offset: int = 0
    excess: int = 0


def fastest(dots: list[Dot], operands: Operands, allows_excess: bool) -> Arithmetic | None:
    """The first of the dot products that holds these integers exactly, in sums of any length."""
    is_constant = operands.weights.data is not None
    weights = operands.centered_weights().reshape(-1, operands.run) if is_constant else None
    low, high = (end - operands.weight_zero for end in _range_of(operands.weights.dtype))
    if weights is not None:
        low, high = int(weights.min()), int(weights.max())
    for dot in dots:
        input_offset = _input_offset(operands, dot)
        lowest, highest = _range_of(dot.weight_type)
        excess = max(high - highest, 0) + min(low - lowest, 0)
        fits = high - low <= highest - lowest and (allows_excess or not excess)
        if input_offset is None or not fits or dot.most_units:
            continue
        stored = weights.astype(np.int32) - excess if weights is not None and excess else weights
        if dot.takes(stored, operands.run):
            return Arithmetic(dot, input_offset, excess)
    return None


def _range_of(dtype: str) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def _input_offset(operands: Operands, dot: Dot) -> int | None:
    """None if the inputs do not fit the dot product."""
    types = operands.x.dtype, dot.input_type
    if types in _FLIP_OFFSETS:
        return _FLIP_OFFSETS[types]
    if not np.can_cast(*types):
        return None
    # Computed weights have no bias that holds the zero point. Widening takes it off for free.
    is_widened = operands.x.dtype != dot.input_type
    return -operands.input_zero if is_widened and operands.weights.data is None else 0
