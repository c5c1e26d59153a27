"""What is known of a small computed tensor, such as a shape on its way from SHAPE to RESHAPE.

Each element is a `Ratio` of sizes, or None where only a run can tell. A rule gives a ratio only
where the machine's arithmetic is exact, so that both agree.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir import composite
from tvm_tflite_ext.ir.formula import Instruction
from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Map, Primitive, Reduce, Sizes

_MOST_ELEMENTS = 64
_TYPES = ("bool", "float32", "float64", *dtypes.INDICES)


@dataclass(frozen=True)
class Ratio:
    """An integer or a bool has the denominator one."""

    numerator: Size
    denominator: int = 1

    @property
    def is_exact(self) -> bool:
        """If not, the machine holds the nearest float, which lies between the same integers."""
        return self.denominator.bit_count() == 1


@dataclass(frozen=True)
class _Below:
    """The undecided result of `lower < upper`, which a minimum or a maximum selects by."""

    lower: Ratio
    upper: Ratio


_Fact: TypeAlias = Ratio | _Below | None
_FALSE, _TRUE = Ratio(0), Ratio(1)


def known_sizes(value: Value) -> list[Size | None]:
    """List the elements of an integer tensor of fixed shape, with None for an unknown one."""
    if value.data is not None:
        return value.data.ravel().tolist()
    if value.known is None:
        return [None] * sizes.fixed(value.size)
    return [ratio and ratio.numerator for ratio in value.known.flat]


def as_constant(known: Array | None, dtype: str) -> Array | None:
    """The elements, if none varies. Not for floats, whose zero has a sign."""
    if known is None or dtypes.is_float(dtype):
        return None
    numbers = [ratio and ratio.numerator for ratio in known.flat]
    if None in numbers or not sizes.are_fixed(numbers):
        return None
    return np.array(numbers, dtype).reshape(known.shape)


def derive(primitive: Primitive, operands: Sequence[Value], result: Value) -> Array | None:
    """What is known of the result of a primitive, if anything."""
    if isinstance(primitive, Sizes):
        return np.array(list(map(Ratio, primitive.values))).reshape(result.fixed_shape)
    joins_constants = isinstance(primitive, Concatenate) and result.dtype in dtypes.INDICES
    if not joins_constants and all(operand.known is None for operand in operands):
        return None
    if not all(map(_is_followed, [*operands, result])) or primitive.symbols:
        return None
    facts = _derive(primitive, operands)
    if facts is None:
        return None
    ratios = [fact if isinstance(fact, Ratio) else None for fact in facts.flat]
    return np.array(ratios).reshape(result.fixed_shape) if any(ratios) else None


def _is_followed(value: Value) -> bool:
    return value.dtype in _TYPES and value.is_fixed and value.size <= _MOST_ELEMENTS


def _derive(primitive: Primitive, operands: Sequence[Value]) -> Array | None:
    arrays = list(map(_facts_of, operands))
    if isinstance(primitive, Concatenate):
        return primitive.fold(arrays)
    if isinstance(primitive, Gather) and operands[1].data is not None:
        return primitive.fold([arrays[0], operands[1].data])
    if isinstance(primitive, Map):
        pairs = zip(primitive.accesses, arrays, strict=True)
        shape = tuple(map(sizes.fixed, primitive.shape))
        read = [np.broadcast_to(access.read(array, shape), shape).flat for access, array in pairs]
        return np.array([primitive.formula.run(each, _execute) for each in zip(*read, strict=True)])
    if isinstance(primitive, Reduce) and operands[0].dtype in dtypes.INDICES:
        combine = functools.partial(_combine, primitive.kind, operands[0].dtype)
        terms = arrays[0].reshape(tuple(map(sizes.fixed, primitive.shape)))
        return np.asarray(np.frompyfunc(combine, 2, 1).reduce(terms, 1))
    return None


def _facts_of(value: Value) -> Array:
    if value.data is not None:
        return np.array([_of_number(number) for number in value.data.ravel().tolist()])
    return np.full(value.fixed_shape, None) if value.known is None else value.known


def _of_number(number: float) -> Ratio | None:
    return Ratio(*number.as_integer_ratio()) if math.isfinite(number) else None


def _combine(kind: str, dtype: str, a: Ratio | None, b: Ratio | None) -> Ratio | None:
    if a is None or b is None:
        return None
    return _if_held(_REDUCTIONS[kind](a, b), dtype)


def _execute(instruction: Instruction, args: list[_Fact]) -> _Fact:
    op, dtype = instruction.op, instruction.dtype
    if dtype not in _TYPES:
        return None
    if op == "literal":
        return _of_number(instruction.params[0])
    if op == "select":
        return _select(*args)
    deciding = {"and": _FALSE, "or": _TRUE}.get(op)
    if dtype == "bool" and deciding and deciding in args:
        return deciding
    ratios = [arg for arg in args if isinstance(arg, Ratio)]
    if len(ratios) < len(args):
        return None
    if op == "clamp":
        return composite.meaning(instruction, (dtype,)).run(args, _execute)
    if op in ("lt", "le", "eq"):
        return _compare(op, *ratios)
    if dtype == "bool":
        return _logic(op, ratios)
    return _if_held(_arithmetic(instruction, ratios), dtype)


def _select(condition: _Fact, if_true: _Fact, if_false: _Fact) -> _Fact:
    if condition in (_TRUE, _FALSE):
        return if_true if condition == _TRUE else if_false
    if isinstance(condition, _Below) and {if_true, if_false} == {condition.lower, condition.upper}:
        extreme = _least if if_true == condition.lower else _greatest
        return extreme(condition.lower, condition.upper)
    return None


def _compare(op: str, a: Ratio, b: Ratio) -> _Fact:
    are_exact = a.is_exact and b.is_exact
    if not are_exact and 1 not in (a.denominator, b.denominator):
        return None
    low, high = sizes.bounds(a.numerator * b.denominator - b.numerator * a.denominator)
    always = {"lt": high < 0, "le": high <= 0, "eq": low == high == 0}[op]
    never = {"lt": low >= 0, "le": low > 0, "eq": low > 0 or high < 0}[op]
    if always or never:
        return _TRUE if always else _FALSE
    return _Below(a, b) if op == "lt" and are_exact else None


def _logic(op: str, args: Sequence[Ratio]) -> Ratio | None:
    trues = args.count(_TRUE)
    results = {"not": trues == 0, "and": trues == 2, "or": trues > 0, "xor": trues == 1}
    return Ratio(int(results[op])) if op in results else None


def _arithmetic(instruction: Instruction, args: Sequence[Ratio]) -> Ratio | None:
    op = instruction.params[0] if instruction.op == "call" else instruction.op
    is_float = dtypes.is_float(instruction.dtype)
    if op == "floor":
        return Ratio(args[0].numerator // args[0].denominator)
    if op == "ceil":
        return Ratio(ceil_div(args[0].numerator, args[0].denominator))
    if op == "cast" and not is_float:
        return _truncated(args[0].numerator, args[0].denominator)
    if not all(arg.is_exact for arg in args):
        return None
    if op == "cast":
        return args[0]
    if op == "div":
        return _divide(*args) if is_float else _truncated(args[0].numerator, args[1].numerator)
    return _OPERATORS[op](*args) if op in _OPERATORS else None


def _truncated(dividend: Size, divisor: Size) -> Ratio | None:
    is_like_floor = divisor == 1 or (sizes.lowest(dividend) >= 0 and sizes.lowest(divisor) > 0)
    return Ratio(dividend // divisor) if is_like_floor else None


def _divide(a: Ratio, b: Ratio) -> Ratio | None:
    if not isinstance(b.numerator, int) or b.numerator <= 0:
        return None
    return Ratio(a.numerator * b.denominator, a.denominator * b.numerator)


def _multiply(a: Ratio, b: Ratio) -> Ratio:
    return Ratio(a.numerator * b.numerator, a.denominator * b.denominator)


def _on_numerators(function: Callable[[Size, Size], Size], a: Ratio, b: Ratio) -> Ratio:
    common = math.lcm(a.denominator, b.denominator)
    left, right = (each.numerator * (common // each.denominator) for each in (a, b))
    return Ratio(function(left, right), common)


_add = functools.partial(_on_numerators, lambda a, b: a + b)
_subtract = functools.partial(_on_numerators, lambda a, b: a - b)
_least = functools.partial(_on_numerators, sizes.least)
_greatest = functools.partial(_on_numerators, sizes.greatest)
_Rules: TypeAlias = dict[str, Callable[[Ratio, Ratio], Ratio]]
_OPERATORS: _Rules = {"add": _add, "sub": _subtract, "mul": _multiply}
_REDUCTIONS: _Rules = {"sum": _add, "prod": _multiply, "min": _least, "max": _greatest}


def _if_held(ratio: Ratio | None, dtype: str) -> Ratio | None:
    """Return the ratio if the type holds it exactly, and None where it would wrap or round."""
    if ratio is None:
        return None
    low, high = sizes.bounds(ratio.numerator)
    if dtypes.is_float(dtype):
        return ratio if max(-low, high, ratio.denominator) < dtypes.EXACT_FLOAT else None
    # A size without a bound of its own is at its ceiling long before it could wrap.
    high = min(high, sizes.capacity(ratio.numerator))
    least, most = dtypes.finite_range(dtype)
    return ratio if least <= low and high <= most else None
