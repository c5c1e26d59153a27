"""RANGE."""

import math

import numpy as np

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, highest
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import Node, constant, require, require_same_type
from tvm_tflite_ext.convert.ops.idioms import count_up, retyped
from tvm_tflite_ext.convert.ops.reductions.reduction import running_sums
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import count_steps
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, size_in
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.model.check import check_shape

_NEVER_ARRIVES = "its start never reaches its limit by its step"


@builtin("RANGE", inputs=3, types=("float32", *dtypes.INDICES))
def range_(builder: Builder, node: Node) -> Value:
    require_same_type(*node.inputs)
    start, limit, delta = scalars = [builder.reshape(value, ()) for value in node.inputs]
    if all(value.data is not None for value in scalars):
        return _constant_range(builder, *map(constant, scalars))
    count = _count(builder, start, limit, delta)
    if start.dtype == "float32" and not _adds_exactly(start, delta, count):
        steps = builder.map(_first_or_step, count_up(builder, count), start, delta)
        return running_sums(builder, steps, 0)
    positions = retyped(builder, count_up(builder, count), start.dtype)
    return builder.map(lambda i, first, step: first + i * step, positions, start, delta)


def _constant_range(builder: Builder, start: Array, limit: Array, delta: Array) -> Value:
    arrives = delta != 0 and (limit == start or (limit > start) == (delta > 0))
    require(arrives, f"{start} never reaches {limit} by {delta}")
    if start.dtype.kind == "f":
        length = abs((limit - start) / delta)
        require(np.isfinite(length), f"{start} never reaches {limit} by {delta}")
        count = math.ceil(length)
    else:
        count = ceil_div(abs(int(limit) - int(start)), abs(int(delta)))
    check_shape([count])
    steps = np.full(count, delta, start.dtype)
    steps[:1] = start
    # LiteRT adds step by step, rounding each time.
    return builder.constant(np.cumsum(steps, dtype=start.dtype))


def _first_or_step(position: Element, start: Element, delta: Element) -> Element:
    return where(position.equals(0), start, delta)


def _adds_exactly(start: Value, delta: Value, count: Size) -> bool:
    if start.data is None or delta.data is None:
        return False
    first, step = start.data.item(), delta.data.item()
    are_whole = first.is_integer() and step.is_integer()
    return are_whole and abs(first) + abs(step) * highest(count) <= dtypes.EXACT_FLOAT


def _count(builder: Builder, start: Value, limit: Value, delta: Value) -> Size:
    if start.dtype == "float32":
        return size_in(builder, builder.map(_float_count, start, limit, delta), _NEVER_ARRIVES)
    (first,), (last,), (step,) = map(known_sizes, (start, limit, delta))
    if first is None or last is None or not isinstance(step, int):
        wide = [retyped(builder, value, "int64") for value in (start, limit, delta)]
        return size_in(builder, builder.map(_integer_count, *wide), _NEVER_ARRIVES)
    require(step, _NEVER_ARRIVES)
    expect_at_most(builder, 0, (last - first) * (1 if step > 0 else -1), _NEVER_ARRIVES)
    return count_steps(last - first, step)


def _arrives(start: Element, limit: Element, delta: Element) -> Element:
    return (start >= limit) & (delta < 0) | (start <= limit) & (delta > 0)


def _integer_count(start: Element, limit: Element, delta: Element) -> Element:
    """Count the elements of a range. One that never arrives gives -1, as in `_float_count`."""
    step = maximum(abs(delta), 1)
    return where(_arrives(start, limit, delta), (abs(limit - start) + step - 1) / step, -1)


def _float_count(start: Element, limit: Element, delta: Element) -> Element:
    count = ((limit - start) / delta).call("ceil")
    is_valid = _arrives(start, limit, delta) & (count <= float(limits.TENSOR_ELEMENTS))
    return where(is_valid, count, -1).astype("int32")
