"""Reductions, and the positions of extremes."""

import math
from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integer,
    integers,
    require,
    require_same_type,
)
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import reductions
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import rescale
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.ir.primitives import TopK

_TYPES = ("float32", *dtypes.INDICES, *dtypes.QUANTIZED)


def _axes(node: Node) -> list[int]:
    rank = node.input(0).rank
    return sorted({checked_axis(axis, rank) for axis in integers(node.input(1))}) if rank else []


def _reduce(builder: Builder, node: Node, kind: str, x: Value) -> Value:
    return builder.reduce(kind, x, _axes(node), bool(node.option("keep_dims")))


def _count(node: Node) -> int:
    return math.prod(node.input(0).shape[axis] for axis in _axes(node))


@builtin("MEAN", "SUM", inputs=2, types=_TYPES)
def mean_or_sum(builder: Builder, node: Node) -> Value:
    x, count, is_mean = node.input(0), _count(node), node.name == "MEAN"
    require_same_type(x, node.output)
    if x.dtype in dtypes.QUANTIZED:
        source, result = scales.affine(x), scales.affine(node.output)
        multiplier, shift = scales.multiplier(float(source.scale) / float(result.scale))
        if is_mean and count:
            spare = min(count.bit_length() - 1, 32, 31 + shift)
            multiplier, shift = (multiplier << spare) // count, shift - spare
        total = _reduce(builder, node, "sum", builder.map(lambda e: e.astype("int32"), x))
        return builder.map(
            lambda s: (
                result.store(rescale(s - source.zero * count, multiplier, shift))
                if count
                else s.astype(x.dtype)
            ),
            total,
        )
    if not is_mean:
        return _reduce(builder, node, "sum", x)
    if x.dtype == "float32":
        keeps_axes = bool(node.option("keep_dims"))
        return reductions.mean(builder, x, axis=tuple(_axes(node)), keepdims=keeps_axes)
    total = _reduce(builder, node, "sum", builder.map(lambda e: e.astype("int64"), x))
    return builder.map(lambda s: (s / max(count, 1)).astype(x.dtype), total)


@builtin("REDUCE_MAX", "REDUCE_MIN", inputs=2, types=_TYPES)
def extreme(builder: Builder, node: Node) -> Value:
    return _reduce(builder, node, "max" if node.name == "REDUCE_MAX" else "min", node.input(0))


@builtin("REDUCE_ANY", "REDUCE_ALL", inputs=2, types=("bool",))
def any_or_all(builder: Builder, node: Node) -> Value:
    flags = builder.map(lambda e: e.astype("uint8"), node.input(0))
    return builder.map(
        lambda e: e > 0,
        _reduce(builder, node, "max" if node.name == "REDUCE_ANY" else "min", flags),
    )


@builtin("REDUCE_PROD", inputs=2, types=("float32", *dtypes.INDICES, "int8", "int16"))
def product(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    if not scales.is_quantized(x):
        return _reduce(builder, node, "prod", x)
    source, result, axes, count = (
        scales.affine(x),
        scales.affine(node.output),
        _axes(node),
        _count(node),
    )
    require(count, "it cannot multiply an empty quantized tensor")
    value, shift = scales.multiplier(float(source.scale) / float(result.scale) ** (1 / count))

    def shrink(e: Element) -> Element:
        return scales.rescale_wide(
            e.astype("int64"), e.astype("int32").like(value), e.astype("int32").like(shift)
        )

    def step(values: Sequence[Value]) -> list[Value]:
        running = builder.map(
            lambda e, p: shrink(p.astype("int64") * source.center(e).astype("int64")), *values
        )
        return [running, running]

    kept = [axis for axis in range(x.rank) if axis not in axes]
    rows = builder.reshape(builder.transpose(x, axes + kept), (count, -1))
    first, rest = builder.split(rows, 0, (1, count - 1))
    total = builder.map(source.center, builder.reshape(first, (-1,)))
    total = builder.scan(step, rest, [total])[1] if count > 1 else total
    shape = [
        1 if axis in axes else n
        for axis, n in enumerate(x.shape)
        if node.option("keep_dims") or axis in kept
    ]
    return builder.reshape(builder.map(lambda p: result.store(shrink(p)), total), shape)


@builtin("ARG_MAX", "ARG_MIN", inputs=2, types=(*_TYPES, "bool"))
def arg_extreme(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = checked_axis(integer(node.input(1)), x.rank)
    dtype = dtypes.type_name(node.option("output_type")) if node.options else node.output.type
    require(dtype in dtypes.INDICES, f"it gives int32 or int64 only, but is asked for {dtype}")
    extent, kind = x.shape[axis], "max" if node.name == "ARG_MAX" else "min"
    require(extent, f"axis {axis} of {x.name!r} is empty")
    index = builder.constant(positions(extent).reshape(-1, *[1] * (x.rank - 1 - axis)))
    bits = (extent - 1).bit_length()
    if x.dtype != "float32" and 8 * dtypes.item_size(x.dtype) + bits < 32:
        # One pass over keys that hold the value above the position.
        sign = -1 if kind == "max" else 1
        keys = builder.map(lambda e, i: e.astype("int32") * (sign << bits) + i, x, index)
        best = builder.reduce("min", keys, [axis], keep_dims=False)
        return builder.map(lambda key: (key & ((1 << bits) - 1)).astype(dtype), best)
    # Nothing beats a NaN in first place, and nothing equals the extreme of a row of infinities.
    marks = builder.map(
        lambda e, best, i: where(e.equals(best) | (i.equals(0) & ~e.equals(e)), i, extent),
        x,
        builder.reduce(kind, x, [axis]),
        index,
    )
    first = builder.reduce("min", marks, [axis], keep_dims=False)
    return builder.map(lambda i: where(i < extent, i, 0).astype(dtype), first)


def top_k(builder: Builder, x: Value, count: int) -> tuple[Value, Value]:
    """The largest values along the last axis, and their int32 positions."""
    rows, extent = math.prod(x.shape[:-1]), x.shape[-1]
    indices = builder.emit(TopK(rows, extent, count), [x], (*x.shape[:-1], count), "int32")
    starts = builder.constant(np.arange(rows).reshape(*x.shape[:-1], 1) * extent, "int32")
    return builder.gather(
        builder.reshape(x, (-1,)), builder.map(lambda i, start: i + start, indices, starts)
    ), indices


@builtin("TOPK_V2", inputs=2, outputs=2, types=_TYPES)
def topk(builder: Builder, node: Node) -> list[Value]:
    x, count = node.input(0), integer(node.input(1))
    require(
        x.rank and 0 <= count <= x.shape[-1],
        f"k is {count}, but {x.name!r} has shape {list(x.shape)}",
    )
    values, indices = top_k(builder, x, count)
    return [
        values,
        builder.map(
            lambda i: i.astype("int16" if node.outputs[1].type == "int16" else "int32"), indices
        ),
    ]


@builtin("CUMSUM", inputs=2, types=("float32", *dtypes.INDICES))
def cumsum(builder: Builder, node: Node) -> Value:
    axis = checked_axis(integer(node.input(1)), node.input(0).rank)
    return running_sums(
        builder, node.input(0), axis, node.option("exclusive"), node.option("reverse")
    )


def running_sums(
    builder: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    if not x.size:
        return x
    order = [axis, *(other for other in range(x.rank) if other != axis)]
    direction = slice(None, None, -1 if reverse else 1)

    def step(values: Sequence[Value]) -> list[Value]:
        total = builder.map(lambda e, before: before + e, *values)
        return [values[1] if exclusive else total, total]

    sequence = builder.slice(builder.transpose(x, order), direction)
    sums = builder.scan(
        step, sequence, [builder.broadcast_to(builder.constant(0, x.dtype), sequence.shape[1:])]
    )[0]
    return builder.transpose(builder.slice(sums, direction), np.argsort(order).tolist())
