"""Standard operators that combine the elements along some axes."""

import functools
import operator
from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.standard.table import FLOAT32, standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import broadcast_access, coalesce
from tvm_tflite_ext.ir.primitives import Reduce


def _reduced_axes(x: Value, axis: Sequence[int] | None) -> set[int]:
    return set(range(x.rank)) if axis is None else {each % x.rank for each in axis}


def _reduce(
    kind: str, builder: Builder, x: Value, *, axis: Sequence[int] | None, keepdims: bool
) -> Value:
    reduced = _reduced_axes(x, axis)
    with_ones = tuple(1 if each in reduced else size for each, size in enumerate(x.shape))
    without_ones = tuple(size for each, size in enumerate(x.shape) if each not in reduced)
    shape = with_ones if keepdims else without_ones
    if not product(shape):
        return builder.broadcast_to(builder.constant(0, x.dtype), shape)

    # Neighbouring axes that share a fate merge, which leaves runs that alternate.
    runs, (result_access,) = coalesce(x.shape, [broadcast_access(with_ones, x.shape)])
    reduced_runs = [run for run, stride in enumerate(result_access.strides) if stride == 0]
    in_order = kind in ("sum", "prod") and builder.keeps_order(x)
    if in_order and len(reduced_runs) > 1:
        # Totals of totals would round otherwise, so the reduced axes become neighbours.
        kept = [each for each in range(x.rank) if each not in reduced]
        moved = builder.transpose(x, [*sorted(reduced), *kept])
        total = _reduce(kind, builder, moved, axis=range(len(reduced)), keepdims=False)
        return builder.reshape(total, shape)
    sizes = list(runs)
    for run in reduced_runs:
        outer, inner = product(sizes[:run]), product(sizes[run + 1 :])
        primitive = Reduce(kind, outer, sizes[run], inner, in_order)
        sizes[run] = 1
        x = builder.emit(primitive, [x], tuple(sizes), x.dtype)
    return builder.reshape(x, shape)


_SUMMED_TYPES = (*FLOAT32, *dtypes.INDICES)
# LiteRT's max and min pass over a NaN, and TVM's do not.
_ORDERED_TYPES = (*dtypes.QUANTIZED, *dtypes.INDICES)
BY_KIND = {
    "sum": standard("sum", _SUMMED_TYPES)(functools.partial(_reduce, "sum")),
    "prod": standard("prod", _SUMMED_TYPES)(functools.partial(_reduce, "prod")),
    "max": standard("max", _ORDERED_TYPES, rounds=False)(functools.partial(_reduce, "max")),
    "min": standard("min", _ORDERED_TYPES, rounds=False)(functools.partial(_reduce, "min")),
}


@standard("mean")
def mean(builder: Builder, x: Value, *, axis: Sequence[int] | None, keepdims: bool) -> Value:
    count = product(x.shape[each] for each in _reduced_axes(x, axis))
    total = _reduce("sum", builder, x, axis=axis, keepdims=keepdims)
    return builder.map(operator.truediv, total, varying.from_size(builder, count, total.dtype))
