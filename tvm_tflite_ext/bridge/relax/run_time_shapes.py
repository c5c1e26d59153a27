"""Entries for TVM's Relax table where a shape depends on data, and TVM's own is wrong or fails."""

import functools
import math
from collections.abc import Callable

from tvm import relax, tirx

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.tvm_types import Blocks, Expr, Host
from tvm_tflite_ext.bridge.views import OperatorView
from tvm_tflite_ext.convert.node import checked_axis, require
from tvm_tflite_ext.convert.value import Value

# A bound of a slice that lies past the end of any axis.
_FAR = (1 << 31) - 1


def with_named_sizes(blocks: Blocks, tensor: Expr, name: str = "") -> Expr:
    """Relax can only compute on a tensor whose sizes are at least symbols."""
    found = tensor.ty
    has_only_rank = isinstance(found, relax.TensorType) and found.shape is None and found.ndim >= 0
    if not has_only_rank:
        return tensor
    return blocks.match_cast(tensor, relax.TensorType(_symbols(found.ndim), found.dtype), name)


def _symbols(count: int) -> list[Expr]:
    return [tirx.Var("size", "int64") for _ in range(count)]


def _as_tensor(sizes: list[Expr]) -> Expr:
    return relax.op.shape_to_tensor(relax.ShapeExpr(sizes))


# Operands


def _input(host: Host, op: OperatorView, position: int) -> Expr:
    return host.get_expr(op.Inputs(position))


def _int64_input(host: Host, op: OperatorView, position: int) -> Expr:
    return host.bb.emit(relax.op.astype(_input(host, op, position), "int64"))


def _integers(host: Host, op: OperatorView, position: int) -> list[int]:
    data = host.subgraph.Tensors(op.Inputs(position)).Buffer().data
    if data is None:
        message = f"operand {position} must be known at compile time; make it a constant"
        raise UnsupportedModelError(message)
    return data.ravel().tolist()


def _output_type(host: Host, op: OperatorView, position: int) -> str:
    return host.subgraph.graph.tensors[op.Outputs(position)].type


# Operators whose result has a run-time shape


def where(host: Host, op: OperatorView) -> Expr:
    by_axis = host.bb.emit(relax.op.nonzero(_input(host, op, 0)))
    return relax.op.permute_dims(with_named_sizes(host.bb, by_axis))


def unique(host: Host, op: OperatorView) -> Expr:
    x = _input(host, op, 0)
    found = host.bb.emit(relax.op.unique(x, sorted=False, return_inverse=True))
    positions = host.bb.match_cast(found[1], relax.TensorType(x.ty.shape, "int64"))
    return [found[0], relax.op.astype(positions, _output_type(host, op, 1))]


def reshape(host: Host, op: OperatorView) -> Expr:
    if op.InputsLength() < 2 or host.subgraph.Tensors(op.Inputs(1)).Buffer().DataLength():
        return host.convert_reshape(op)
    x, sizes = _input(host, op, 0), _int64_input(host, op, 1)
    zero, one = relax.const(0, "int64"), relax.const(1, "int64")
    elements = relax.op.prod(relax.op.shape_to_tensor(relax.op.shape_of(x))) if x.ty.ndim else one
    open_size = relax.op.divide(elements, relax.op.prod(relax.op.maximum(sizes, one)))
    resolved = host.bb.emit(relax.op.where(relax.op.less(sizes, zero), open_size, sizes))
    symbols = _symbols(int(sizes.ty.shape.values[0]))
    host.bb.match_cast(relax.op.tensor_to_shape(resolved), relax.ShapeType(symbols))
    return relax.op.reshape(x, symbols)


# Operators that read such a tensor


def _check_indices(host: Host, indices: Expr, extents: Expr) -> None:
    is_negative = relax.op.less(indices, relax.const(0, "int64"))
    is_outside = relax.op.logical_or(is_negative, relax.op.greater_equal(indices, extents))
    strays = relax.op.sum(relax.op.astype(is_outside, "int32"))
    holds = host.bb.emit(relax.op.equal(strays, relax.const(0, "int32")))
    host.conversion.builder.check(Value((), "bool", expr=holds), "an index is out of range")


def _take(host: Host, x: Expr, indices: Expr, axis: int) -> Expr:
    """The run goes on after a failed check, so even an empty tensor needs an entry to read."""
    sizes = list(x.ty.shape)
    may_be_empty = not getattr(sizes[axis], "value", 0)
    if may_be_empty:
        spare = relax.op.zeros([*sizes[:axis], 1, *sizes[axis + 1 :]], x.ty.dtype)
        x = relax.op.concat([x, spare], axis)
    return host.bb.emit(relax.op.take(x, indices, axis, mode="clip"))


def _checked_take(host: Host, x: Expr, indices: Expr, axis: int) -> Expr:
    _check_indices(host, indices, _as_tensor([x.ty.shape[axis]]))
    return _take(host, x, indices, axis)


def gather(host: Host, op: OperatorView) -> Expr:
    x, options = _input(host, op, 0), op.operator.options
    if options.get("batch_dims"):
        raise UnsupportedModelError("batch_dims needs static shapes")
    axis = checked_axis(options.get("axis", 0), x.ty.ndim)
    return _checked_take(host, x, _int64_input(host, op, 1), axis)


def gather_nd(host: Host, op: OperatorView) -> Expr:
    x, indices = _input(host, op, 0), _int64_input(host, op, 1)
    sizes, count = list(x.ty.shape), int(indices.ty.shape[-1])
    message = f"its indices have {count} coordinates, for a tensor of rank {len(sizes)}"
    require(0 < count <= len(sizes), message)
    indexed, inner = sizes[:count], sizes[count:]
    _check_indices(host, indices, _as_tensor(indexed))
    strides = _as_tensor([math.prod(indexed[axis + 1 :]) for axis in range(count)])
    rows = host.bb.emit(relax.op.reshape(x, [math.prod(indexed), *inner]))
    return _take(host, rows, relax.op.sum(relax.op.multiply(indices, strides), -1), 0)


def strided_slice(host: Host, op: OperatorView) -> Expr:
    x, options = _input(host, op, 0), op.operator.options
    begins, ends, steps = (_integers(host, op, position) for position in (1, 2, 3))

    def flagged(mask: str, entry: int) -> bool:
        return bool(options.get(f"{mask}_mask", 0) >> entry & 1)

    axis = 0
    for entry, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if flagged("ellipsis", entry):
            later_entries = range(entry + 1, len(begins))
            axis = x.ty.ndim - sum(not flagged("new_axis", later) for later in later_entries)
        elif flagged("new_axis", entry):
            x = host.bb.emit(relax.op.expand_dims(x, axis))
            axis += 1
        elif flagged("shrink_axis", entry):
            x = _pick(host, x, axis, 0 if flagged("begin", entry) else begin)
        else:
            start = None if flagged("begin", entry) else begin
            stop = None if flagged("end", entry) else end
            if options.get("offset") and stop is not None:
                stop = _stop_after(start, stop, step)
            x = _slice(host, x, axis, slice(start, stop, step))
            axis += 1
    return x


def _pick(host: Host, x: Expr, axis: int, position: int) -> Expr:
    index = relax.const(position, "int64")
    if position < 0:
        index = relax.op.add(index, relax.op.sum(_as_tensor([x.ty.shape[axis]])))
    return _checked_take(host, x, index, axis)


def _stop_after(start: int | None, length: int, step: int) -> int:
    """With `offset`, a slice's end counts from where it really starts."""
    if step < 0 or length < 0 or (start or 0) < 0:
        raise UnsupportedModelError("an offset from the end needs static shapes")
    return (start or 0) + length


def _slice(host: Host, x: Expr, axis: int, kept: slice) -> Expr:
    require(kept.step, "a stride is zero")
    if kept == slice(None, None, 1):
        return x
    far = _FAR if kept.step > 0 else -_FAR
    start = -far if kept.start is None else kept.start
    stop = far if kept.stop is None else kept.stop
    return host.bb.emit(relax.op.strided_slice(x, [axis], [start], [stop], [kept.step]))


def expand_dims(host: Host, op: OperatorView) -> Expr:
    return relax.op.expand_dims(_input(host, op, 0), _integers(host, op, 1))


def position_of(extreme: Callable[..., Expr], host: Host, op: OperatorView) -> Expr:
    found = extreme(_input(host, op, 0), *_integers(host, op, 1))
    return relax.op.astype(found, _output_type(host, op, 0))


ENTRIES: dict[str, Callable[[Host, OperatorView], Expr]] = {
    "ARG_MAX": functools.partial(position_of, relax.op.argmax),
    "ARG_MIN": functools.partial(position_of, relax.op.argmin),
    "EXPAND_DIMS": expand_dims,
    "GATHER": gather,
    "GATHER_ND": gather_nd,
    "RESHAPE": reshape,
    "STRIDED_SLICE": strided_slice,
    "UNIQUE": unique,
    "WHERE": where,
}
