"""Entries for TVM's Relax table where a result's shape depends on data, and TVM's own entry is wrong or fails."""

import math
from collections.abc import Callable
from typing import Any

from tvm import relax, tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.node import checked_axis, require
from tvm_tflite_ext.convert.value import Value

_FAR = (1 << 31) - 1


def with_named_sizes(blocks: Any, tensor: Any, name: str = "") -> Any:
    """Relax can only compute on a tensor whose sizes are at least symbols."""
    if (
        not isinstance(tensor.ty, relax.TensorType)
        or tensor.ty.shape is not None
        or tensor.ty.ndim < 0
    ):
        return tensor
    return blocks.match_cast(
        tensor, relax.TensorType(_symbols(tensor.ty.ndim), tensor.ty.dtype), name
    )


def _symbols(count: int) -> list[Any]:
    return [tirx.Var("size", "int64") for _ in range(count)]


def where(host: Any, op: Any) -> Any:
    positions = host.bb.emit(relax.op.nonzero(host.get_expr(op.Inputs(0))))
    return relax.op.permute_dims(with_named_sizes(host.bb, positions))


def unique(host: Any, op: Any) -> Any:
    x = host.get_expr(op.Inputs(0))
    found = host.bb.emit(relax.op.unique(x, sorted=False, return_inverse=True))
    positions = host.bb.match_cast(found[1], relax.TensorType(x.ty.shape, "int64"))
    return [
        found[0],
        relax.op.astype(positions, dtypes.type_name(host.subgraph.Tensors(op.Outputs(1)).Type())),
    ]


def reshape(host: Any, op: Any) -> Any:
    if op.InputsLength() < 2 or host.subgraph.Tensors(op.Inputs(1)).Buffer().DataLength():
        return host.convert_reshape(op)
    x, sizes = (
        host.get_expr(op.Inputs(0)),
        host.bb.emit(relax.op.astype(host.get_expr(op.Inputs(1)), "int64")),
    )
    one, is_open = relax.const(1, "int64"), relax.op.less(sizes, relax.const(0, "int64"))
    total = relax.op.prod(relax.op.shape_to_tensor(relax.op.shape_of(x))) if x.ty.ndim else one
    rest = relax.op.divide(total, relax.op.prod(relax.op.maximum(sizes, one)))
    symbols = _symbols(int(sizes.ty.shape.values[0]))
    host.bb.match_cast(
        relax.op.tensor_to_shape(host.bb.emit(relax.op.where(is_open, rest, sizes))),
        relax.ShapeType(symbols),
    )
    return relax.op.reshape(x, symbols)


def _options(host: Any, op: Any) -> Any:
    return op.operator.options


def _integers(host: Any, op: Any, position: int) -> list[int]:
    data = host.subgraph.Tensors(op.Inputs(position)).Buffer().data
    if data is None:
        raise UnsupportedModelError(
            f"operand {position} must be known at compile time; make it a constant"
        )
    return data.ravel().tolist()


def _as_tensor(sizes: list[Any]) -> Any:
    return relax.op.shape_to_tensor(relax.ShapeExpr(sizes))


def _check_indices(host: Any, indices: Any, extents: Any) -> None:
    outside = relax.op.logical_or(
        relax.op.less(indices, relax.const(0, "int64")), relax.op.greater_equal(indices, extents)
    )
    holds = host.bb.emit(
        relax.op.equal(relax.op.sum(relax.op.astype(outside, "int32")), relax.const(0, "int32"))
    )
    host.conversion.builder.check(Value((), "bool", expr=holds), "an index is out of range")


def _take(host: Any, x: Any, indices: Any, axis: int) -> Any:
    """The run goes on after a failed check, so even an empty tensor needs an entry to read."""
    sizes = list(x.ty.shape)
    if not getattr(sizes[axis], "value", 0):
        x = relax.op.concat(
            [x, relax.op.zeros([*sizes[:axis], 1, *sizes[axis + 1 :]], x.ty.dtype)], axis
        )
    return host.bb.emit(relax.op.take(x, indices, axis, mode="clip"))


def _checked_take(host: Any, x: Any, indices: Any, axis: int) -> Any:
    _check_indices(host, indices, _as_tensor([x.ty.shape[axis]]))
    return _take(host, x, indices, axis)


def gather(host: Any, op: Any) -> Any:
    x, options = host.get_expr(op.Inputs(0)), _options(host, op)
    if options.get("batch_dims"):
        raise UnsupportedModelError("batch_dims needs static shapes")
    indices = host.bb.emit(relax.op.astype(host.get_expr(op.Inputs(1)), "int64"))
    return _checked_take(host, x, indices, checked_axis(options.get("axis", 0), x.ty.ndim))


def gather_nd(host: Any, op: Any) -> Any:
    x, indices = (
        host.get_expr(op.Inputs(0)),
        host.bb.emit(relax.op.astype(host.get_expr(op.Inputs(1)), "int64")),
    )
    sizes, count = list(x.ty.shape), int(indices.ty.shape[-1])
    require(
        0 < count <= len(sizes),
        f"its indices have {count} coordinates, for a tensor of rank {len(sizes)}",
    )
    _check_indices(host, indices, _as_tensor(sizes[:count]))
    strides = _as_tensor([math.prod(sizes[axis + 1 : count]) for axis in range(count)])
    rows = host.bb.emit(relax.op.reshape(x, [math.prod(sizes[:count]), *sizes[count:]]))
    return _take(host, rows, relax.op.sum(relax.op.multiply(indices, strides), -1), 0)


def strided_slice(host: Any, op: Any) -> Any:
    x, options, axis = host.get_expr(op.Inputs(0)), _options(host, op), 0
    entries = list(zip(*(_integers(host, op, position) for position in (1, 2, 3)), strict=True))

    def flagged(mask: str, entry: int) -> bool:
        return bool(options.get(f"{mask}_mask", 0) >> entry & 1)

    for entry, (begin, end, step) in enumerate(entries):
        if flagged("ellipsis", entry):
            axis = x.ty.ndim - sum(
                not flagged("new_axis", later) for later in range(entry + 1, len(entries))
            )
        elif flagged("new_axis", entry):
            x, axis = host.bb.emit(relax.op.expand_dims(x, axis)), axis + 1
        elif flagged("shrink_axis", entry):
            index = relax.const(start := 0 if flagged("begin", entry) else begin, "int64")
            if start < 0:
                index = relax.op.add(index, relax.op.sum(_as_tensor([x.ty.shape[axis]])))
            x = _checked_take(host, x, index, axis)
        else:
            require(step, "a stride is zero")
            is_whole = step == 1 and flagged("begin", entry) and flagged("end", entry)
            far, end = _FAR if step > 0 else -_FAR, end + begin * bool(options.get("offset"))
            bounds = (
                [-far if flagged("begin", entry) else begin],
                [far if flagged("end", entry) else end],
            )
            x, axis = (
                x if is_whole else host.bb.emit(relax.op.strided_slice(x, [axis], *bounds, [step])),
                axis + 1,
            )
    return x


def expand_dims(host: Any, op: Any) -> Any:
    return relax.op.expand_dims(host.get_expr(op.Inputs(0)), _integers(host, op, 1))


def position_of(extreme: Any, host: Any, op: Any) -> Any:
    found = extreme(host.get_expr(op.Inputs(0)), *_integers(host, op, 1))
    return relax.op.astype(found, dtypes.type_name(host.subgraph.Tensors(op.Outputs(0)).Type()))


ENTRIES: dict[str, Callable[[Any, Any], Any]] = {
    "ARG_MAX": lambda host, op: position_of(relax.op.argmax, host, op),
    "ARG_MIN": lambda host, op: position_of(relax.op.argmin, host, op),
    "EXPAND_DIMS": expand_dims,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "RESHAPE": reshape,
    "STRIDED_SLICE": strided_slice,
    "UNIQUE": unique,
    "WHERE": where,
}
