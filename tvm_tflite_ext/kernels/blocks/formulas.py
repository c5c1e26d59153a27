"""Formulas as TIR, on bundles of vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir import composite, functions
from tvm_tflite_ext.ir.byte_lines import as_lines
from tvm_tflite_ext.ir.formula import Element, Formula, Instruction
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.bundles import by_register, each, is_byte_table
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.assembly import pinned
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.memory import stored_type
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Vector

_WRAPPING = {"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul}
# Vectors take their turns at these, which LLVM merges with no instruction after them.
_SUMS = {"add", "sub", "multiply_add"}
_COMPARISONS = {"lt": tirx.LT, "le": tirx.LE, "eq": tirx.EQ}
_LOGICAL: dict[str, Callable[[Vector, Vector], Vector]] = {
    "and": tirx.And,
    "or": tirx.Or,
    "xor": lambda a, b: tirx.NE(_as_number(a), _as_number(b)),
}
_PLAIN = {
    "div": tirx.Div,
    "shl": tirx.LShift,
    "shr": tirx.RShift,
    "and": tirx.BitwiseAnd,
    "or": tirx.BitwiseOr,
    "xor": tirx.BitwiseXor,
    "not": tirx.Not,
    "select": tirx.Select,
}
# Where they differ from NumPy's. Only signed integers have a "maximum" and a "minimum".
_LLVM_NAMES = {
    "abs": "fabs",
    "power": "pow",
    "arctan2": "atan2",
    "maximum": "smax",
    "minimum": "smin",
}


class _Shortcut(NamedTuple):
    """A quicker form of a composite function of one float32, and the test of where it fails."""

    function: Callable[..., Element]
    fails: Callable[[Element], Element]


def _inverse_root(x: Element) -> Element:
    return functions.refined_inverse_root(x, composite.inverse_root_estimate(x))


_SHORTCUTS = {
    "sine": _Shortcut(functions.near_sine, functions.is_far_angle),
    "logarithm": _Shortcut(functions.log_of_normal, functions.is_not_positive_normal),
    "inverse_root": _Shortcut(_inverse_root, functions.is_not_positive_normal),
}


def lower(
    code: Code, isa: Isa, formula: Formula, inputs: Sequence[Bundle], count: int, lanes: int
) -> Bundle:
    """The formula on `count` vectors of `lanes`. Inputs and result have their stored types."""
    operands = list(inputs)
    for position, dtype in formula.input_types.items():
        if dtype == "bool":
            operands[position] = [v.is_nonzero(flags) for flags in inputs[position]]
    results = formula.run(operands, functools.partial(_execute, code, isa, count, lanes))
    if formula.dtype == "bool":
        return code.let_all(map(_as_number, results))
    return results


def computed(code: Code, isa: Isa, function: Callable[..., Element], *bundles: Bundle) -> Bundle:
    """A function of elements, on bundles of equally many and equally long vectors."""
    formula = Formula.trace(function, [v.element_of(bundle[0]) for bundle in bundles])
    lanes = v.lanes_of(bundles[0][0])
    fitting = isa.for_scalars if lanes == 1 and isa.has_vectors else isa
    return lower(code, fitting, formula, bundles, len(bundles[0]), lanes)


def computed_once(code: Code, isa: Isa, function: Callable[..., Element], *args: Vector) -> Vector:
    return computed(code, isa, function, *([arg] for arg in args))[0]


def _execute(
    code: Code, isa: Isa, count: int, lanes: int, instruction: Instruction, args: list[Bundle]
) -> Bundle:
    if instruction.op == "literal":
        return [_literal(instruction, lanes)] * count
    results = _compute(code, isa, count, lanes, instruction, args)
    is_float_sum = instruction.op in _SUMS and instruction.dtype == "float32"
    if isa.turns and is_float_sum and count > 1 and lanes == isa.lanes:
        return [code.inline(pinned(vector, isa.turns.register)) for vector in results]
    return results


def _compute(
    code: Code, isa: Isa, count: int, lanes: int, instruction: Instruction, args: list[Bundle]
) -> Bundle:
    short_form = _by_lines(code, isa, instruction, args) or isa.lower(code, instruction, args)
    if short_form is not None:
        return short_form
    if shortcut := _shortcut(isa, instruction, lanes):
        return _with_shortcut(code, isa, instruction, shortcut, args[0])
    if composite.is_composite(instruction.op):
        types = tuple(v.element_of(bundle[0]) for bundle in args)
        execute = functools.partial(_execute, code, isa, count, lanes)
        return composite.meaning(instruction, types).run(args, execute)
    return each(code, lambda *vectors: _basic(code, instruction, *vectors), args)


def _by_lines(code: Code, isa: Isa, instruction: Instruction, args: list[Bundle]) -> Bundle | None:
    """A straight table of bytes is computed, a register at a time, where that beats a lookup."""
    bundle = args[0]
    is_lookup_faster = isa.has_fast_tables or not isa.computes_lines
    if is_lookup_faster or not is_byte_table(instruction, bundle[0]):
        return None
    lines = as_lines(instruction.params, v.element_of(bundle[0]), instruction.dtype)
    if lines is None:
        return None

    def compute(group: Bundle) -> Vector:
        return computed_once(code, isa, lines, code.let(v.join(group)))

    return by_register(code, bundle, isa.lanes_for(1) // v.lanes_of(bundle[0]), compute)


def _shortcut(isa: Isa, instruction: Instruction, lanes: int) -> _Shortcut | None:
    lacks_estimate = instruction.op == "inverse_root" and not isa.estimates_roots(lanes)
    if lanes == 1 or instruction.dtype != "float32" or lacks_estimate:
        return None
    return _SHORTCUTS.get(instruction.op)


def _with_shortcut(
    code: Code, isa: Isa, instruction: Instruction, shortcut: _Shortcut, bundle: Bundle
) -> Bundle:
    """Only a bundle in which the shortcut fails is computed again, by the plain meaning."""
    quick = computed(code, isa, lambda x: shortcut.function(x, *instruction.params), bundle)
    results = [Register(code, vector) for vector in quick]
    failures = map(v.is_nonzero, computed(code, isa, shortcut.fails, bundle))
    with code.when(v.in_any_lane(functools.reduce(tirx.Or, failures))):
        plain = computed(code, isa, composite.meaning(instruction, ("float32",)), bundle)
        for result, vector in zip(results, plain, strict=True):
            result.set(vector)
    return [result.get() for result in results]


def _literal(instruction: Instruction, lanes: int) -> Vector:
    dtype = "bool" if instruction.dtype == "bool" else stored_type(instruction.dtype)
    return v.const(instruction.params[0], dtype, lanes)


def _as_number(vector: Vector) -> Vector:
    """Bools as bytes, and anything else as it is."""
    return v.cast(vector, "uint8") if v.element_of(vector) == "bool" else vector


def _basic(code: Code, instruction: Instruction, *args: Vector) -> Vector:
    op, dtype = instruction.op, instruction.dtype
    if op == "mul" and dtypes.is_float(dtype):
        return v.rounded_product(*map(_hide_zero, args))
    if op == "div" and dtypes.is_float(dtype):
        return tirx.Div(*map(_hide_zero, args))
    if op in _WRAPPING:
        return v.wrapping(_WRAPPING[op], *args)
    if op in _LOGICAL and dtype == "bool":
        return _LOGICAL[op](*args)
    if op in _COMPARISONS:
        return _compare(code, op, args)
    if op == "cast":
        return v.cast(_as_number(args[0]), dtype)
    if op == "bitcast":
        return v.bits(args[0], stored_type(dtype))
    if op == "call":
        return _call(instruction.params[0], args)
    if op == "lookup":
        return _look_up(code, instruction, args[0])
    return _PLAIN[op](*args)


def _hide_zero(vector: Vector) -> Vector:
    """TVM folds a product or quotient with a zero as if there were no NaN and no infinity."""
    scalar = vector.value if isinstance(vector, tirx.Broadcast) else vector
    is_zero = isinstance(scalar, tirx.FloatImm) and scalar.value == 0
    return v.fenced(vector) if is_zero else vector


def _compare(code: Code, op: str, args: Sequence[Vector]) -> Vector:
    """Through registers, since TVM simplifies comparisons as if there were no NaN or overflow."""
    a, b = (Register(code, _as_number(arg)).current for arg in args)
    flags = code.let(_as_number(_COMPARISONS[op](a, b)))
    return v.is_nonzero(flags)


def _look_up(code: Code, instruction: Instruction, indices: Vector) -> Vector:
    """One lane at a time."""
    table = code.constant(np.array(instruction.params, stored_type(instruction.dtype)))
    if v.element_of(indices) == "int8":
        indices = v.bits(indices, "uint8")
    indices = code.let(v.cast(indices, "int32"))
    found = v.join([table.load(index) for index in v.split(indices, 1)])
    return v.is_nonzero(found) if instruction.dtype == "bool" else found


def _call(name: str, args: Sequence[Vector]) -> Vector:
    if name != "fmod":
        return v.lanewise(f"llvm.{_LLVM_NAMES.get(name, name)}", *args)
    # LLVM has no intrinsic for it, so each lane calls the C library.
    dtype = v.element_of(args[0])
    function = "fmodf" if dtype == "float32" else "fmod"
    dividends, divisors = (v.split(arg, 1) for arg in args)
    pairs = zip(dividends, divisors, strict=True)
    return v.join([tirx.call_pure_extern(dtype, function, *pair) for pair in pairs])
