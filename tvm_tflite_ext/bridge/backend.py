"""What an import needs from a builder, beyond what converters see."""

import dataclasses
import secrets
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.bridge.frontend_forms import has_frontends_form
from tvm_tflite_ext.bridge.tvm_types import Expr, ExprTable, Host, Module
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.folding import FoldingBuilder
from tvm_tflite_ext.convert.function_builder import Rehearsal
from tvm_tflite_ext.convert.registry import Converter
from tvm_tflite_ext.convert.standard.elementwise import astype
from tvm_tflite_ext.convert.standard.table import Standard, tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.ir.primitives import SEED, STATUS
from tvm_tflite_ext.model.entry import unique_names
from tvm_tflite_ext.model.graph import Operator
from tvm_tflite_ext.model.route import FRESH
from tvm_tflite_ext.model.variables import constant_variables

if TYPE_CHECKING:
    from tvm_tflite_ext.bridge.views import GraphView, ModelView


class Adopted(NamedTuple):
    """A tensor from one of TVM's converters. Its value's shape means nothing unless it has one."""

    value: Value
    has_shape: bool = True


class Backend(FoldingBuilder):
    """The builder for one generation of TVM. Without a host, it only answers questions."""

    # The operator being converted, as a short tag for profiles and as messages name it.
    tag = ""
    label = ""

    def __init__(self, host: Host | None) -> None:
        self.model: ModelView | None = host.model if host else None
        self.route = self.model.route if self.model else None
        self._initial = self.model.shared.initial if self.model else {}
        self._messages = self.model.shared.messages if self.model else []
        self._is_initializing = False
        self._constant_keys: set[str] = set()
        if self.model and self.route:
            self._constant_keys = constant_variables(self.model.entry.model)

    # Standard operators

    def apply(
        self, standard: Standard, arguments: Sequence[object], attributes: Mapping[str, object]
    ) -> Value:
        """Emit TVM's own operator wherever it says the same, and otherwise our primitives."""
        if self._means_the_same(standard, list(tensors_in(arguments))):
            rehearsal = Rehearsal()
            result = standard.expand(rehearsal, *arguments, **attributes)
            if not rehearsal.has_expectations:
                if result.data is not None or result.expr is not None:
                    return result  # It is a constant, or an operand as it is.
                call = self._standard_call(standard, arguments, attributes, result)
                if call is not None:
                    return dataclasses.replace(result, expr=call)
        return super().apply(standard, arguments, attributes)

    def _means_the_same(self, standard: Standard, operands: Sequence[Value]) -> bool:
        """Whether the operator gives LiteRT's result also when TVM builds it."""
        if not all(operand.size and operand.dtype in standard.types for operand in operands):
            return False
        if not standard.rounds:
            return True
        # TVM simplifies arithmetic with a zero as if there were no NaN and no infinity.
        has_zero = any(x.data is not None and not x.rank and x.data == 0 for x in operands)
        return not has_zero and not any(map(self.keeps_order, operands))

    @abstractmethod
    def _standard_call(
        self,
        standard: Standard,
        arguments: Sequence[object],
        attributes: Mapping[str, object],
        result: Value,
    ) -> Expr | None:
        """Call TVM's own operator, or return None if this generation of TVM lacks the form."""

    # Checks and state

    @property
    @abstractmethod
    def states(self) -> dict[str, Value]:
        """The current value of each state that the function being built has used."""

    @abstractmethod
    def _first_value(self, key: str, initial: Value) -> Value:
        """Give the value that a state has when the function being built starts."""

    def is_carried(self, key: str) -> bool:
        """Whether a state's value comes from the call before. Otherwise it is a constant."""
        return self.route is None or (self.route.state != FRESH and key != STATUS)

    def _check(self, holds: Value, message: str) -> None:
        self._messages.append(f"{self.label}: {message}")
        number = len(self._messages)

        def first_failure(before: Element, passed: Element) -> Element:
            return where((before == 0) & (passed == 0), number, before)

        status = self.state(STATUS, np.zeros((), np.int32))
        flags = self.reshape(self.map(lambda e: e.astype("uint8"), holds), (-1,))
        all_hold = self.reduce("min", flags, [0], keep_dims=False)
        self.states[STATUS] = self.map(first_failure, status, all_hold)

    def state(self, key: str, initial: Array | None = None) -> Value:
        if key == SEED and self.route and key not in self._initial:
            initial = np.array(secrets.randbits(63), np.int64)
        if initial is not None:
            self._initial.setdefault(key, np.asarray(initial))
        if key not in self._initial:
            raise InvalidModelError(f"{key} is read before anything assigns it")
        if key in self._constant_keys:
            return self.constant(self._initial[key])
        if key not in self.states:
            self.states[key] = self._first_value(key, self.constant(self._initial[key]))
        return self.states[key]

    def set_state(self, key: str, value: Value) -> None:
        if not value.size or (self._is_initializing and value.data is None):
            raise UnsupportedModelError(f"{key} must start from a constant, and must not be empty")
        if self._is_initializing and value.data is not None:
            self._initial[key] = value.data
            return
        if key not in self._initial:
            self._initial[key] = np.zeros(value.fixed_shape, value.dtype)
        before = self.state(key)
        old, new = (f"{each.dtype} {list(each.shape)}" for each in (before, value))
        changes = f"{key} changes from {old} to {new}"
        if before.dtype != value.dtype or (value.is_fixed and before.shape != value.shape):
            raise UnsupportedModelError(changes)
        varying.same_shape(self, before.shape, value.shape, changes)
        self.states[key] = self.reshape(value, before.shape)

    @contextmanager
    def initializing(self) -> Iterator[None]:
        self._is_initializing = True
        try:
            yield
        finally:
            self._is_initializing = False

    def state_names(self, count: int) -> list[str]:
        """Name the inputs that carry states, so that none has the name of a model's input."""
        assert self.model is not None
        taken = [self.model.main.names[index] for index in self.model.entry.graph.inputs]
        wanted = [f"state_{number}" for number in range(count)]
        return unique_names([*taken, *wanted], first=range(len(taken)))[len(taken) :]

    # The import

    @abstractmethod
    def expr(self, value: Value) -> Expr:
        """The expression of a value, constant or not."""

    @abstractmethod
    def pack(self, exprs: Sequence[Expr]) -> Expr:
        """Bundle several results, as a handler in TVM's table returns them."""

    @abstractmethod
    def adopt(self, result: Expr, count: int) -> list[Adopted]:
        """The `count` tensors in what a handler in TVM's table returned."""

    @abstractmethod
    def finish(self, inputs: Sequence[Expr], outputs: Sequence[Value]) -> list[Expr]:
        """The expressions that the main function returns."""

    @abstractmethod
    def new_host(self, caller: Host, view: "GraphView", table: ExprTable) -> Host:
        """A converter of the caller's class, for a subgraph that it calls."""

    @abstractmethod
    def run_loop(self, host: Host) -> None:
        """Have TVM call the host's handler for each operator."""

    @abstractmethod
    def written_shapes(self, shapes: Sequence[Shape]) -> list[Sequence[object]]:
        """The shapes of the inputs, as TVM's `shape_dict` holds them."""

    @abstractmethod
    def complete(self, imported: Module) -> Module:
        """What `from_tflite` returns, given what TVM's own code has made."""

    @abstractmethod
    def trusts_tvm(self, operator: Operator, view: "GraphView") -> bool:
        """Whether TVM's handler may convert an operator that ours declined."""

    def with_type(self, result: Expr, dtype: str) -> Expr:
        """The one tensor that a handler in TVM's table returned, cast if need be."""
        ((value, _),) = self.adopt(result, 1)
        return result if value.dtype == dtype else self.expr(astype(self, value, dtype=dtype))

    def prefers_tvm(self, converter: Converter, operator: Operator, view: "GraphView") -> bool:
        """Whether TVM's handler goes before ours."""
        is_asked_for = bool(self.route and self.route.keeps_frontends_forms)
        return is_asked_for and converter.is_ours and has_frontends_form(operator, view.graph)

    def check_type(self, name: str, dtype: str) -> None:
        """Refuse a type that the IR cannot hold."""

    def abandon(self) -> None:
        """The main function will never be finished."""
