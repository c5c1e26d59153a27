"""Formulas as Relay's elementwise operators."""

from collections.abc import Sequence

import numpy as np
import tvm
from numpy.typing import ArrayLike
from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.tvm_types import Expr
from tvm_tflite_ext.convert.node import DeclinedError
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Formula, Instruction

_OPERATORS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "shl": "left_shift",
    "shr": "right_shift",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "not": "logical_not",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
    "select": "where",
}
_FUNCTIONS = {"abs", "floor", "ceil", "sqrt", "sin", "cos", "exp", "log", "power"}
_LARGEST_INLINED = 20
# About how often a composite instruction's meaning reads each argument.
_COMPOSITE_READS = 3


def constant_expr(data: ArrayLike, dtype: str) -> Expr:
    return relay.Constant(tvm.nd.array(np.array(data, dtype, order="C")))


def evaluate(formula: Formula, inputs: Sequence[Expr]) -> Expr:
    cuts = _fusion_cuts(formula)

    def execute(instruction: Instruction, args: list[Expr]) -> Expr:
        types = tuple(formula.instructions[position].dtype for position in instruction.args)
        if composite.is_composite(instruction.op):
            result = evaluate(composite.meaning(instruction, types), args)
        else:
            result = _basic(instruction, args, types)
        return relay.annotation.stop_fusion(result) if id(instruction) in cuts else result

    return formula.run(inputs, execute)


def _fusion_cuts(formula: Formula) -> set[int]:
    """The ids of the instructions after which fusion must stop.

    Relay inlines a fused value into each of its uses, which can double an expression at each step.
    """
    cuts: set[int] = set()
    inlined_sizes: list[int] = []
    for instruction in formula.instructions:
        reads = _COMPOSITE_READS if composite.is_composite(instruction.op) else 1
        size = 1 + reads * sum(inlined_sizes[position] for position in instruction.args)
        if size > _LARGEST_INLINED:
            cuts.add(id(instruction))
            size = 1
        inlined_sizes.append(size)
    return cuts


def _basic(instruction: Instruction, args: list[Expr], types: Sequence[str]) -> Expr:
    op, dtype = instruction.op, instruction.dtype
    if op == "literal":
        return constant_expr(instruction.params[0], dtype)
    if op == "cast":
        return relay.cast(args[0], dtype)
    if op == "bitcast":
        return relay.reinterpret(args[0], dtype)
    if op == "lookup":
        index = relay.reinterpret(args[0], "uint8") if types[0] == "int8" else args[0]
        table = constant_expr(instruction.params, dtype)
        return relay.take(table, relay.cast(index, "int32"), mode="clip")
    if op == "call":
        (name,) = instruction.params
        if name not in _FUNCTIONS:
            raise DeclinedError(f"it needs {name}, which only today's TVM (Relax) has")
        return getattr(relay, name)(*args)
    if op == "eq" and dtypes.is_float(types[0]):
        # TIR folds x == x to true, NaN or not.
        return relay.logical_and(relay.equal(*args), relay.logical_not(relay.isnan(args[0])))
    if dtype == "bool" and op in ("and", "or", "xor"):
        return getattr(relay, f"logical_{op}")(*args)
    return getattr(relay, _OPERATORS[op])(*args)
