"""The numbers that lead from the int32 sums of a convolution to its quantized output."""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.quant import scales


class Scales(NamedTuple):
    """The quantization of a layer's input, and of its weights, which have a scale per filter."""

    source: scales.Affine
    weights: Array
    weight_zero: int

    def per_step_of(self, result: scales.Affine) -> Array:
        """For each filter, how many steps of the result one unit of its sum is."""
        return self.weights.astype(np.float64) * float(self.source.scale) / float(result.scale)


class Requantization(NamedTuple):
    given: Scales
    result: scales.Affine
    # Those of the activation, as real numbers.
    bounds: scales.Bounds

    @property
    def is_rectified(self) -> bool:
        """Whether every negative sum gives the same result."""
        lowest, _ = self.result.stored_bounds(self.bounds)
        return lowest >= self.result.zero
