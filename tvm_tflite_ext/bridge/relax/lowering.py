"""Relax bindings as steps of a program: standard operators expand, and our own calls are read."""

from collections.abc import Callable
from typing import TypeAlias

import tvm_ffi
from tvm import ir, relax, tirx

from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.bridge.relax import exprs, symbols
from tvm_tflite_ext.bridge.tvm_types import Binding, Expr, Module, TensorType, Variable
from tvm_tflite_ext.convert import registry
from tvm_tflite_ext.convert.function_builder import FunctionBuilder
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import TABLE, Standard, tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Expect, Map, Primitive, Report, SetSize
from tvm_tflite_ext.ir.program import Buffer

Lowered: TypeAlias = "Value | tuple[Lowered, ...]"


class NotLoweredError(Exception):
    """No primitive says what this expression does."""


def standard_operators() -> dict[str, Standard]:
    registry.our_converters()  # Layers define theirs beside their converters.
    return TABLE


class Lowering:
    """Takes consecutive bindings. A tensor that they read but do not bind becomes an input."""

    def __init__(self, module: Module, symbol_of: Callable[[Variable], Symbol | None]) -> None:
        self.module = module
        self.symbol_of = symbol_of
        self.builder = FunctionBuilder()
        self.values: dict[Variable, Lowered] = {}
        self.inputs: dict[Variable, Buffer] = {}

    def new_value(self, tensor_type: TensorType) -> Value:
        """With a buffer of its own, even if it is empty."""
        shape = symbols.read_shape(tensor_type, self.symbol_of)
        if shape is None:
            raise NotLoweredError
        dtype = str(tensor_type.dtype)
        return Value(shape, dtype, expr=Buffer(shape, dtype))

    def add(self, binding: Binding, tag: str) -> None:
        """Raises NotLoweredError, which may leave steps that nothing reads."""
        if not isinstance(binding, relax.VarBinding):
            raise NotLoweredError
        self.builder.sources = (tag,)
        self.values[binding.var] = self.lower(binding.value)

    def lower(self, expr: Expr) -> Lowered:
        if isinstance(expr, ir.Call):
            return self.call(expr)
        if isinstance(expr, ir.Tuple):
            return tuple(map(self.lower, expr.fields))
        if isinstance(expr, ir.TupleGetItem):
            fields = self.lower(expr.tuple_value)
            assert isinstance(fields, tuple)
            return fields[expr.index]
        if isinstance(expr, ir.Var):
            if expr not in self.values:
                self.inputs[expr] = self.new_value(expr.ty).expr
                self.values[expr] = self.builder.value_of(self.inputs[expr])
            return self.values[expr]
        data = exprs.constant_data(expr)
        if data is None:
            raise NotLoweredError
        return self.builder.constant(data)

    def tensors(self, *parts: Expr) -> list[Value]:
        return list(tensors_in(tuple(map(self.lower, parts))))

    def call(self, call: Expr) -> Lowered:
        kernel = exprs.called_kernel(call, self.module)
        primitive = exprs.marked_primitive(kernel)
        if kernel is not None and primitive is not None:
            count = int(kernel.attrs[exprs.OPERANDS])
            operands = self.tensors(*list(call.args[1].fields)[:count])
            for argument in list(call.args[1].fields)[count:]:
                if isinstance(argument.ty, ir.PrimType):
                    self._size(argument)  # Its symbols must be known.
            return self.primitive(primitive, operands, self.new_value(call.ty))
        standard = standard_operators().get(exprs.operator_name(call) or "")
        if standard is None:
            raise NotLoweredError
        return self._expand(standard, call)

    def primitive(self, primitive: Primitive, operands: list[Value], like: Value) -> Lowered:
        if isinstance(primitive, Expect | SetSize | Report):
            raise NotLoweredError
        if isinstance(primitive, Map) and not operands:  # The import has chosen not to fold it.
            return self.builder.emit_unfolded(primitive, like.shape)
        return self.builder.emit(primitive, operands, like.shape, like.dtype)

    def _size(self, expr: Expr) -> Size:
        size = symbols.read_size(expr, self.symbol_of)
        if size is None:
            raise NotLoweredError
        return size

    def _expand(self, standard: Standard, call: Expr) -> Value:
        wanted = self.new_value(call.ty)
        arguments = [self._argument(standard, argument) for argument in call.args]
        try:
            result = standard.expand(self.builder, *arguments, **_attributes(call))
        except (Error, TypeError) as error:  # The latter for an attribute that it does not know.
            raise NotLoweredError from error
        if (result.dtype, wanted.dtype) == ("float32", "float16"):
            result = elementwise.astype(self.builder, result, dtype="float16")
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            raise NotLoweredError
        return result

    def _argument(self, standard: Standard, expr: Expr) -> object:
        if isinstance(expr, tirx.IntImm | tirx.FloatImm):
            return expr.value
        if isinstance(expr, relax.ShapeExpr):
            return tuple(map(self._size, expr.values))
        if isinstance(expr, ir.Tuple):
            return tuple(self._argument(standard, field) for field in expr.fields)
        value = self.lower(expr)
        if not isinstance(value, Value):
            raise NotLoweredError
        if value.dtype == "float16" and "float16" not in standard.types:
            value = elementwise.astype(self.builder, value, dtype="float32")
        if value.dtype not in standard.types and standard.name != "reshape":
            raise NotLoweredError
        return value


def _attributes(call: Expr) -> dict[str, object]:
    """All of them, as plain Python values."""
    if call.attrs is None:
        return {}
    found: dict[str, object] = {}
    for field in type(call.attrs).__tvm_ffi_type_info__.fields:
        value = getattr(call.attrs, field.name)
        if isinstance(value, tvm_ffi.Array):
            value = tuple(getattr(item, "value", item) for item in value)
        elif isinstance(value, tvm_ffi.dtype):
            value = str(value)
        found[field.name] = value
    return found
