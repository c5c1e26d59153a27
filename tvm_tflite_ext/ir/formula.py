"""Elementwise arithmetic, traced from Python once and evaluated by NumPy, TIR or Relay.

Float operations round one by one, as in LiteRT's reference kernels; only `multiply_add` may fuse.
Integer operations wrap.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tvm_tflite_ext.base import dtypes

Operand: TypeAlias = "Element | int | float | np.generic"
Number: TypeAlias = int | float | np.generic
# What an operation knows at compile time. Its type depends on the operation.
Parameter: TypeAlias = Any
_Value = TypeVar("_Value")


def _binary(
    op: str, result: str | None = None, swap: bool = False
) -> Callable[[Element, Operand], Element]:
    def method(self: Element, other: Operand) -> Element:
        args = (self.like(other), self) if swap else (self, self.like(other))
        return Element(op, result or self.dtype, args)

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Element:
    """One element of a tensor, while a function is being traced."""

    op: str
    dtype: str
    args: tuple[Element, ...] = ()
    params: tuple[Parameter, ...] = ()

    __array_ufunc__ = None  # NumPy scalars on the left defer to the reflected operators.
    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    # Integer division truncates toward zero, and its divisor must not be zero.
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __gt__ = _binary("lt", "bool"), _binary("lt", "bool", swap=True)
    __le__, __ge__ = _binary("le", "bool"), _binary("le", "bool", swap=True)
    equals = _binary("eq", "bool")
    __hash__ = object.__hash__

    def __eq__(self, other: Operand) -> Element:  # type: ignore[override]
        return self.equals(other)

    def __ne__(self, other: Operand) -> Element:  # type: ignore[override]
        return ~self.equals(other)

    def __neg__(self) -> Element:
        return self * -1 if dtypes.is_float(self.dtype) else 0 - self

    def __invert__(self) -> Element:
        return Element("not", "bool", (self,)) if self.dtype == "bool" else self ^ -1

    def __abs__(self) -> Element:
        return self.call("abs") if dtypes.is_float(self.dtype) else maximum(self, -self)

    def __bool__(self) -> bool:
        raise TypeError("an element has no truth value while it is traced; use where()")

    def like(self, other: Operand) -> Element:
        if not isinstance(other, Element):
            is_fraction = isinstance(other, float | np.floating) and not float(other).is_integer()
            if is_fraction and not dtypes.is_float(self.dtype):
                raise TypeError(f"cannot combine {self.dtype} with {other}; use astype()")
            return literal(other, self.dtype)
        if other.dtype != self.dtype:
            raise TypeError(f"cannot combine {self.dtype} with {other.dtype}; use astype()")
        return other

    def astype(self, dtype: str) -> Element:
        """A C cast: a float must be within the range of an integer type."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return ~self.equals(0)
        if self.op == "saturate" and dtype == self.args[0].dtype:
            zero_point, low, high = self.params
            return self.args[0].clamp(low - zero_point, high - zero_point) + zero_point
        return Element("cast", dtype, (self,))

    def view(self, dtype: str) -> Element:
        """The same bits as another type of the same width."""
        return self if dtype == self.dtype else Element("bitcast", dtype, (self,))

    def clamp(self, low: Number | None, high: Number | None) -> Element:
        """NaN passes through. None leaves a side open."""
        if low is None and high is None:
            return self
        if low is None and self.op == "clamp" and self.params[1] is None:
            return self.args[0].clamp(self.params[0], high)
        bounds = [None if bound is None else _as_type(bound, self.dtype) for bound in (low, high)]
        return Element("clamp", self.dtype, (self,), tuple(bounds))

    def call(self, function: str, *others: Operand) -> Element:
        """A function of the C math library, by its NumPy name: floor, rint, sqrt, power..."""
        if function == "erf":  # NumPy and LLVM lack it, so it is a composite.
            return Element("erf", self.dtype, (self,))
        return Element("call", self.dtype, (self, *map(self.like, others)), (function,))

    def lookup(self, table: dtypes.Array) -> Element:
        """table[self]. An int8 counts by its unsigned bits; any other index must be inside."""
        return Element("lookup", table.dtype.name, (self,), tuple(table.tolist()))


def _as_type(value: Number, dtype: str) -> int | float:
    with np.errstate(all="ignore"):
        return np.array(value).astype(dtype).item()


def literal(value: Number, dtype: str) -> Element:
    return Element("literal", dtype, (), (_as_type(value, dtype),))


def where(condition: Element, if_true: Operand, if_false: Operand) -> Element:
    """Two plain numbers give int32, or float32 if either is a float."""
    if not isinstance(condition, Element) or condition.dtype != "bool":
        raise TypeError("the condition of where() must be a comparison of elements")
    if isinstance(if_true, Element):
        typed = if_true
    elif isinstance(if_false, Element):
        typed = if_false
    else:
        is_float = isinstance(if_true, float) or isinstance(if_false, float)
        typed = literal(0, "float32" if is_float else "int32")
    return Element("select", typed.dtype, (condition, typed.like(if_true), typed.like(if_false)))


def minimum(a: Element, b: Operand) -> Element:
    """Like std::min, which returns `a` when either is NaN."""
    return where(a.like(b) < a, b, a)


def maximum(a: Element, b: Operand) -> Element:
    return where(a < b, b, a)


def multiply_add(a: Element, b: Operand, c: Operand) -> Element:
    """a * b + c, rounded once or twice, whichever is faster."""
    return Element("multiply_add", a.dtype, (a, a.like(b), a.like(c)))


class Instruction(NamedTuple):
    op: str
    dtype: str
    args: tuple[int, ...]
    params: tuple[Parameter, ...]


@dataclass(frozen=True)
class Formula:
    """A traced function as straight-line code. The last instruction is the result."""

    instructions: tuple[Instruction, ...]

    @staticmethod
    def trace(function: Callable[..., Element], input_types: Sequence[str]) -> Formula:
        inputs = [Element("input", dtype, (), (i,)) for i, dtype in enumerate(input_types)]
        result = function(*inputs)
        if not isinstance(result, Element):
            kind = type(result).__name__
            raise TypeError(f"an elementwise function must return an element, not {kind}")
        return Formula(_instructions_for(result))

    def __call__(self, *inputs: Element) -> Element:
        """Replay the formula inside another trace."""

        def rebuild(instruction: Instruction, args: list[Element]) -> Element:
            if instruction.op == "cast":
                return args[0].astype(instruction.dtype)
            if instruction.op == "clamp":
                return args[0].clamp(*instruction.params)
            return Element(instruction.op, instruction.dtype, tuple(args), instruction.params)

        return self.run(inputs, rebuild)

    def run(
        self, inputs: Sequence[_Value], execute: Callable[[Instruction, list[_Value]], _Value]
    ) -> _Value:
        """Interpret the formula over any kind of value."""
        values: list[_Value] = []
        for instruction in self.instructions:
            if instruction.op == "input":
                values.append(inputs[instruction.params[0]])
            else:
                values.append(execute(instruction, [values[i] for i in instruction.args]))
        return values[-1]

    def condition_for(self, position: int) -> Formula | None:
        """A test of the other inputs, without which the result does not depend on this one."""
        # For each instruction: the conditions under which it sees that input. None is always.
        guards: list[set[int | None]] = []
        for op, _, args, params in self.instructions:
            if op == "input" and params[0] == position:
                guards.append({None})
            elif op == "select" and [bool(guards[arg]) for arg in args] == [False, True, False]:
                guards.append({args[0]})
            else:
                guards.append(set().union(*(guards[arg] for arg in args)))
        if len(guards[-1]) != 1 or (condition := guards[-1].pop()) is None:
            return None
        return Formula.trace(Formula(self.instructions[: condition + 1]), self.signature)

    @property
    def dtype(self) -> str:
        return self.instructions[-1].dtype

    @property
    def is_copy(self) -> bool:
        return self.instructions[-1].op == "input"

    @property
    def selects(self) -> bool:
        return any(instruction.op == "select" for instruction in self.instructions)

    @property
    def input_types(self) -> dict[int, str]:
        """The inputs that are used, by position."""
        return {i.params[0]: i.dtype for i in self.instructions if i.op == "input"}

    @property
    def signature(self) -> list[str]:
        """The types with which to trace it again. An input that is not used counts as bool."""
        used = self.input_types
        return [used.get(position, "bool") for position in range(max(used, default=-1) + 1)]


def _instructions_for(result: Element) -> tuple[Instruction, ...]:
    """Arguments come before their users, and equal instructions once. Depth is no limit."""
    instructions: list[Instruction] = []
    positions: dict[Element, int] = {}
    # Keyed by text, which tells 0.0 from -0.0 and equates NaNs.
    known: dict[str, int] = {}
    pending = [result]
    while pending:
        element = pending[-1]
        missing = [arg for arg in element.args if arg not in positions]
        if missing:
            pending += reversed(missing)
            continue
        args = tuple(positions[arg] for arg in element.args)
        instruction = Instruction(element.op, element.dtype, args, element.params)
        text = repr(tuple(instruction))
        if text not in known:
            known[text] = len(instructions)
            instructions.append(instruction)
        positions[pending.pop()] = known[text]
    return tuple(instructions)
