"""The values of a subgraph's tensors, kept in step with TVM's table of expressions."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.tvm_types import Expr, ExprTable
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.model.variables import variable_tensor_key


class ReadsUnknown(BaseException):
    """An operator needs more of a failed operator's result than the file declares.

    That is no problem of its own, so it stays silent. No converter may catch this.
    """


class _Unknown(Value):
    """The result of an operator that failed. It has only its name, type and quantization."""

    def __getattribute__(self, name: str) -> object:
        if name in ("shape", "data", "expr"):
            raise ReadsUnknown
        return super().__getattribute__(name)


class Tensors:
    def __init__(self, view: GraphView, table: ExprTable, builder: Backend) -> None:
        self._view = view
        self._table = table
        self._builder = builder
        self._declared = view.graph.tensors
        self._unknown: set[int] = set()
        # What we last handed to TVM for a tensor.
        self._returned: dict[int, Expr] = {}

    def value(self, index: int) -> Value:
        tensor = self._declared[index]
        if index in self._unknown:
            held = dtypes.held_as(tensor.type)
            return _Unknown((), held, None, None, tensor.name, tensor.quantization, tensor.type)
        if index in self._view.values:
            return self._view.values[index]
        if tensor.type in dtypes.NON_NUMERIC:
            return Value(tensor.shape, tensor.type, tensor.data, name=tensor.name)
        data = _initial_data(tensor)
        if tensor.is_variable and data.size:
            return _described(self._builder.state(self._state_key(index), data), tensor)
        self.define(index, self._builder.constant(data))
        return self._view.values[index]

    def is_constant(self, index: int) -> bool:
        return self._view.values.get(index, self._declared[index]).data is not None

    def define(self, index: int, value: Value) -> None:
        self._view.values[index] = _described(value, self._declared[index])
        self._view.shapeless.discard(index)

    def update(self, index: int, value: Value) -> None:
        """Store a value for the next run, if the tensor is a variable."""
        if self._declared[index].is_variable:
            self._builder.set_state(self._state_key(index), value)

    def mark_unknown(self, indices: Sequence[int]) -> None:
        self._unknown.update(indices)
        for index in indices:
            self._view.values.pop(index, None)

    def are_known(self, indices: Sequence[int]) -> bool:
        return self._unknown.isdisjoint(indices)

    def _state_key(self, index: int) -> str:
        return variable_tensor_key(self._view.graph, index)

    # To and from TVM

    def as_result(self, indices: Sequence[int]) -> Expr:
        """What a handler returns for these tensors. None tells TVM's loop to store nothing."""
        values = [self._view.values.get(index) for index in indices]
        numeric = [value for value in values if value and value.dtype not in dtypes.NON_NUMERIC]
        if not indices or len(numeric) < len(indices):
            return None
        exprs = [self._builder.expr(value) for value in numeric]
        self._returned.update(zip(indices, exprs, strict=True))
        return exprs[0] if len(exprs) == 1 else self._builder.pack(exprs)

    def adopt(self, indices: Sequence[int], result: Expr) -> None:
        """Define tensors by what a handler returned."""
        parts = self._builder.adopt(result, len(indices))
        for index, (value, has_shape) in zip(indices, parts, strict=True):
            if _is_same(self._view.values.get(index), value):
                continue  # A handler has passed on our result, of which we know more than TVM.
            check_shape(value.shape)
            if not value.size:
                value = self._builder.empty(value.shape, value.dtype)
            self.define(index, value)
            if not has_shape:
                self._view.shapeless.add(index)

    def take_from_table(self, indices: Sequence[int]) -> None:
        """Catch up with what TVM has stored for these tensors, which need not be what we gave it.

        Constants leave the table, since TVM's converters take all that is in it to be computed.
        """
        for index in indices:
            name = self._view.names[index]
            stored, returned = self._table.exprs.get(name), self._returned.pop(index, None)
            if stored is None:
                continue
            if returned is None or not returned.same_as(stored):
                self.adopt([index], stored)
            if self.is_constant(index):
                del self._table.exprs[name]

    def put_in_table(self, indices: Sequence[int]) -> None:
        """Let TVM's converters find those of these tensors that are computed."""
        if self._unknown.intersection(indices):
            raise ReadsUnknown
        for index in indices:
            value = self._view.values.get(index)
            if value is not None and value.data is None:
                self._table.exprs[self._view.names[index]] = value.expr


def _is_same(ours: Value | None, adopted: Value) -> bool:
    if ours is None or ours.expr is None or adopted.expr is None:
        return False
    return bool(ours.expr.same_as(adopted.expr))


def _initial_data(tensor: Tensor) -> Array:
    """A constant's data, or what a variable or an empty tensor starts with."""
    if tensor.data is None and not tensor.is_variable and 0 not in tensor.shape:
        raise UnsupportedModelError(f"TVM's converter gave no value for {tensor.name!r}")
    check_shape(tensor.shape)
    data = tensor.data
    if data is None:
        zero = np.int64(0)
        if tensor.quantization and tensor.type == "int8":
            zero = np.int64(tensor.quantization.zero_points.flat[0])
        data = np.full(tensor.shape, zero.astype(dtypes.numpy_type(tensor.type)))
    if data.dtype.kind == "c":
        return np.stack([data.real, data.imag], -1)
    return data


def _described(value: Value, tensor: Tensor) -> Value:
    """Add the file's name and quantization. The computed type wins over the declared one."""
    is_held = tensor.type != value.dtype and dtypes.held_as(tensor.type) == value.dtype
    if tensor.type.startswith("complex"):
        is_held = is_held and value.shape[-1:] == (2,)
    is_list = tensor.type == "variant" and value.dtype not in dtypes.NON_NUMERIC
    file_type = tensor.type if is_held or is_list else None
    return dataclasses.replace(
        value,
        name=tensor.name,
        quantization=tensor.quantization,
        file_type=file_type,
        is_sparse=tensor.is_sparse,
    )
