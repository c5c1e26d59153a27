"""Evaluate formulas with NumPy, to fold constants and to build tables."""

from collections.abc import Callable

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Element, Formula, Instruction


def _divide(a: Array, b: Array) -> Array:
    """Integers truncate toward zero."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide,
    "shl": np.left_shift, "shr": np.right_shift,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.logical_not,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "select": np.where,
}  # fmt: skip


def evaluate(function: Formula | Callable[..., Element], *arrays: Array) -> Array:
    if not isinstance(function, Formula):
        function = Formula.trace(function, [array.dtype.name for array in arrays])
    with np.errstate(all="ignore"):
        return function.run(arrays, _execute)


def every_value(dtype: str) -> Array:
    """All values of an 8-bit type, in the order of a lookup table."""
    return np.arange(256, dtype=np.uint8).view(dtype)


def _execute(instruction: Instruction, args: list[Array]) -> Array:
    op, dtype = instruction.op, dtypes.numpy_type(instruction.dtype)
    if composite.is_composite(op):
        meaning = composite.meaning(instruction, tuple(arg.dtype.name for arg in args))
        return meaning.run(args, _execute)
    if op == "literal":
        return np.array(instruction.params[0], dtype)
    if op == "cast":
        return args[0].astype(dtype)
    if op == "bitcast":
        return args[0].view(dtype)
    if op == "lookup":
        index = args[0].view(np.uint8) if args[0].dtype == np.int8 else args[0]
        return np.asarray(np.array(instruction.params, dtype)[index])
    function = getattr(np, instruction.params[0]) if op == "call" else _FUNCTIONS[op]
    return np.asarray(function(*args), dtype)
