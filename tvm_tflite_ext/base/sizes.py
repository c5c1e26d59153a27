"""Sizes that vary from one run to the next.

A size is an int, or a `Varying`: a polynomial in bounded symbols, and in quotients, minima and
maxima of other sizes. Python's operators work on both, and give an int wherever they can.

    n = symbol("n", 1, 8)
    (4 * n) // 2 == 2 * n      # `==` compares the written form; `are_equal` tries harder.
    n <= 8                     # True, since the bounds decide it.
    n < 4, range(n)            # Each raises VaryingSizeError.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, NoReturn, TypeAlias, TypeVar, overload

import numpy as np

from tvm_tflite_ext.base.errors import UnsupportedModelError

_T = TypeVar("_T")
# Bounds are exact if a size's symbols have at most this many combinations, which are all tried.
_MOST_TRIED = 1 << 14


class VaryingSizeError(UnsupportedModelError):
    """Something must be decided at compile time, but depends on a size that varies."""


class Bounds(NamedTuple):
    """Both are inclusive."""

    low: int
    high: int


@dataclass(frozen=True)
class Symbol:
    """A number that an input's shape or a kernel sets.

    A product of sizes that depend on data can have a bound that no memory holds. So such a symbol
    has a `ceiling`: the most elements of a tensor that it sizes, which is checked at run time.
    """

    name: str
    low: int
    high: int
    ceiling: int | None = None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Operation:
    """`kind` is "min", "max", or "//", which rounds down and has a positive divisor."""

    kind: str
    left: Size
    right: Size

    def __str__(self) -> str:
        return self._text

    @functools.cached_property
    def _text(self) -> str:
        """Kept, since every sum and product sorts its factors by it."""
        if self.kind == "//":
            return f"({_bracketed(self.left)} // {_bracketed(self.right)})"
        return f"{self.kind}({self.left}, {self.right})"


Factor: TypeAlias = Symbol | Operation
Product: TypeAlias = tuple[Factor, ...]


class Term(NamedTuple):
    factors: Product
    coefficient: int


@dataclass(frozen=True, repr=False)
class Varying:
    """A sum of terms, in a fixed order. It is true, as any size but the number zero is."""

    terms: tuple[Term, ...]

    __array_ufunc__ = None  # NumPy's integers on the left defer to the reflected operators.

    def __add__(self, other: Size) -> Size:
        return _sum([*self.terms, *_terms(other)]) if _is_size(other) else NotImplemented

    def __mul__(self, other: Size) -> Size:
        if not _is_size(other):
            return NotImplemented
        return _sum(
            Term(_ordered(a.factors + b.factors), a.coefficient * b.coefficient)
            for a in self.terms
            for b in _terms(other)
        )

    def __radd__(self, other: int) -> Size:
        return self.__add__(other)

    def __rmul__(self, other: int) -> Size:
        return self.__mul__(other)

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, divisor: Size) -> Size:
        return _quotient(self, divisor)

    def __rfloordiv__(self, dividend: int) -> Size:
        return _quotient(int(dividend), self)

    def __mod__(self, divisor: Size) -> Size:
        return simplified(self - self // divisor * divisor)

    def __rmod__(self, dividend: int) -> Size:
        return simplified(dividend - dividend // self * self)

    def __divmod__(self, divisor: Size) -> tuple[Size, Size]:
        return self // divisor, self % divisor

    def __le__(self, other: Size) -> bool:
        return _decide(self, other)

    def __ge__(self, other: Size) -> bool:
        return _decide(other, self)

    def __lt__(self, other: Size) -> bool:
        return not _decide(other, self)

    def __gt__(self, other: Size) -> bool:
        return not _decide(self, other)

    def __index__(self) -> NoReturn:
        raise VaryingSizeError(f"it needs a fixed size where the model has {self}, which varies")

    def __repr__(self) -> str:
        return " + ".join(map(_term_text, self.terms)).replace("+ -", "- ")


Size: TypeAlias = int | Varying


def symbol(name: str, low: int, high: int) -> Size:
    return size_of(Symbol(name, low, high))


def size_of(factor: Factor) -> Size:
    low, high = _factor_bounds(factor)
    return low if low == high else Varying((Term((factor,), 1),))


def fixed(size: Size) -> int:
    """The size as a number. Raises VaryingSizeError if it is none."""
    return operator.index(size)


def are_fixed(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(size, Varying) for size in sizes)


def symbols_in(*sizes: Size) -> list[Symbol]:
    """Each once, in the order in which they occur."""
    found: list[Symbol] = []
    for size in sizes:
        for factor in (factor for term in _terms(size) for factor in term.factors):
            if isinstance(factor, Symbol):
                found.append(factor)
            else:
                found += symbols_in(factor.left, factor.right)
    return list(dict.fromkeys(found))


# Arithmetic


@overload
def least(a: int, b: int) -> int: ...
@overload
def least(a: Size, b: Size) -> Size: ...
def least(a: Size, b: Size) -> Size:
    return _extreme("min", a, b)


@overload
def greatest(a: int, b: int) -> int: ...
@overload
def greatest(a: Size, b: Size) -> Size: ...
def greatest(a: Size, b: Size) -> Size:
    return _extreme("max", a, b)


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def total(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.add, sizes, 0)


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The size that gives `dividend` when multiplied by `divisor`, if there is one."""
    if divisor == 0:
        return None
    quotient, remainder = long_division(dividend, divisor)
    return quotient if remainder == 0 else None


def long_division(dividend: Size, divisor: Size) -> tuple[Size, Size]:
    """A quotient and a remainder, which has the terms that do not divide and may be of any size."""
    leading, rest = _terms(divisor)[0], dividend
    quotient: Size = 0
    remainder: Size = 0
    while isinstance(rest, Varying):
        term = rest.terms[0]
        factors = Counter(term.factors)
        factors.subtract(leading.factors)
        if min(factors.values()) < 0 or term.coefficient % leading.coefficient:
            remainder += _sum([term])
            rest -= _sum([term])
            continue
        part = _sum([Term(_ordered(factors.elements()), term.coefficient // leading.coefficient)])
        quotient += part
        rest -= part * divisor
    whole, rest = (0, rest) if isinstance(divisor, Varying) else divmod(int(rest), int(divisor))
    return quotient + whole, remainder + rest


def _is_size(value: object) -> bool:
    return isinstance(value, Varying | numbers.Integral)


def _terms(size: Size) -> tuple[Term, ...]:
    return size.terms if isinstance(size, Varying) else (Term((), int(size)),)


def _ordered(factors: Iterable[Factor]) -> Product:
    return tuple(sorted(factors, key=str))


def _sum(terms: Iterable[Term]) -> Size:
    """Add up terms. Those with the most factors come first, as division needs them."""
    coefficients: Counter[Product] = Counter()
    for factors, coefficient in terms:
        coefficients[factors] += coefficient
    kept = [Term(*item) for item in coefficients.items() if item[1]]
    if not any(term.factors for term in kept):
        return coefficients[()]
    kept.sort(key=lambda term: (-len(term.factors), list(map(str, term.factors))))
    return Varying(tuple(kept))


def _quotient(dividend: Size, divisor: Size) -> Size:
    """A divisor that varies counts as one where it is below that."""
    exact = exact_quotient(dividend, divisor)
    if exact is not None:
        return exact
    if isinstance(divisor, Varying):
        return size_of(Operation("//", dividend, greatest(divisor, 1)))
    divisor = int(divisor)
    if divisor < 0:
        return -dividend // -divisor
    # Equal quotients should be written alike: what divides comes out, and the sign too.
    whole = _sum(
        Term(factors, coefficient // divisor)
        for factors, coefficient in _terms(dividend)
        if coefficient % divisor == 0 or not factors
    )
    rest = dividend - whole * divisor
    if not isinstance(rest, Varying):
        return whole
    coefficients = [term.coefficient for term in rest.terms if term.factors]
    if coefficients[0] < 0:
        return whole - (divisor - 1 - rest) // divisor
    common = math.gcd(divisor, *coefficients)
    if common > 1:
        return whole + rest // common // (divisor // common)
    return whole + _single_quotient(rest, divisor)


def _single_quotient(dividend: Varying, divisor: int) -> Size:
    """A quotient of a quotient is one, as after two strided layers."""
    inner = dividend.terms[0].factors[0]
    added = dividend - size_of(inner)
    if isinstance(inner, Operation) and inner.kind == "//" and are_fixed([inner.right, added]):
        return (inner.left + added * inner.right) // (inner.right * divisor)
    return size_of(Operation("//", dividend, divisor))


def _extreme(kind: str, a: Size, b: Size) -> Size:
    if is_at_most(a, b):
        return a if kind == "min" else b
    if is_at_most(b, a):
        return b if kind == "min" else a
    return size_of(Operation(kind, *sorted((a, b), key=str, reverse=True)))


# What the bounds tell


def lowest(size: Size) -> int:
    return bounds(size).low


def highest(size: Size) -> int:
    return bounds(size).high


def capacity(elements: Size) -> int:
    """How many elements to plan memory for, in a tensor of that size."""
    if not isinstance(elements, Varying):
        return elements
    ceilings = [each.ceiling for each in symbols_in(elements) if each.ceiling is not None]
    return min(highest(elements), max(ceilings)) if ceilings else highest(elements)


def is_at_most(a: Size, b: Size) -> bool:
    """Whether that holds in every run."""
    return highest(a - b) <= 0


def are_equal(a: Size, b: Size) -> bool:
    """Whether they are in every run."""
    return bounds(a - b) == (0, 0)


def may_be_equal(a: Size, b: Size) -> bool:
    low, high = bounds(a - b)
    return low <= 0 <= high


def simplified(size: Size) -> Size:
    low, high = bounds(size)
    return low if low == high else size


def _decide(a: Size, b: Size) -> bool:
    """Whether a <= b."""
    low, high = bounds(a - b)
    if low <= 0 < high:
        raise VaryingSizeError(f"it must know whether {a} exceeds {b}, which varies")
    return high <= 0


def bounds(size: Size) -> Bounds:
    """No run leaves them. They are wider than need be only for sizes with many combinations."""
    return _varying_bounds(size) if isinstance(size, Varying) else Bounds(size, size)


@functools.lru_cache(maxsize=4096)
def _varying_bounds(size: Varying) -> Bounds:
    low = high = 0
    for factors, coefficient in size.terms:
        term = Bounds(coefficient, coefficient)
        for factor in factors:
            term = _at_corners(operator.mul, term, _factor_bounds(factor))
        low += term.low
        high += term.high
    symbols = symbols_in(size)
    combinations = math.prod(each.high - each.low + 1 for each in symbols)
    if combinations > _MOST_TRIED or max(-low, high) > np.iinfo(np.int64).max:
        return Bounds(low, high)
    grids = np.ix_(*(np.arange(each.low, each.high + 1) for each in symbols))
    values = _NUMPY.compute(size, dict(zip(symbols, grids, strict=True)).__getitem__)
    return Bounds(int(values.min()), int(values.max()))


def _factor_bounds(factor: Factor) -> Bounds:
    if isinstance(factor, Symbol):
        return Bounds(factor.low, factor.high)
    function = _PYTHON.operations[factor.kind]
    return _at_corners(function, bounds(factor.left), bounds(factor.right))


def _at_corners(function: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    values = [function(x, y) for x in a for y in b]
    return Bounds(min(values), max(values))


# Sizes as numbers, expressions or text


class Arithmetic(Generic[_T]):
    """How to compute sizes in some kind of value. `operations` has + * // min and max."""

    def __init__(
        self, number: Callable[[int], _T], operations: Mapping[str, Callable[[_T, _T], _T]]
    ) -> None:
        self.number = number
        self.operations = operations

    def compute(self, size: Size, value_of: Callable[[Symbol], _T]) -> _T:
        terms = []
        for factors, coefficient in _terms(size):
            values = [self._factor(factor, value_of) for factor in factors]
            if coefficient != 1 or not factors:
                values.append(self.number(coefficient))
            terms.append(functools.reduce(self.operations["*"], values))
        return functools.reduce(self.operations["+"], terms)

    def _factor(self, factor: Factor, value_of: Callable[[Symbol], _T]) -> _T:
        if isinstance(factor, Symbol):
            return value_of(factor)
        left, right = (self.compute(side, value_of) for side in (factor.left, factor.right))
        return self.operations[factor.kind](left, right)


OPERATORS = {"+": operator.add, "*": operator.mul, "//": operator.floordiv}
_PYTHON = Arithmetic[int](int, {**OPERATORS, "min": min, "max": max})
_NUMPY = Arithmetic[np.ndarray](np.array, {**OPERATORS, "min": np.minimum, "max": np.maximum})
_SIZES = Arithmetic[Size](int, {**OPERATORS, "min": least, "max": greatest})


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    return _PYTHON.compute(size, values.__getitem__)


def substitute(size: Size, sizes: Mapping[Symbol, Size]) -> Size:
    """Symbols that `sizes` lacks stay."""
    return _SIZES.compute(size, lambda each: sizes.get(each, size_of(each)))


def _term_text(term: Term) -> str:
    factors = "*".join(map(str, term.factors))
    if not factors:
        return str(term.coefficient)
    return {1: factors, -1: f"-{factors}"}.get(term.coefficient, f"{term.coefficient}*{factors}")


def _bracketed(size: Size) -> str:
    first, *others = _terms(size)
    is_atom = not others and len(first.factors) + (first.coefficient != 1) <= 1
    return str(size) if is_atom else f"({size})"
