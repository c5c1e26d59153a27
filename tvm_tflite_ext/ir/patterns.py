"""Finding an expression in a formula.

A pattern is a name, which matches any instruction, or an operation followed by the patterns of its
arguments. So `("mul", ("cast", "total"), "scale")` finds a cast times anything, in either order.
"""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from tvm_tflite_ext.ir.formula import Formula

Pattern: TypeAlias = "str | tuple[Pattern, ...]"
# The position of the instruction that each name stands for.
Match: TypeAlias = dict[str, int]

_COMMUTATIVE = ("add", "mul")


def matches(formula: Formula, pattern: Pattern, position: int = -1) -> Iterator[Match]:
    """Each way in which the instruction at `position` fits. By default that is the result."""
    if isinstance(pattern, str):
        yield {pattern: position}
        return
    op, *parts = pattern
    instruction = formula.instructions[position]
    if instruction.op != op or len(instruction.args) != len(parts):
        return
    yield from _all_match(formula, parts, instruction.args)
    if op in _COMMUTATIVE:
        yield from _all_match(formula, parts, instruction.args[::-1])


def _all_match(formula: Formula, parts: Sequence[Pattern], args: Sequence[int]) -> Iterator[Match]:
    if not parts:
        yield {}
        return
    for first in matches(formula, parts[0], args[0]):
        for others in _all_match(formula, parts[1:], args[1:]):
            yield first | others
