"""The builder for Relay.

A standard operator is Relay's own, and so is a short formula. Any other primitive is a call of our
one operator, which TVM builds from the portable kernel.
"""

import collections
import hashlib
from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import tvm
from tvm import relay
from tvm.relay.frontend.common import set_span

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError, operator_label
from tvm_tflite_ext.base.sizes import are_fixed, fixed
from tvm_tflite_ext.bridge.backend import Adopted, Backend
from tvm_tflite_ext.bridge.relay import formulas, kernel_operator, operators, requantize, vendor
from tvm_tflite_ext.bridge.relay.formulas import constant_expr
from tvm_tflite_ext.bridge.relay.kernel_operator import Kernels
from tvm_tflite_ext.bridge.tvm_types import Expr, ExprTable, Host, Module
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.builder import Body
from tvm_tflite_ext.convert.quant.requantization import Requantization
from tvm_tflite_ext.convert.registry import Converter
from tvm_tflite_ext.convert.standard.table import Standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.primitives import STATUS, Map, Pool, Primitive, Report
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.model.graph import Operator

_HELD_TYPES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)
_CHOOSE_STATE = (
    "the model keeps state between calls, and Relay's executor cannot tell an input that was never "
    'set. Choose state="explicit" (tvmc: --state explicit) to get the states as further inputs and '
    'outputs, or state="fresh" to start each call anew'
)


class RelayBuilder(Backend):
    has_varying_sizes = False

    def __init__(self, host: Host | None, kernels: Kernels) -> None:
        super().__init__(host)
        vendor.mend_arm_convolutions()
        self._kernels = kernels
        # Inferring a type walks the whole graph above it, unless that is cut off at these: a
        # variable for each expression whose type is known.
        self._stand_ins: dict[Expr, Expr] = {}
        # By their content, since each turn of an unrolled loop makes its weights again.
        self._constants: dict[Hashable, Expr] = {}
        # The operand of each reshape, since two in a row would come between a backend's patterns.
        self._reshaped: dict[Expr, Value] = {}
        self._states: dict[str, Value] = {}
        self._inputs: list[Expr] = []
        self._state_inputs: dict[str, Expr] = {}

    def expr(self, value: Value) -> Expr:
        self.check_type(value.name, value.type)
        return value.expr if value.data is None else self._constant(value.data)

    def _constant(self, data: Array) -> Expr:
        key = data.dtype.name, data.shape, hashlib.sha256(data.tobytes()).digest()
        if key not in self._constants:
            self._constants[key] = set_span(constant_expr(data, data.dtype.name), self.tag)
        return self._constants[key]

    def _bind(self, expr: Expr, shape: Shape, dtype: str) -> Expr:
        """TVM's loop would copy whatever has no span yet, and we would go on with the original."""
        named = set_span(expr, self.tag)
        self._stand_ins[named] = relay.var("value", shape=shape, dtype=dtype)
        return named

    def check_type(self, name: str, dtype: str) -> None:
        if dtype not in _HELD_TYPES:
            cause = f"{name!r} is {dtype}, which Relay cannot hold"
            raise UnsupportedModelError(f"{cause}; use today's TVM for this model")

    # Operators

    def _standard_call(
        self,
        standard: Standard,
        arguments: Sequence[object],
        attributes: Mapping[str, object],
        result: Value,
    ) -> Expr | None:
        call = operators.standard_call(self, standard.name, arguments, dict(attributes))
        return None if call is None else self._bind(call, result.shape, result.dtype)

    def _reshape(self, value: Value, shape: Shape) -> Expr:
        source = self._reshaped.get(value.expr, value)
        if source.shape == shape:
            return source.expr
        reshaped = self._bind(relay.reshape(source.expr, list(shape)), shape, value.dtype)
        self._reshaped[reshaped] = source
        return reshaped

    def requantize(self, sums: Value, scaling: Requantization) -> Value:
        if not requantize.is_convolution(sums.expr):
            return super().requantize(sums, scaling)
        dtype, stored = scaling.result.dtype, requantize.requantized(sums.expr, scaling)
        return Value(sums.shape, dtype, expr=self._bind(stored, sums.shape, dtype))

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        self.check_type("a result", dtype)
        expr = None
        if isinstance(primitive, Map):
            expr = self._elementwise(primitive, operands)
        elif isinstance(primitive, Pool) and primitive.kind == "max" and dtype != "float32":
            expr = operators.max_pool(
                primitive, self.expr(self.reshape(operands[0], primitive.input_shape))
            )
        if expr is None:
            expr = relay.reshape(self._kernel(primitive, operands, shape, dtype), list(shape))
        elif not isinstance(primitive, Map) or primitive.shape != shape:
            expr = relay.reshape(expr, list(shape))
        return Value(shape, dtype, expr=self._bind(expr, shape, dtype))

    def _elementwise(self, function: Map, operands: Sequence[Value]) -> Expr | None:
        formula = formulas.in_basic_operations(function.formula)
        pairs = zip(operands, function.accesses, strict=True)
        shapes = [_broadcast_shape(x, access, function.shape) for x, access in pairs]
        read_shapes = [shape for shape in shapes if shape is not None]
        if len(read_shapes) < len(shapes) or not formulas.suits_relay(formula):
            return None
        reads = [self.expr(self.reshape(*each)) for each in zip(operands, read_shapes, strict=True)]
        result = formulas.evaluate(formula, reads)
        used = [read_shapes[position] for position in formula.input_types]
        if np.broadcast_shapes(*(tuple(map(fixed, shape)) for shape in used)) == function.shape:
            return result
        return relay.broadcast_to(result, list(function.shape))

    def _kernel(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Expr:
        *buffers, result = (Buffer((x.size,), x.dtype) for x in (*operands, Value(shape, dtype)))
        arguments = []
        for operand in operands:
            flat = self.expr(self.reshape(operand, (operand.size,)))
            arguments.append(relay.cast(flat, "uint8") if operand.dtype == "bool" else flat)
        arguments += map(self._constant, self._kernels.tables_of(primitive, buffers, result))
        label = self._label_for(primitive)
        call = kernel_operator.call(
            self._kernels, Step(primitive, buffers, [result]), arguments, label
        )
        return relay.cast(call, "bool") if dtype == "bool" else call

    def _label_for(self, primitive: Primitive) -> str:
        """Name a kernel for an error on a GPU. Maps need no name, so equal ones share code."""
        if isinstance(primitive, Report):
            return f"the run-time check of {primitive.messages[0].partition(': ')[0]}"
        return "" if isinstance(primitive, Map) else operator_label(self.tag)

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        """The graph executor has no loops, so it is unrolled."""
        results = []
        for turn in range(fixed(sequence.shape[0])):
            item = self.reshape(self.slice(sequence, slice(turn, turn + 1)), sequence.shape[1:])
            result, *carried = body([item, *carried])
            results.append(result)
        return [self.stack(results, 0), *carried]

    # State

    @property
    def states(self) -> dict[str, Value]:
        return self._states

    def _first_value(self, key: str, initial: Value) -> Value:
        if not self.is_carried(key):
            return initial
        name = self.state_names(len(self._state_inputs) + 1)[-1]
        variable = relay.var(name, shape=initial.shape, dtype=initial.dtype)
        self._state_inputs[key] = set_span(variable, name)
        return Value(initial.shape, initial.dtype, expr=self._state_inputs[key])

    # The import

    def pack(self, parts: Sequence[Expr]) -> Expr:
        return relay.Tuple(list(parts))

    def adopt(self, result: Expr, count: int) -> list[Adopted]:
        if count == 1 and isinstance(result, relay.Expr):
            return [self._adopted(result)]
        return [self._adopted(result[position]) for position in range(count)]

    def _adopted(self, expr: Expr) -> Adopted:
        if isinstance(expr, relay.Constant):
            return Adopted(self.constant(expr.data.numpy()))
        cutter = relay.ExprMutator()
        cutter.memo_map = collections.ChainMap({}, self._stand_ins)
        module = relay.transform.InferType()(tvm.IRModule.from_expr(cutter.visit(expr)))
        found = module["main"].body.checked_type
        self._stand_ins[expr] = relay.var("value", found)
        if all(isinstance(size, tvm.tir.IntImm) for size in found.shape):
            return Adopted(Value(tuple(map(int, found.shape)), str(found.dtype), expr=expr))
        return Adopted(Value((), str(found.dtype), expr=expr), has_shape=False)

    def written_shapes(self, shapes: Sequence[Shape]) -> list[Sequence[object]]:
        if not all(map(are_fixed, shapes)):
            raise UnsupportedModelError("a range in input_shapes needs today's TVM (Relax)")
        return list(shapes)

    def finish(self, inputs: Sequence[Expr], outputs: Sequence[Value]) -> list[Expr]:
        if self._state_inputs and self.route and self.route.state is None:
            raise UnsupportedModelError(_CHOOSE_STATE)
        self._inputs = list(inputs)
        if STATUS not in self._states or self.route is None:
            return list(map(self.expr, outputs))
        # Relay drops what no output depends on.
        self.tag = "checks"
        status = self._emit(Report(tuple(self._messages)), [self._states[STATUS]], (), "int32")
        has_failed = relay.not_equal(status.expr, constant_expr(0, "int32"))
        exprs = map(self.expr, outputs)
        return [relay.where(has_failed, relay.zeros_like(expr), expr) for expr in exprs]

    def complete(self, imported: Module) -> Module:
        """TVM takes the parameters from the outputs' free variables, in the order of their use."""
        assert self.model is not None
        module, params = imported
        main = module["main"]
        inputs = [*self._inputs, *self._state_inputs.values()]
        weights = [each for each in main.params if each not in inputs]
        body, names = main.body, list(main.attrs["output_tensor_names"])
        if self._state_inputs:
            outputs = body.fields if len(names) > 1 else [body]
            states = [self.expr(self._states[key]) for key in self._state_inputs]
            body = relay.Tuple([*outputs, *states])
            names += [f"next_{each.name_hint}" for each in self._state_inputs.values()]
            weights = [each for each in relay.analysis.free_vars(body) if each not in inputs]
        self.model.initial_state = [self._initial[key] for key in self._state_inputs]
        attributes = tvm.ir.make_node("DictAttrs", output_tensor_names=names)
        function = relay.Function([*inputs, *weights], body, attrs=attributes)
        return tvm.IRModule.from_expr(function), params

    def new_host(self, caller: Host, view: GraphView, table: ExprTable) -> Host:
        host_class: Callable[..., Host] = type(caller)
        return host_class(caller.model, view, table)

    def run_loop(self, host: Host) -> None:
        host.convert_op_to_relay()

    def trusts_tvm(self, operator: Operator, view: GraphView) -> bool:
        return False

    def prefers_tvm(self, converter: Converter, operator: Operator, view: GraphView) -> bool:
        return not converter.relay or super().prefers_tvm(converter, operator, view)


def _broadcast_shape(operand: Value, access: Access, shape: Shape) -> Shape | None:
    """The shape in which broadcasting reads the operand as the access does, if there is one."""
    pairs = zip(shape, access.strides, strict=True)
    kept = tuple(1 if stride == 0 else size for size, stride in pairs)
    if not access.is_identity(kept, operand.size):
        return None
    is_aligned = kept == (1,) * (len(kept) - operand.rank) + operand.shape
    return operand.shape if is_aligned else kept
