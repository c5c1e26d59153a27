"""From quantized tensors to real numbers, and back."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.halves import widened
from tvm_tflite_ext.convert.node import constant
from tvm_tflite_ext.convert.quant import blocks, scales
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import round_before_saturating, round_to_int, saturate
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.model.graph import Tensor

_MOST_STEPS = 2.0**30


def parameters(
    builder: Builder, tensor: Value | Tensor, shape: dtypes.Shape
) -> tuple[Value, Value]:
    """A tensor's scales and zero points, in a shape that broadcasts to its own."""
    quantization = scales.checked_quantization(
        tensor, allow_zero=isinstance(tensor, Value) and tensor.data is not None
    )
    trailing = (1,) * (len(shape) - 1 - quantization.axis)
    aligned = () if quantization.per_tensor else (-1, *trailing)
    factors = builder.constant(quantization.scales.reshape(aligned))
    return factors, builder.constant(quantization.zero_points.reshape(aligned), "int32")


def dequantized(builder: Builder, x: Value) -> Value:
    if dtypes.is_float(x.dtype):
        return builder.map(lambda e: widened(e).astype("float32"), x)
    if blocks.is_blockwise(x):
        return blocks.dequantized(builder, x)
    return builder.map(_real, x, *parameters(builder, x, x.shape))


def _real(stored: Element, scale: Element, zero: Element) -> Element:
    return (stored.astype("int32") - zero).astype("float32") * scale


def dequantized_rows(builder: Builder, table: Value, indices: Value) -> Value:
    """Some slices along the first axis, of which only those are dequantized."""
    if blocks.is_blockwise(table):
        return blocks.dequantized_rows(builder, table, indices)
    factors = parameters(builder, table, table.shape)
    scale, zero = (builder.gather(x, indices) if x.rank == table.rank else x for x in factors)
    return builder.map(_real, builder.gather(table, indices), scale, zero)


def quantized(builder: Builder, x: Value, like: Value | Tensor) -> Value:
    target = like.type
    held_as, bounds = dtypes.held_as(target), dtypes.finite_range(target)
    factors, zeros = parameters(builder, like, x.shape)
    first_zero = int(constant(zeros).flat[0]) if zeros.size else 0
    is_in_bounds = bounds[0] <= first_zero <= bounds[1]
    is_plain = zeros.size == 1 and target in dtypes.QUANTIZED and is_in_bounds

    # LiteRT leaves NaN and numbers beyond int32 undefined. Here they saturate, NaN downward.
    def store(e: Element, scale: Element, zero: Element) -> Element:
        steps = widened(e) / scale
        if is_plain:
            return saturate(round_before_saturating(steps), held_as, first_zero, bounds)
        steps = where(steps > -_MOST_STEPS, steps, -_MOST_STEPS).clamp(None, _MOST_STEPS)
        return saturate(round_to_int(steps) + zero, held_as, 0, bounds)

    return builder.map(store, x, factors, zeros)
