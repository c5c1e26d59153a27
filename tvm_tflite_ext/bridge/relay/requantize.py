"""A quantized convolution in qnn's form, which backends match, with LiteRT's rounding.

`qnn.requantize` has float32 scales, from which LiteRT's multipliers cannot be found again. So they
travel in its `rounding`, and a hook lowers each such call that no backend has taken.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.relay.formulas import constant_expr
from tvm_tflite_ext.bridge.relay.operators import calls
from tvm_tflite_ext.bridge.tvm_types import Expr
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.quant.requantization import Requantization

_MARK = "tvm_tflite_ext "
_CHANNELS = 3
_HOOK_LEVEL = 11  # Above TVM's own.


def is_convolution(sums: Expr) -> bool:
    """Whether it is a `qnn.conv2d`, with or without a bias."""
    return calls(sums.args[0] if calls(sums, "nn.bias_add") else sums, "qnn.conv2d")


def requantized(sums: Expr, scaling: Requantization) -> Expr:
    _register_hook()
    given, result = scaling.given, scaling.result
    is_per_tensor = len(np.unique(given.weights)) == 1
    if is_per_tensor and result.dtype == "uint8":
        given = given._replace(weights=given.weights[0])
    multipliers, shifts = scales.fixed_point(given.per_step_of(result))
    rounding = json.dumps([multipliers.tolist(), shifts.tolist(), scaling.is_rectified])
    stored = relay.qnn.op.requantize(
        _with_scales(sums, given.source.scale, given.weights),
        constant_expr(given.source.scale * given.weights, "float32"),
        constant_expr(0, "int32"),
        constant_expr(result.scale, "float32"),
        constant_expr(result.zero, "int32"),
        axis=_CHANNELS,
        rounding=_MARK + rounding,
        out_dtype=result.dtype,
    )
    bounds = result.stored_bounds(scaling.bounds)
    return stored if bounds == dtypes.finite_range(result.dtype) else relay.clip(stored, *bounds)


def _with_scales(sums: Expr, input_scale: np.float32, weight_scales: dtypes.Array) -> Expr:
    """Write the layer's true scales into its call. Only a backend reads them."""
    if calls(sums, "nn.bias_add"):
        arguments = [_with_scales(sums.args[0], input_scale, weight_scales), sums.args[1]]
    else:
        factors = [constant_expr(each, "float32") for each in (input_scale, weight_scales)]
        arguments = [*sums.args[:-2], *factors]
    return relay.Call(sums.op, arguments, sums.attrs)


@functools.cache
def _register_hook() -> None:
    tvm.ir.register_op_attr("qnn.requantize", "FTVMQnnLegalize", _lowered, _HOOK_LEVEL)


def _lowered(attributes: Any, inputs: Sequence[Expr], types: Sequence[Any]) -> Expr | None:
    """Do both of LiteRT's roundings in one sum of int64, whose constant depends on the sign."""
    if not attributes.rounding.startswith(_MARK):
        return None
    multipliers, shifts, is_rectified = json.loads(attributes.rounding.removeprefix(_MARK))
    trailing_axes = len(types[0].shape) - 1 - int(attributes.axis)

    def by_channel(values: dtypes.Array, dtype: str = "int64") -> Expr:
        distinct = np.unique(values)
        if len(distinct) == 1:
            return constant_expr(distinct[0], dtype)
        return constant_expr(np.reshape(values, (-1,) + (1,) * trailing_axes), dtype)

    sums, *_, zero = inputs
    shifts = np.array(shifts, np.int64)
    left, right = np.maximum(shifts, 0), np.maximum(-shifts, 0)
    if left.any():
        sums = relay.left_shift(sums, by_channel(left, "int32"))
    upward = (1 << 30) + ((1 << right) // 2 << 31)
    half = by_channel(upward)
    if not is_rectified:
        downward = np.where(right > 0, upward - (1 << 31), upward)
        half = relay.where(sums < constant_expr(0, "int32"), by_channel(downward), half)
    products = relay.cast(sums, "int64") * by_channel(multipliers) + half
    steps = relay.cast(relay.right_shift(products, by_channel(31 + right)), "int32")

    dtype, zero_point = str(attributes.out_dtype), int(zero.data.numpy())
    lowest, highest = dtypes.finite_range(dtype)
    inside = relay.clip(steps, lowest - zero_point, highest - zero_point)
    return relay.annotation.stop_fusion(relay.cast(inside + zero, dtype))
