"""Short formulas as Relay's elementwise operators, which fuse with the layer before them.

Relay inlines a fused value into each of its uses, so a long formula would grow without bound. And
it reorders float arithmetic, which is therefore kept apart operation by operation.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import tvm
from numpy.typing import ArrayLike
from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.bridge.tvm_types import Expr
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Element, Formula, Instruction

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
_ARITHMETIC = ("add", "sub", "mul", "div")
_MOST_INLINED_OPERATIONS = 200
_MOST_NESTED_COMPARISONS = 2


def constant_expr(data: ArrayLike, dtype: str) -> Expr:
    return relay.Constant(tvm.nd.array(np.array(data, dtype, order="C")))


def in_basic_operations(formula: Formula) -> Formula:
    """A clamp of integers stays, since Relay has operators that read its operand only once."""

    def expand(instruction: Instruction, args: list[Element]) -> Element:
        is_integer_clamp = instruction.op == "clamp" and instruction.dtype in dtypes.INTEGERS
        if composite.is_composite(instruction.op) and not is_integer_clamp:
            types = tuple(arg.dtype for arg in args)
            return composite.meaning(instruction, types).run(args, expand)
        return Element(instruction.op, instruction.dtype, tuple(args), instruction.params)

    types = formula.signature
    return Formula.trace(lambda *inputs: formula.run(inputs, expand), types)


def suits_relay(formula: Formula) -> bool:
    """`formula` is in basic operations."""
    inlined: list[int] = []
    for instruction in formula.instructions:
        args = [formula.instructions[position] for position in instruction.args]
        if instruction.op == "call" and instruction.params[0] not in _FUNCTIONS:
            return False
        literals = [arg.params[0] for arg in args if arg.op == "literal"]
        if instruction.op in _ARITHMETIC and _is_simplified_wrongly(instruction, literals):
            return False
        operations = sum(inlined[position] for position in instruction.args)
        inlined.append(_reads(instruction) * (operations + bool(args)))
    return inlined[-1] <= _MOST_INLINED_OPERATIONS and _nesting(formula) <= _MOST_NESTED_COMPARISONS


def _nesting(formula: Formula) -> int:
    """How many comparisons lie inside each other. TVM's simplifier takes exponential time in it."""
    depths: list[int] = []
    for instruction in formula.instructions:
        inner = max((depths[position] for position in instruction.args), default=0)
        depths.append(inner + (instruction.op in ("lt", "le", "eq")))
    return depths[-1]


def _is_simplified_wrongly(arithmetic: Instruction, literals: Sequence[float]) -> bool:
    """TVM simplifies as if there were no NaN and no overflow."""
    if dtypes.is_float(arithmetic.dtype):
        return arithmetic.op in ("mul", "div") and 0 in literals
    if arithmetic.dtype in ("uint32", "uint64"):
        return True
    lowest, _ = dtypes.finite_range(arithmetic.dtype)
    return lowest < 0 and lowest in literals


def evaluate(formula: Formula, inputs: Sequence[Expr]) -> Expr:
    def execute(instruction: Instruction, args: list[Expr]) -> Expr:
        types = [formula.instructions[position].dtype for position in instruction.args]
        result = _basic(instruction, args, types)
        return _kept_apart(instruction, result) if _is_float_arithmetic(instruction) else result

    result = formula.run(inputs, execute)
    uses = Counter(arg for each in formula.instructions for arg in each.args)
    shared = (formula.instructions[arg] for arg, count in uses.items() if count > 1)
    repeats_work = any(each.op != "literal" for each in shared)
    repeats_work |= any(_reads(each) > 1 for each in formula.instructions)
    return relay.annotation.stop_fusion(result) if repeats_work else result


def _is_float_arithmetic(instruction: Instruction) -> bool:
    return instruction.op in _ARITHMETIC and dtypes.is_float(instruction.dtype)


def _reads(instruction: Instruction) -> int:
    """How often `_kept_apart` reads the instruction's result."""
    return 2 if _is_float_arithmetic(instruction) and instruction.op == "mul" else 1


def _kept_apart(instruction: Instruction, result: Expr) -> Expr:
    """The same numbers, in a form that TVM cannot merge with the arithmetic around it."""
    dtype = instruction.dtype
    if instruction.op == "mul":
        # LLVM sees through a change of type, and would fuse the product with an addition.
        return relay.where(relay.isnan(result), constant_expr(np.nan, dtype), result)
    bits = relay.reinterpret(result, f"int{8 * dtypes.item_size(dtype)}")
    return relay.reinterpret(bits, dtype)


def _basic(instruction: Instruction, args: list[Expr], types: Sequence[str]) -> Expr:
    op, dtype = instruction.op, instruction.dtype
    if op == "literal":
        return constant_expr(instruction.params[0], dtype)
    if op == "cast":
        return relay.cast(args[0], dtype)
    if op == "bitcast":
        return relay.reinterpret(args[0], dtype)
    if op == "clamp":
        low, high = instruction.params
        raised = args[0] if low is None else relay.maximum(args[0], constant_expr(low, dtype))
        return raised if high is None else relay.minimum(raised, constant_expr(high, dtype))
    if op == "lookup":
        index = relay.reinterpret(args[0], "uint8") if types[0] == "int8" else args[0]
        table = constant_expr(instruction.params, dtype)
        return relay.take(table, relay.cast(index, "int32"), mode="clip")
    if op == "call":
        return getattr(relay, instruction.params[0])(*args)
    if op == "eq" and dtypes.is_float(types[0]):
        # TIR folds x == x to true, NaN or not.
        return relay.logical_and(relay.equal(*args), relay.logical_not(relay.isnan(args[0])))
    if dtype == "bool" and op in ("and", "or", "xor"):
        return getattr(relay, f"logical_{op}")(*args)
    return getattr(relay, _OPERATORS[op])(*args)
