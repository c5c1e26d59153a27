"""The builder for Relay, which lowers primitives to Relay's own operators."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import composite, primitives
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.formula import Formula, Instruction

_OPERATORS = {
    "add": "add", "sub": "subtract", "mul": "multiply", "div": "divide", "shl": "left_shift", "shr": "right_shift",
    "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "not": "logical_not", "lt": "less",
    "le": "less_equal", "eq": "equal", "select": "where",
}  # fmt: skip
_FUNCTIONS = {"abs", "floor", "ceil", "sqrt", "sin", "cos", "exp", "log", "power"}
_LARGEST_INLINED = 20
_HELD_TYPES = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)


def _constant(data: Any, dtype: str) -> Any:
    return relay.Constant(tvm.nd.array(np.array(data, dtype, order="C")))


def _reshaped(expr: Any, shape: Shape) -> Any:
    return relay.reshape(expr, list(shape))


class RelayBuilder(Backend):
    is_relay = True

    def __init__(self) -> None:
        # Inferring a type walks the whole graph above it, unless that is cut off at expressions of known type.
        self._stand_ins: dict[Any, Any] = {}

    def check_type(self, name: str, dtype: str) -> None:
        if dtype not in _HELD_TYPES:
            raise UnsupportedModelError(
                f"{name!r} is {dtype}, which Relay cannot hold; use today's TVM for this model"
            )

    def expr(self, value: Value) -> Any:
        self.check_type(value.name, value.type)
        return value.expr if value.data is None else _constant(value.data, value.dtype)

    def adopt(self, expr: Any, count: int) -> list[tuple[Shape | None, str, Any]]:
        parts = (
            [expr]
            if count == 1 and isinstance(expr, relay.Expr)
            else [expr[i] for i in range(count)]
        )
        return [self._typed(part) for part in parts]

    def _typed(self, expr: Any) -> tuple[Shape | None, str, Any]:
        cutter = relay.ExprMutator()
        cutter.memo_map = collections.ChainMap({}, self._stand_ins)
        short = cutter.visit(expr)
        module = relay.transform.InferType()(tvm.IRModule.from_expr(short))
        found = module["main"].body.checked_type
        self._stand_ins[expr] = relay.var("value", found)
        is_static = all(isinstance(size, tvm.tir.IntImm) for size in found.shape)
        return tuple(map(int, found.shape)) if is_static else None, str(found.dtype), expr

    def placeholder(self, shape: Shape, dtype: str) -> Value:
        return Value(shape, dtype, expr=relay.var("value", shape=shape, dtype=dtype))

    def converter_arguments(self, parent: Any) -> tuple[Any, ...]:
        return ()

    def finish(self, inputs: list[Any], outputs: list[Value]) -> list[Any]:
        """TVM takes the parameters from the outputs' free variables, so a folded input is named there."""
        exprs = list(map(self.expr, outputs))
        used = [
            variable
            for variable in relay.analysis.free_vars(relay.Tuple(exprs))
            if variable in set(inputs)
        ]
        if used != inputs:
            exprs[0] = relay.TupleGetItem(relay.Tuple([*inputs, exprs[0]]), len(inputs))
        return exprs

    def _reshape(self, value: Value, shape: Shape) -> Any:
        return _reshaped(value.expr, shape)

    def _check(self, holds: Value, message: str) -> None:
        """The graph executor cannot report a failed check, and the operators are safe without it."""

    def _emit(
        self, primitive: primitives.Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        exprs = list(map(self.expr, operands))
        if isinstance(primitive, primitives.Map):
            reads = [
                self._read(*pair, shape) for pair in zip(operands, primitive.accesses, strict=True)
            ]
            result = relay.broadcast_to(
                self._evaluate(primitive.formula, reads), list(shape) or [1]
            )
        elif isinstance(primitive, primitives.Concatenate):
            result = relay.concatenate([_reshaped(expr, (primitive.rows, -1)) for expr in exprs], 1)
        elif isinstance(primitive, primitives.Pad):
            widths = list(zip(primitive.before, primitive.after, strict=True))
            result = relay.nn.pad(exprs[0], widths, _constant(primitive.value, dtype))
        elif isinstance(primitive, primitives.Gather):
            result = relay.take(
                _reshaped(exprs[0], (primitive.outer, primitive.extent, primitive.inner)),
                exprs[1],
                1,
                mode="clip",
            )
        elif isinstance(primitive, primitives.Reduce):
            result = getattr(relay, primitive.kind)(
                _reshaped(exprs[0], (primitive.outer, primitive.extent, primitive.inner)), 1
            )
        else:
            raise self._needs_relax(f"the {type(primitive).__name__} kernel")
        expr = _reshaped(result, shape)
        self._stand_ins[expr] = self.placeholder(shape, dtype).expr
        return Value(shape, dtype, expr=expr)

    def _read(self, value: Value, access: Access, shape: Shape) -> Any:
        kept = tuple(
            size if stride != 0 else 1 for size, stride in zip(shape, access.strides, strict=True)
        )
        if access.is_identity(kept, value.size):
            return _reshaped(self.expr(value), kept)
        positions = access.read(np.arange(value.size, dtype=np.int32), shape)
        return relay.take(self.expr(value), _constant(positions, "int32"), mode="fast")

    def _evaluate(self, formula: Formula, inputs: Sequence[Any]) -> Any:
        types = [instruction.dtype for instruction in formula.instructions]
        cuts, sizes = set(), list[int]()
        for instruction in formula.instructions:
            sizes.append(
                1
                + sum(sizes[arg] for arg in instruction.args)
                * (3 if composite.is_composite(instruction.op) else 1)
            )
            if sizes[-1] > _LARGEST_INLINED:
                cuts.add(id(instruction))
                sizes[-1] = 1

        def execute(instruction: Instruction, args: list[Any]) -> Any:
            if composite.is_composite(instruction.op):
                result = self._evaluate(
                    composite.meaning(instruction, tuple(types[i] for i in instruction.args)), args
                )
            else:
                result = self._basic(instruction, args, [types[i] for i in instruction.args])
            # Relay inlines a fused value into each of its uses, which can double an expression at every step.
            return relay.annotation.stop_fusion(result) if id(instruction) in cuts else result

        return formula.run(inputs, execute)

    def _basic(self, instruction: Instruction, args: list[Any], types: list[str]) -> Any:
        op, dtype = instruction.op, instruction.dtype
        if op == "literal":
            return _constant(instruction.params[0], dtype)
        if op in ("cast", "bitcast"):
            return (relay.cast if op == "cast" else relay.reinterpret)(args[0], dtype)
        if op == "lookup":
            index = relay.reinterpret(args[0], "uint8") if types[0] == "int8" else args[0]
            return relay.take(
                _constant(instruction.params, dtype), relay.cast(index, "int32"), mode="clip"
            )
        if op == "call":
            if instruction.params[0] not in _FUNCTIONS:
                raise self._needs_relax(instruction.params[0])
            return getattr(relay, instruction.params[0])(*args)
        if op == "eq" and dtypes.is_float(types[0]):
            # TIR folds x == x to true, NaN or not.
            return relay.logical_and(relay.equal(*args), relay.logical_not(relay.isnan(args[0])))
        return getattr(
            relay,
            f"logical_{op}" if dtype == "bool" and op in ("and", "or", "xor") else _OPERATORS[op],
        )(*args)
