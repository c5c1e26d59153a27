"""The builder for Relax.

A standard operator stays that operator. Any other primitive is a `call_tir` of a portable body,
which carries the primitive in an attribute.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import tvm_ffi
from tvm import relax

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.bridge.backend import Adopted, Backend
from tvm_tflite_ext.bridge.relax import exprs, fallback, run_time_shapes
from tvm_tflite_ext.bridge.tvm_types import Blocks, Expr, ExprTable, Function, Host
from tvm_tflite_ext.bridge.views import GraphView, SharedStates
from tvm_tflite_ext.convert.builder import TensorSpec
from tvm_tflite_ext.convert.function_builder import Rehearsal
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.standard.table import Standard, tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import serial
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.ir.primitives import STATUS, Primitive, ReadState, WriteState
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.model.graph import Operator

# Gives a PrimFunc for a primitive on operands and a result, and the tables that it also takes.
PortableBody: TypeAlias = Callable[
    [Primitive, Sequence[Buffer], Buffer], tuple[Function, list[Array]]
]


@dataclass
class Scope:
    """One Relax function being built."""

    blocks: Blocks
    # The current value of each state that it uses.
    states: dict[str, Value] = field(default_factory=dict)
    # For the body of a loop or branch: the parameter through which it is handed each of them.
    state_parameters: dict[str, Value] = field(default_factory=dict)


def parameter(shape: Shape, dtype: str) -> Value:
    return Value(shape, dtype, expr=relax.Var("value", relax.TensorType(shape, dtype)))


@functools.lru_cache(maxsize=512)
def _marked_body(
    make: PortableBody, text: str, specs: tuple[TensorSpec, ...]
) -> tuple[Function, list[Array]]:
    *operands, result = (Buffer(*spec) for spec in specs)
    function, tables, _ = make(serial.loads(text), operands, result)
    return function.with_attr({exprs.PRIMITIVE: text, exprs.OPERANDS: len(operands)}), tables


class RelaxBuilder(Backend):
    """Everything but control flow, which `ControlBuilder` adds."""

    def __init__(self, blocks: Blocks, portable_body: PortableBody, shared: SharedStates) -> None:
        self.root = Scope(blocks)
        self.scope = self.root
        self._portable_body = portable_body
        self._initial = shared.initial
        self._messages = shared.messages
        self._is_initializing = False

    def expr(self, value: Value) -> Expr:
        return value.expr if value.data is None else exprs.constant_expr(value.data)

    def bind(self, expr: Expr) -> Expr:
        return self.scope.blocks.emit(expr, exprs.name_for(self.tag))

    def results(self, call: Expr) -> list[Value]:
        """The tensors that a call gives, whose shapes must be static."""
        whole = self.bind(call)
        require(exprs.is_static(whole.ty), "a custom kernel must give static shapes")
        return [part.value for part in self.adopt(whole, len(exprs.tensor_types(whole.ty)))]

    # Operators

    def apply(
        self, standard: Standard, arguments: Sequence[object], attributes: Mapping[str, object]
    ) -> Value:
        operands = list(tensors_in(arguments))
        if not self._means_the_same(standard, operands):
            return super().apply(standard, arguments, attributes)
        result = standard.expand(Rehearsal(), *arguments, **attributes)
        if result.data is not None or result.expr is not None:
            return result  # It is a constant, or an operand as it is.
        relax_operator = operator.attrgetter(standard.name)(relax.op)
        call = relax_operator(*map(self._argument, arguments), **attributes)
        return Value(result.shape, result.dtype, expr=self.bind(call))

    def _means_the_same(self, standard: Standard, operands: Sequence[Value]) -> bool:
        """Whether Relax's operator gives LiteRT's result also when TVM builds it."""
        if not all(operand.size and operand.dtype in standard.types for operand in operands):
            return False
        if not standard.rounds:
            return True
        # TVM simplifies arithmetic with a zero as if there were no NaN and no infinity.
        has_zero = any(x.data is not None and not x.rank and x.data == 0 for x in operands)
        return not has_zero and not any(map(self.keeps_order, operands))

    def _argument(self, argument: object) -> object:
        if isinstance(argument, tuple):
            return tuple(map(self._argument, argument))
        return self.expr(argument) if isinstance(argument, Value) else argument

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        specs = (*((operand.shape, operand.dtype) for operand in operands), (shape, dtype))
        function, tables = _marked_body(self._portable_body, serial.dumps(primitive), specs)
        digest = tvm_ffi.structural_hash(function) % 16**8
        name = f"{type(primitive).__name__.lower()}_{digest:08x}_"
        callee = self.root.blocks.add_func(function, name)
        arguments = [*map(self.expr, operands), *map(exprs.constant_expr, tables)]
        call = relax.call_tir(callee, arguments, relax.TensorType(shape, dtype))
        return Value(shape, dtype, expr=self.bind(call))

    def _reshape(self, value: Value, shape: Shape) -> Expr:
        return self.bind(relax.op.reshape(value.expr, relax.ShapeExpr(shape)))

    def compute(self, function: Callable[..., object], *values: Value) -> list[Value]:
        arguments = map(self.expr, values)
        call = self.root.blocks.call_te(function, *arguments, primfunc_name_hint="custom")
        return self.results(call)

    def kernel(
        self, function: Function, values: Sequence[Value], outputs: Sequence[TensorSpec]
    ) -> list[Value]:
        callee = self.root.blocks.add_func(function.without_attr("global_symbol"), "custom")
        types = [relax.TensorType(shape, dtype) for shape, dtype in outputs]
        return self.results(relax.call_tir(callee, list(map(self.expr, values)), types))

    # Checks and state

    def _check(self, holds: Value, message: str) -> None:
        self._messages.append(f"{self.label}: {message}")
        number = len(self._messages)

        def first_failure(before: Element, passed: Element) -> Element:
            return where(before.equals(0) & passed.equals(0), number, before)

        status = self.state(STATUS, np.zeros((), np.int32))
        flags = self.reshape(self.map(lambda e: e.astype("uint8"), holds), (-1,))
        all_hold = self.reduce("min", flags, [0], keep_dims=False)
        self.scope.states[STATUS] = self.map(first_failure, status, all_hold)

    def state(self, key: str, initial: Array | None = None) -> Value:
        if initial is not None:
            self._initial.setdefault(key, np.asarray(initial))
        if key not in self._initial:
            raise InvalidModelError(f"{key} is read before anything assigns it")
        if key not in self.scope.states:
            start = self.constant(self._initial[key])
            if self.scope is self.root:
                value = self._emit(ReadState(key), [start], start.shape, start.dtype)
            else:
                value = self.scope.state_parameters[key] = parameter(start.shape, start.dtype)
            self.scope.states[key] = value
        return self.scope.states[key]

    def set_state(self, key: str, value: Value) -> None:
        if not value.size or (self._is_initializing and value.data is None):
            raise UnsupportedModelError(f"{key} must start from a constant, and must not be empty")
        if self._is_initializing and value.data is not None:
            self._initial[key] = value.data
            return
        before = self.state(key, np.zeros(value.shape, value.dtype))
        if (before.shape, before.dtype) != (value.shape, value.dtype):
            old, new = (f"{each.dtype} {list(each.shape)}" for each in (before, value))
            raise UnsupportedModelError(f"{key} changes from {old} to {new}")
        self.scope.states[key] = value

    @contextmanager
    def initializing(self) -> Iterator[None]:
        self._is_initializing = True
        try:
            yield
        finally:
            self._is_initializing = False

    # The import

    def pack(self, parts: Sequence[Expr]) -> Expr:
        return relax.Tuple(list(parts))

    def adopt(self, result: Expr, count: int) -> list[Adopted]:
        if isinstance(result, list | tuple):
            result = self.pack(result)
        if isinstance(result, relax.Tuple):
            return [self._adopted(part) for part in list(result.fields)[:count]]
        if isinstance(self.scope.blocks.normalize(result).ty, relax.TupleType):
            whole = result if isinstance(result, relax.Var) else self.bind(result)
            return [self._adopted(whole[position]) for position in range(count)]
        return [self._adopted(result)][:count]

    def _adopted(self, expr: Expr) -> Adopted:
        data = exprs.constant_data(expr)
        if data is not None:
            return Adopted(self.constant(data))
        if not isinstance(expr, relax.Var):
            name = exprs.name_for(self.tag)
            expr = run_time_shapes.with_named_sizes(self.scope.blocks, self.bind(expr), name)
        shape, dtype = exprs.static_shape(expr.ty), str(getattr(expr.ty, "dtype", "variant"))
        if shape is not None:
            return Adopted(Value(shape, dtype, expr=expr))
        sizes = exprs.sizes_of(expr.ty) or ()
        told = tuple(getattr(size, "value", fallback.UNKNOWN) for size in sizes)
        return Adopted(Value((), dtype, expr=expr), told)

    def finish(self, inputs: Sequence[Expr], outputs: Sequence[Value]) -> list[Expr]:
        for key, value in self.root.states.items():
            messages = tuple(self._messages) if key == STATUS else ()
            self._emit(WriteState(key, messages), [value], value.shape, value.dtype)
        return list(map(self.expr, outputs))

    def new_host(self, caller: Host, view: GraphView, table: ExprTable) -> Host:
        host_class: Callable[..., Host] = type(caller)
        return host_class(caller.model, view, table, self.scope.blocks, caller.conversion_state)

    def run_loop(self, host: Host) -> None:
        host.convert_op_to_relax()

    def mend_table(self, host: Host) -> None:
        for name, entry in run_time_shapes.ENTRIES.items():
            host.convert_map[name] = functools.partial(entry, host)

    def trusts_tvm(self, operator: Operator, view: GraphView) -> bool:
        return fallback.is_right(operator, view)

    def abandon(self) -> None:
        # Leaving the dataflow block would open another, and TVM warns of any that stays open.
        self.root.blocks._begin_binding_block = lambda: None
