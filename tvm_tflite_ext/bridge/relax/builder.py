"""The builder for Relax.

A standard operator stays that operator. Any other primitive is a `call_tir` of a portable body,
which carries the primitive in an attribute.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import tvm_ffi
from tvm import ir, relax

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, Symbol, Varying
from tvm_tflite_ext.bridge import serial
from tvm_tflite_ext.bridge.backend import Adopted, Backend
from tvm_tflite_ext.bridge.relax import exprs, fallback, symbols
from tvm_tflite_ext.bridge.relax.state import expose_states
from tvm_tflite_ext.bridge.tvm_types import (
    Blocks,
    Expr,
    ExprTable,
    Function,
    Host,
    Module,
    TensorType,
)
from tvm_tflite_ext.bridge.views import GraphView, SharedStates
from tvm_tflite_ext.convert.builder import TensorSpec
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.standard.table import Standard, tensors_in
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import (
    STATUS,
    Expect,
    Primitive,
    ReadState,
    Report,
    SetSize,
    WriteState,
)
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.model.graph import Operator

# A PrimFunc, with the tables and then the symbols that it takes after the operands.
Body: TypeAlias = tuple[Function, list[Array], list[Symbol]]
# Gives the body of a primitive on operands and a result.
PortableBody: TypeAlias = Callable[[Primitive, Sequence[Buffer], Buffer], Body]


@dataclass
class Scope:
    """One Relax function being built."""

    blocks: Blocks
    # The current value of each state that it uses.
    states: dict[str, Value] = field(default_factory=dict)
    # For the body of a loop or branch: the parameter through which it is handed each of them.
    state_parameters: dict[str, Value] = field(default_factory=dict)
    variables: symbols.Variables = field(default_factory=symbols.Variables)
    # The sizes that it has already checked to be at most zero.
    expected: set[Size] = field(default_factory=set)


def parameter(shape: Shape, dtype: str) -> Value:
    """Its type has only a rank if its shape varies."""
    if dtype in dtypes.NON_NUMERIC:
        raise UnsupportedModelError(f"a {dtype} tensor cannot change from one turn to the next")
    if sizes.are_fixed(shape):
        declared = relax.TensorType(shape, dtype)
    else:
        declared = relax.TensorType(dtype=dtype, ndim=len(shape))
    return Value(shape, dtype, expr=relax.Var("value", declared))


@functools.lru_cache(maxsize=512)
def _marked_body(make: PortableBody, text: str, specs: tuple[TensorSpec, ...]) -> Body:
    *operands, result = (Buffer(*spec) for spec in specs)
    function, tables, used = make(serial.loads(text), operands, result)
    return function.with_attr({exprs.PRIMITIVE: text, exprs.OPERANDS: len(operands)}), tables, used


def _holds_a_symbol(argument: object) -> bool:
    if isinstance(argument, tuple | list):
        return any(map(_holds_a_symbol, argument))
    return isinstance(argument, Varying)


def _may_reduce_nothing(operands: Sequence[Value], result: Value) -> bool:
    """TVM starts a sum in the first round of its loop, so an empty one is never written."""
    axes = {size for operand in operands for size in operand.shape if sizes.lowest(size) <= 0}
    return not axes.issubset(result.shape)


class RelaxBuilder(Backend):
    """Everything but control flow, which `ControlBuilder` adds."""

    def __init__(self, host: Host | None, make_body: PortableBody) -> None:
        super().__init__(host)
        self.root = Scope(host.bb if host else None)
        self.scope = self.root
        self._make_body = make_body
        self._shared: SharedStates = host.model.shared if host else SharedStates()
        self._ranges: dict[str, Symbol] = {}
        if host:
            self._ranges = {exprs.identifier(each.name): each for each in host.model.input_symbols}
            self.max_elements = host.model.entry.max_elements or self.max_elements
            self.skips_unused = host.model.route is None

    def tensor_type(self, shape: Shape, dtype: str) -> TensorType:
        return relax.TensorType(self.scope.variables.exprs(shape), dtype)

    def expr(self, value: Value) -> Expr:
        data = value.data
        if data is None:
            return value.expr
        if not exprs.is_large(data):
            return exprs.constant_expr(data)
        key = Buffer.constant(data).identity, data.shape
        if key not in self._shared.constants:
            is_run_by_tvm = self.model is None or self.model.needs_bodies
            wrap = exprs.constant_expr if is_run_by_tvm else exprs.borrowed_constant_expr
            self._shared.constants[key] = data, wrap(data)
        return self._shared.constants[key][1]

    def bind(self, expr: Expr) -> Expr:
        return self.scope.blocks.emit(expr, exprs.name_for(self.tag))

    def results(self, call: Expr) -> list[Value]:
        """The tensors that a call gives."""
        whole = self.bind(call)
        parts = self.adopt(whole, len(exprs.tensor_types(whole.ty)))
        require(all(part.has_shape for part in parts), "a custom kernel must give shapes")
        return [part.value for part in parts]

    # Operators

    def _standard_call(
        self,
        standard: Standard,
        arguments: Sequence[object],
        attributes: Mapping[str, object],
        result: Value,
    ) -> Expr | None:
        operands = list(tensors_in(arguments))
        takes_symbols = _holds_a_symbol([*arguments, *attributes.values()])
        if takes_symbols or _may_reduce_nothing(operands, result):
            return None
        relax_operator = operator.attrgetter(standard.name)(relax.op)
        call = relax_operator(*map(self._argument, arguments), **attributes)
        if not all(x.is_fixed for x in operands):
            return self.bind(call) if self._infers(call, result) else None
        # TVM takes a millisecond to infer the type of a convolution.
        result_type = self.tensor_type(result.shape, result.dtype)
        return self.bind(ir.Call(call.op, call.args, call.attrs, ret_ty=result_type))

    def _infers(self, call: Expr, result: Value) -> bool:
        """Whether Relax writes the result's shape as we do."""
        inferred = self.scope.blocks.normalize(call).ty
        if result.is_fixed:
            return exprs.is_static(inferred)
        return symbols.read_shape(inferred, self.scope.variables.symbol_of) == result.shape

    def _argument(self, argument: object) -> object:
        if isinstance(argument, tuple):
            return tuple(map(self._argument, argument))
        return self.expr(argument) if isinstance(argument, Value) else argument

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        specs = (*((operand.shape, operand.dtype) for operand in operands), (shape, dtype))
        function, tables, used = _marked_body(self._make_body, serial.dumps(primitive), specs)
        digest = tvm_ffi.structural_hash(function) % 16**8
        name = f"{type(primitive).__name__.lower()}_{digest:08x}_"
        callee = self.root.blocks.add_func(function, name)
        arguments = [*map(self.expr, operands), *map(exprs.constant_expr, tables)]
        arguments += self.scope.variables.exprs(tuple(map(sizes.size_of, used)))
        call = relax.call_tir(callee, arguments, self.tensor_type(shape, dtype))
        return Value(shape, dtype, expr=self.bind(call))

    def _reshape(self, value: Value, shape: Shape) -> Expr:
        wanted = relax.ShapeExpr(self.scope.variables.exprs(shape))
        return self.bind(relax.op.reshape(value.expr, wanted))

    def compute(self, function: Callable[..., object], *values: Value) -> list[Value]:
        arguments = map(self.expr, values)
        call = self.root.blocks.call_te(function, *arguments, primfunc_name_hint="custom")
        return self.results(call)

    def kernel(
        self, function: Function, values: Sequence[Value], outputs: Sequence[TensorSpec]
    ) -> list[Value]:
        callee = self.root.blocks.add_func(function.without_attr("global_symbol"), "custom")
        types = [self.tensor_type(shape, dtype) for shape, dtype in outputs]
        return self.results(relax.call_tir(callee, list(map(self.expr, values)), types))

    # Sizes that vary

    def new_name(self) -> str:
        return self._shared.new_name(self.tag.lower())

    def guard(self, primitive: Expect | SetSize, operands: Sequence[Value]) -> None:
        if isinstance(primitive, Expect):
            if primitive.size in self.scope.expected:
                return
            self.scope.expected.add(primitive.size)
        labelled = dataclasses.replace(primitive, message=f"{self.label}: {primitive.message}")
        if STATUS in self.scope.states:  # A check that has already failed is the one to report.
            operands = [*operands, self.scope.states[STATUS]]
        number = self._emit(labelled, operands, (1,), "int64").expr
        if isinstance(primitive, Expect):
            self._keep(number)
        else:
            self._take_size(primitive.symbol, number)
            if self.model and self.model.needs_bodies:
                self._expect_in_range(primitive.symbol, primitive.message)

    def _keep(self, unused: Expr) -> None:
        """TVM never removes a cast as dead, unless it is to the very same type."""
        any_shape = relax.TensorType(dtype="int64", ndim=1)
        self.scope.blocks.match_cast(unused, any_shape, exprs.name_for(self.tag))

    def _take_size(self, symbol: Symbol, number: Expr) -> None:
        shape = self.bind(relax.op.tensor_to_shape(number))
        shape_type = relax.ShapeType([self.scope.variables.define(symbol)])
        self.scope.blocks.match_cast(shape, shape_type, exprs.name_for(self.tag))

    def written_shapes(self, shapes: Sequence[Shape]) -> list[Sequence[object]]:
        variables = symbols.Variables()
        for symbol in sizes.symbols_in(*(size for shape in shapes for size in shape)):
            variables.define(symbol)
        return [variables.exprs(shape) for shape in shapes]

    def _shape_of(self, tensor: Expr) -> Shape | None:
        """A variable that is new in it is a range of `input_shapes`, or else has no bound."""
        variables = self.scope.variables
        for written in exprs.sizes_of(tensor.ty) or ():
            if not isinstance(written, ir.Var) or variables.symbol_of(written):
                continue
            symbol = self._ranges.pop(written.name, None)
            if symbol is None:
                variables.define(symbols.unbounded(self._shared.new_name(written.name)), written)
            else:
                variables.define(symbol, written)
                self.label = "input_shapes"
                self._expect_in_range(symbol, f"{symbol} is outside {symbol.low}..{symbol.high}")
        return symbols.read_shape(tensor.ty, variables.symbol_of)

    def _expect_in_range(self, symbol: Symbol, message: str) -> None:
        """Our executor checks this itself, but nothing else would on TVM's VM."""
        size = sizes.size_of(symbol)
        for excess in (size - symbol.high, symbol.low - size):
            self.guard(Expect(excess, message), [])

    # Checks and state

    @property
    def states(self) -> dict[str, Value]:
        return self.scope.states

    def _first_value(self, key: str, initial: Value) -> Value:
        if self.scope is not self.root:
            self.scope.state_parameters[key] = parameter(initial.shape, initial.dtype)
            return self.scope.state_parameters[key]
        if not self.is_carried(key):
            return initial
        return self._emit(ReadState(key), [initial], initial.shape, initial.dtype)

    def _report(self, status: Value) -> None:
        """The VM copies a size to the host, also from a GPU."""
        report = Report(tuple(self._messages))
        self.tag = "checks"
        number = self.reshape(self.map(lambda e: e.astype("int64"), status), (1,))
        self._take_size(report.status, self.expr(number))
        self._keep(self._emit(report, [], (1,), "int64").expr)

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
            expr = self.bind(expr)
        dtype, shape = str(getattr(expr.ty, "dtype", "variant")), self._shape_of(expr)
        if shape is None and isinstance(expr.ty, relax.TensorType) and expr.ty.ndim >= 0:
            shape = self._unbounded_shape(expr)
            shaped = self.tensor_type(shape, dtype)
            expr = self.scope.blocks.match_cast(expr, shaped, exprs.name_for(self.tag))
        return Adopted(Value(shape or (), dtype, expr=expr), has_shape=shape is not None)

    def _unbounded_shape(self, tensor: Expr) -> Shape:
        """Read a tensor's shape, and make a new symbol for each size that we cannot read."""
        variables, shape = self.scope.variables, []
        for written in exprs.sizes_of(tensor.ty) or [None] * tensor.ty.ndim:
            size = symbols.read_size(written, variables.symbol_of)
            if size is None:
                symbol = symbols.unbounded(self.new_name())
                variables.define(symbol)
                size = sizes.size_of(symbol)
            shape.append(size)
        return tuple(shape)

    def finish(self, inputs: Sequence[Expr], outputs: Sequence[Value]) -> list[Expr]:
        for key, value in self.root.states.items():
            if self.is_carried(key):
                messages = tuple(self._messages) if key == STATUS else ()
                self._emit(WriteState(key, messages), [value], value.shape, value.dtype)
            elif key == STATUS:
                self._report(value)
        return list(map(self.expr, outputs))

    def complete(self, imported: Module) -> Module:
        count = sum(map(self.is_carried, self.root.states))
        if self.model is None or self.route is None or not count:
            return imported
        module, states = expose_states(imported, self.state_names(count))
        self.model.initial_state = [state.initial for state in states]
        return module

    def new_host(self, caller: Host, view: GraphView, table: ExprTable) -> Host:
        host_class: Callable[..., Host] = type(caller)
        return host_class(caller.model, view, table, self.scope.blocks, caller.conversion_state)

    def run_loop(self, host: Host) -> None:
        host.convert_op_to_relax()

    def trusts_tvm(self, operator: Operator, view: GraphView) -> bool:
        return fallback.is_right(operator, view)

    def abandon(self) -> None:
        # Leaving the dataflow block would open another, and TVM warns of any that stays open.
        self.root.blocks._begin_binding_block = lambda: None
