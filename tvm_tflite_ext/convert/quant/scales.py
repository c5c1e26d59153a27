"""Quantization parameters and fused activations, derived as LiteRT derives them.

A scale is a NumPy float32, so arithmetic on scales rounds like LiteRT's. `float()` marks where
that uses double.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, SupportsFloat

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import composite, functions
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.model.graph import Quantization, Tensor

NONE, RELU, RELU_N1_TO_1, RELU6, TANH, SIGN_BIT = range(6)
Bounds = tuple[float | None, float | None]
_ACTIVATION_BOUNDS: dict[int, Bounds] = {RELU: (0, None), RELU_N1_TO_1: (-1, 1), RELU6: (0, 6)}
# Under a greater shift, the high word of a product lacks the bit that rounds.
MOST_SHIFT_IN_WORDS = -2


class Affine(NamedTuple):
    """The one scale and zero point of a tensor."""

    scale: np.float32
    zero: int
    dtype: str

    def center(self, stored: Element) -> Element:
        wide = stored.astype("int32")
        return wide - self.zero if self.zero else wide

    def real(self, stored: Element) -> Element:
        return self.center(stored).astype("float32") * self.scale

    def store(self, centered: Element, bounds: Bounds = (None, None)) -> Element:
        return composite.saturate(centered, self.dtype, self.zero, self.stored_bounds(bounds))

    def stored_bounds(self, bounds: Bounds) -> tuple[int, int]:
        lowest, highest = dtypes.finite_range(self.dtype)

        def stored(bound: float | None, limit: int) -> int:
            if bound is None:
                return limit
            steps = round_half_away(np.float32(bound) / self.scale)
            return int(np.clip(self.zero + steps, lowest, highest))

        low, high = bounds
        return stored(low, lowest), stored(high, highest)


def is_quantized(tensor: Value | Tensor) -> bool:
    return tensor.type in dtypes.QUANTIZED and tensor.quantization is not None


def checked_quantization(tensor: Value | Tensor, allow_zero: bool = False) -> Quantization:
    quantization = tensor.quantization
    if quantization is None:
        raise InvalidModelError(
            f"{tensor.name!r} is {tensor.type} but has no scale; quantize the model again"
        )
    if quantization.block_shape:
        raise UnsupportedModelError(f"it cannot take {tensor.name!r} quantized in blocks")
    scales = quantization.scales
    sound = np.isfinite(scales) & (scales >= 0 if allow_zero else scales > 0)
    if not sound.all():
        found = scales[~sound][:1]
        cause = f"the scale of {tensor.name!r} must be positive and finite, but is {found}"
        raise InvalidModelError(cause)
    require(
        tensor.type in (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS),
        f"{tensor.name!r} must hold integers",
    )
    low, high = dtypes.finite_range(tensor.type)
    outside = quantization.zero_points[
        (quantization.zero_points < low) | (quantization.zero_points > high)
    ]
    require(
        not outside.size,
        f"the zero point of {tensor.name!r} must fit {tensor.type}, but is {outside[:1]}",
    )
    return quantization


def affine(tensor: Value | Tensor) -> Affine:
    quantization = checked_quantization(tensor)
    count = quantization.scales.size
    require(quantization.per_tensor, f"{tensor.name!r} must have one scale, but has {count}")
    scale, zero = quantization.scales[0], int(quantization.zero_points[0])
    return Affine(scale, zero, dtypes.held_as(tensor.type))


def channel_scales(weights: Value, axis: int) -> tuple[Array, int]:
    """One scale per slice along `axis`, zero for a pruned one, and their common zero point."""
    quantization = checked_quantization(
        weights, allow_zero=weights.quantization is not None and not weights.quantization.per_tensor
    )
    count = fixed(weights.shape[axis])
    along = quantization.per_tensor or quantization.scales.size == count
    require(along, f"{weights.name!r} must have one scale, or one per slice along axis {axis}")
    zero = int(quantization.zero_points[0]) if quantization.per_tensor else 0
    return np.broadcast_to(quantization.scales, count), zero


def round_half_away(x: ArrayLike) -> Array:
    """Round in the type of `x`. A NaN gives zero, and an infinity the largest number."""
    finite = np.nan_to_num(np.asarray(x))
    whole = np.trunc(finite)
    return whole + np.trunc((finite - whole) * 2)


def fixed_point(real: ArrayLike) -> tuple[Array, Array]:
    """Multipliers and shifts with real = multiplier * 2**(shift - 31)."""
    fraction, shift = np.frexp(np.asarray(real, np.float64))
    multiplier = round_half_away(fraction * 2.0**31).astype(np.int64)
    carry = multiplier == 1 << 31
    multiplier, shift = np.where(carry, 1 << 30, multiplier), shift + carry
    representable = shift >= -31
    # Dead branches of real models have absurd scales. LiteRT shifts by those, modulo 32.
    shift = np.where(shift > 0, shift % 32, shift * representable)
    return (multiplier * representable).astype(np.int32), shift.astype(np.int32)


def multiplier(real: SupportsFloat) -> tuple[int, int]:
    value, shift = fixed_point(float(real))
    return int(value), int(shift)


def ratio(*scales: SupportsFloat, over: SupportsFloat) -> float:
    """The product of `scales` over another, in float64 like LiteRT 2.4. 2.2 often took float32."""
    return math.prod(map(float, scales)) / float(over)


def scale_by(x: Element, real: SupportsFloat) -> Element:
    return composite.rescale(x, *multiplier(real))


def rescale_wide(x: Element, value: Element, shift: Element) -> Element:
    """LiteRT's rescaling of an int64 accumulator: a 16-bit multiplier, and one rounding."""
    short = _short_multiplier(value).astype("int64")
    bits = (15 - shift).clamp(1, 62).astype("int64")
    return ((x * short + (1 << (bits - 1))) >> bits).astype("int32")


def _short_multiplier(value: Element) -> Element:
    return where(value < 0x7FFF0000, (value + (1 << 15)) >> 16, 0x7FFF)


def word_factor(value: Element) -> Element:
    """A multiplier as `rescale_word` takes it."""
    return _short_multiplier(value) << 16


def rescale_word(x: Element, factor: Element, right_shift: Element) -> Element:
    """`rescale_wide` of an int32, from the high word of a product.

    `right_shift` is how far the shift lies below `MOST_SHIFT_IN_WORDS`.
    """
    high_word = ((x.astype("int64") * factor.astype("int64")) >> 32).astype("int32")
    return ((high_word >> right_shift) + 1) >> 1


def power_of_two(scale: np.float32) -> int | None:
    """The exponent of a scale that LiteRT takes for a power of two."""
    exponent = math.log2(scale)
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


def activation_bounds(node: Node) -> Bounds:
    """Most kernels only clamp, so TANH and SIGN_BIT do nothing there."""
    return _ACTIVATION_BOUNDS.get(node.option("fused_activation_function"), (None, None))


def full_activation(node: Node) -> Callable[[Element], Element]:
    """The fused activation of the recurrent and dynamic-range kernels, which apply every kind."""
    kind = node.option("fused_activation_function")
    if kind == TANH:
        return functions.tanh
    if kind == SIGN_BIT:
        return lambda x: where(x.view("int32") < 0, 1.0, 0.0)
    return lambda x: x.clamp(*activation_bounds(node))
