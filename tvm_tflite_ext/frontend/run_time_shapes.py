"""Entries for TVM's Relax table where a result's shape depends on data, and TVM's own entry is wrong or fails."""

from typing import Any

from tvm import relax, tirx

from tvm_tflite_ext import dtypes


def with_named_sizes(blocks: Any, tensor: Any, name: str = "") -> Any:
    """Relax can only compute on a tensor whose sizes are at least symbols."""
    if not isinstance(tensor.ty, relax.TensorType) or tensor.ty.shape is not None or tensor.ty.ndim < 0:
        return tensor
    return blocks.match_cast(tensor, relax.TensorType(_symbols(tensor.ty.ndim), tensor.ty.dtype), name)


def _symbols(count: int) -> list[Any]:
    return [tirx.Var("size", "int64") for _ in range(count)]


def where(host: Any, op: Any) -> Any:
    positions = host.bb.emit(relax.op.nonzero(host.get_expr(op.Inputs(0))))
    return relax.op.permute_dims(with_named_sizes(host.bb, positions))


def unique(host: Any, op: Any) -> Any:
    x = host.get_expr(op.Inputs(0))
    found = host.bb.emit(relax.op.unique(x, sorted=False, return_inverse=True))
    positions = host.bb.match_cast(found[1], relax.TensorType(x.ty.shape, "int64"))
    return [found[0], relax.op.astype(positions, dtypes.type_name(host.subgraph.Tensors(op.Outputs(1)).Type()))]


def reshape(host: Any, op: Any) -> Any:
    if op.InputsLength() < 2 or host.subgraph.Tensors(op.Inputs(1)).Buffer().DataLength():
        return host.convert_reshape(op)
    x, sizes = host.get_expr(op.Inputs(0)), host.bb.emit(relax.op.astype(host.get_expr(op.Inputs(1)), "int64"))
    one, is_open = relax.const(1, "int64"), relax.op.less(sizes, relax.const(0, "int64"))
    total = relax.op.prod(relax.op.shape_to_tensor(relax.op.shape_of(x))) if x.ty.ndim else one
    rest = relax.op.divide(total, relax.op.prod(relax.op.maximum(sizes, one)))
    symbols = _symbols(int(sizes.ty.shape.values[0]))
    host.bb.match_cast(
        relax.op.tensor_to_shape(host.bb.emit(relax.op.where(is_open, rest, sizes))), relax.ShapeType(symbols)
    )
    return relax.op.reshape(x, symbols)


ENTRIES = {"WHERE": where, "UNIQUE": unique, "RESHAPE": reshape}
