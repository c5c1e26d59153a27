"""The builder for Relax. A primitive is a `call_tir` of its portable body, which carries it in an attribute."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax, tirx

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.bridge import fallback, run_time_shapes
from tvm_tflite_ext.bridge.backend import Backend, Retrace
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.builder import TensorSpec
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import serial
from tvm_tflite_ext.ir.formula import where
from tvm_tflite_ext.ir.primitives import STATUS, Primitive, ReadState, WriteState
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels import select
from tvm_tflite_ext.kernels.isa import SCALAR
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.model.graph import Operator


@dataclass
class Scope:
    """One Relax function being built, with the current values of the states that it holds."""

    blocks: Any
    states: dict[str, Value] = field(default_factory=dict)


def constant_expr(data: Array) -> Any:
    return relax.const(
        tvm.runtime.tensor(np.require(data, requirements=("C", "A"))), data.dtype.name
    )


def static_shape(tensor_type: Any) -> Shape | None:
    sizes = getattr(getattr(tensor_type, "shape", None), "values", None)
    return (
        tuple(map(int, sizes))
        if sizes is not None and all(isinstance(n, tirx.IntImm) for n in sizes)
        else None
    )


@functools.lru_cache(maxsize=512)
def _portable_body(text: str, specs: tuple[TensorSpec, ...]) -> tuple[Any, list[Array]]:
    """The function for a primitive on operands and a result, and the tables that it takes after the operands."""
    *operands, result = (Buffer(*spec) for spec in specs)
    kernel = select.build(Step(serial.loads(text), operands, [result]), SCALAR)
    tables = {buffer: buffer.data for buffer in kernel.arguments if buffer.data is not None}
    function = functions.for_relax(kernel, [*operands, *tables, result])
    return function.with_attr({serial.ATTRIBUTE: text, serial.OPERANDS: len(operands)}), list(
        tables.values()
    )


class RelaxBuilder(Backend):
    """Everything but control flow, which `relax_control` adds."""

    def __init__(self, blocks: Any) -> None:
        self.root = self.scope = Scope(blocks)
        self._initial: dict[str, Array] = {}
        self._messages: list[str] = []
        self._is_initializing = False

    def expr(self, value: Value) -> Any:
        return value.expr if value.data is None else constant_expr(value.data)

    def bind(self, expr: Any) -> Any:
        """The variable's name keeps the operator's tag. TVM appends a number to a name that it has seen."""
        return self.scope.blocks.emit(expr, f"{self.tag}#")

    def adopt(self, expr: Any, count: int) -> list[tuple[Shape | None, str, Any]]:
        expr = relax.Tuple(expr) if isinstance(expr, list | tuple) else expr
        whole = expr if isinstance(expr, relax.Var) else self.bind(expr)
        parts = (
            [self.bind(whole[i]) for i in range(count)]
            if isinstance(whole.ty, relax.TupleType)
            else [whole][:count]
        )
        parts = [
            run_time_shapes.with_named_sizes(self.scope.blocks, part, f"{self.tag}#")
            if part is not expr
            else part
            for part in parts
        ]
        return [
            (static_shape(part.ty), str(getattr(part.ty, "dtype", "variant")), part)
            for part in parts
        ]

    def mend_table(self, host: Any) -> None:
        host.convert_map.update(
            (name, functools.partial(entry, host))
            for name, entry in run_time_shapes.ENTRIES.items()
        )

    def stand_in_shape(self, expr: Any, declared: Shape) -> Shape:
        sizes = getattr(getattr(expr.ty, "shape", None), "values", None)
        return (
            declared
            if sizes is None
            else tuple(getattr(size, "value", fallback.UNKNOWN) for size in sizes)
        )

    def trusts_table(self, operator: Operator, graph: GraphView) -> bool:
        return fallback.is_right(operator, graph)

    def abandon(self) -> None:
        # Leaving the dataflow block would open another, and TVM logs a warning about any that stays open.
        self.scope.blocks._begin_binding_block = lambda: None

    def placeholder(self, shape: Shape, dtype: str) -> Value:
        return Value(shape, dtype, expr=relax.Var("value", relax.TensorType(shape, dtype)))

    def converter_arguments(self, parent: Any) -> tuple[Any, ...]:
        return self.scope.blocks, parent.conversion_state

    def finish(self, inputs: list[Any], outputs: list[Value]) -> list[Any]:
        for key, value in self.root.states.items():
            self._emit(
                WriteState(key, tuple(self._messages) if key == STATUS else ()),
                [value],
                value.shape,
                value.dtype,
            )
        return list(map(self.expr, outputs))

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        specs = (*((operand.shape, operand.dtype) for operand in operands), (shape, dtype))
        function, tables = _portable_body(serial.dumps(primitive), specs)
        callee = self.root.blocks.add_func(
            function,
            f"{type(primitive).__name__.lower()}_{tvm_ffi.structural_hash(function) % 16**8:08x}_",
        )
        arguments = [*map(self.expr, operands), *map(constant_expr, tables)]
        return Value(
            shape,
            dtype,
            expr=self.bind(relax.call_tir(callee, arguments, relax.TensorType(shape, dtype))),
        )

    def _reshape(self, value: Value, shape: Shape) -> Any:
        return self.bind(relax.op.reshape(value.expr, relax.ShapeExpr(shape)))

    def _check(self, holds: Value, message: str) -> None:
        status = self.state(STATUS, np.zeros((), np.int32))
        self._messages.append(f"{self.label}: {message}")
        number, flags = (
            len(self._messages),
            self.reshape(self.map(lambda e: e.astype("uint8"), holds), (-1,)),
        )
        passed = self.reduce("min", flags, [0], keep_dims=False)
        self.scope.states[STATUS] = self.map(
            lambda before, ok: where(before.equals(0) & ok.equals(0), number, before),
            status,
            passed,
        )

    def state(self, key: str, initial: Array | None = None) -> Value:
        if initial is not None:
            self._initial.setdefault(key, np.asarray(initial))
        if key not in self.scope.states:
            if key not in self._initial:
                raise InvalidModelError(f"{key} is read before anything assigns it")
            if self.scope is not self.root:
                raise Retrace(key)
            start = self.constant(self._initial[key])
            self.scope.states[key] = self._emit(ReadState(key), [start], start.shape, start.dtype)
        return self.scope.states[key]

    def set_state(self, key: str, value: Value) -> None:
        if not value.size or (self._is_initializing and value.data is None):
            raise UnsupportedModelError(f"{key} must start from a constant, and must not be empty")
        if self._is_initializing and value.data is not None:
            self._initial[key] = value.data
            return
        before = self.state(key, np.zeros(value.shape, value.dtype))
        if (before.shape, before.dtype) != (value.shape, value.dtype):
            raise UnsupportedModelError(
                f"{key} changes from {before.dtype} {list(before.shape)} to {value.dtype} {list(value.shape)}"
            )
        self.scope.states[key] = value

    @contextmanager
    def initializing(self) -> Iterator[None]:
        self._is_initializing = True
        try:
            yield
        finally:
            self._is_initializing = False

    def compute(self, function: Callable[..., Any], *values: Value) -> list[Value]:
        call = self.root.blocks.call_te(
            function, *map(self.expr, values), primfunc_name_hint="custom"
        )
        return self.results(call)

    def kernel(
        self, function: Any, values: Sequence[Value], outputs: Sequence[TensorSpec]
    ) -> list[Value]:
        callee = self.root.blocks.add_func(function.without_attr("global_symbol"), "custom")
        types = [relax.TensorType(shape, dtype) for shape, dtype in outputs]
        return self.results(relax.call_tir(callee, list(map(self.expr, values)), types))

    def results(self, call: Any) -> list[Value]:
        whole = self.bind(call)
        parts = self.adopt(
            whole, len(whole.ty.fields) if isinstance(whole.ty, relax.TupleType) else 1
        )
        require(
            all(shape is not None for shape, _, _ in parts),
            "a custom kernel must give static shapes",
        )
        return [Value(shape or (), dtype, expr=expr) for shape, dtype, expr in parts]
