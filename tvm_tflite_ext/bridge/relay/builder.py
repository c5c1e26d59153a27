"""The builder for Relay, which lowers primitives to Relay's own operators."""

import collections
from collections.abc import Callable, Sequence

import numpy as np
import tvm
from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, are_fixed, fixed
from tvm_tflite_ext.bridge.backend import Adopted, Backend
from tvm_tflite_ext.bridge.relay import fallback
from tvm_tflite_ext.bridge.relay.formulas import constant_expr, evaluate
from tvm_tflite_ext.bridge.tvm_types import Expr, ExprTable, Host
from tvm_tflite_ext.bridge.views import GraphView
from tvm_tflite_ext.convert.registry import Converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import primitives
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.model.graph import Operator

_HELD_TYPES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)


class RelayBuilder(Backend):
    """The graph executor cannot report a failed check, so `check` emits nothing."""

    def __init__(self) -> None:
        # Inferring a type walks the whole graph above it, unless that is cut off at these: a
        # variable for each expression whose type is known.
        self._stand_ins: dict[Expr, Expr] = {}

    def expr(self, value: Value) -> Expr:
        self.check_type(value.name, value.type)
        return value.expr if value.data is None else constant_expr(value.data, value.dtype)

    def check_type(self, name: str, dtype: str) -> None:
        if dtype not in _HELD_TYPES:
            cause = f"{name!r} is {dtype}, which Relay cannot hold"
            raise UnsupportedModelError(f"{cause}; use today's TVM for this model")

    # Operators

    def _reshape(self, value: Value, shape: Shape) -> Expr:
        return relay.reshape(value.expr, list(shape))

    def _shaped(self, value: Value, *shape: Size) -> Expr:
        return relay.reshape(self.expr(value), list(shape))

    def _emit(
        self, primitive: primitives.Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        expr = relay.reshape(self._flat_result(primitive, operands), list(shape))
        self._stand_ins[expr] = relay.var("value", shape=shape, dtype=dtype)
        return Value(shape, dtype, expr=expr)

    def _flat_result(self, primitive: primitives.Primitive, operands: Sequence[Value]) -> Expr:
        """The right elements, in any shape."""
        if isinstance(primitive, primitives.Map):
            pairs = zip(operands, primitive.accesses, strict=True)
            reads = [self._read(operand, access, primitive.shape) for operand, access in pairs]
            result = evaluate(primitive.formula, reads)
            return relay.broadcast_to(result, list(primitive.shape) or [1])
        if isinstance(primitive, primitives.Concatenate):
            return relay.concatenate([self._shaped(x, primitive.rows, -1) for x in operands], 1)
        x = operands[0]
        if isinstance(primitive, primitives.Pad):
            widths = list(zip(primitive.before, primitive.after, strict=True))
            return relay.nn.pad(self.expr(x), widths, constant_expr(primitive.value, x.dtype))
        if isinstance(primitive, primitives.Gather):
            slices = self._shaped(x, primitive.outer, primitive.extent, primitive.inner)
            return relay.take(slices, self.expr(operands[1]), 1, mode="clip")
        if isinstance(primitive, primitives.Reduce):
            slices = self._shaped(x, primitive.outer, primitive.extent, primitive.inner)
            return getattr(relay, primitive.kind)(slices, 1)
        raise self._needs_relax(f"the {type(primitive).__name__} kernel")

    def _read(self, value: Value, access: Access, shape: Shape) -> Expr:
        """The operand of a map, with size one along the axes that it is broadcast on."""
        pairs = zip(shape, access.strides, strict=True)
        kept = tuple(1 if stride == 0 else size for size, stride in pairs)
        if access.is_identity(kept, value.size):
            return self._shaped(value, *kept)
        positions = access.read(np.arange(fixed(value.size), dtype=np.int32), shape)
        return relay.take(self.expr(value), constant_expr(positions, "int32"), mode="fast")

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
        """TVM takes the parameters from the outputs' free variables, in the order of their use.

        So unless that gives just the inputs, the first output names them all.
        """
        results, parameters = list(map(self.expr, outputs)), set(inputs)
        free = relay.analysis.free_vars(relay.Tuple(results))
        if [variable for variable in free if variable in parameters] != list(inputs):
            picked = relay.TupleGetItem(relay.Tuple([*inputs, results[0]]), len(inputs))
            # At opt_level 1 the tuple becomes a kernel, which Relay cannot build with no operator.
            results[0] = relay.copy(picked)
        return results

    def new_host(self, caller: Host, view: GraphView, table: ExprTable) -> Host:
        host_class: Callable[..., Host] = type(caller)
        return host_class(caller.model, view, table)

    def run_loop(self, host: Host) -> None:
        host.convert_op_to_relay()

    def mend_table(self, host: Host) -> None:
        host.convert_map.pop("WHERE", None)  # It is really SELECT.

    def trusts_tvm(self, operator: Operator, view: GraphView) -> bool:
        return fallback.is_right(operator, view)

    def prefers_tvm(self, converter: Converter, operator: Operator, view: GraphView) -> bool:
        return not converter.relay and fallback.is_right(operator, view)
