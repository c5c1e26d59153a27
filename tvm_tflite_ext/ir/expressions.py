"""Sizes, formulas and accesses as text."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, Symbol, Varying, total
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.formula import Formula, Instruction, Parameter

_INFIX = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "shl": "<<", "shr": ">>",
    "and": "&", "or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==",
}  # fmt: skip
# A longer part of an expression gets a line of its own.
_LONGEST_PART = 56


class _Term(NamedTuple):
    text: str
    is_infix: bool = False


def symbol_text(symbol: Symbol) -> str:
    text = f"{symbol} in {symbol.low}..{symbol.high}"
    return text if symbol.ceiling is None else f"{text} (tensors up to {symbol.ceiling})"


def size_text(size: Size) -> str:
    """One word, or else in brackets."""
    is_sum = isinstance(size, Varying) and len(size.terms) > 1
    return f"({size})" if is_sum else str(size)


def expectation_text(size: Size) -> str:
    """That the size is at most zero, without a minus on either side."""
    terms = size.terms if isinstance(size, Varying) else ()
    positive = [Varying((term,)) for term in terms if term.coefficient > 0]
    left = total(positive) if terms else size
    return f"{left} <= {left - size}"


def read_text(
    name: str, size: Size, access: Access, shape: Shape, jumps: Sequence[str] = ()
) -> str:
    """The axes are i0, i1 and so on. An operand that is read whole and in order has no index."""
    if access.is_identity(shape, size) and not jumps:
        return name
    terms = list(jumps)
    for axis, (stride, extent) in enumerate(zip(access.strides, shape, strict=True)):
        if isinstance(stride, tuple):
            terms.append(f"table(i{axis})")
        elif stride and extent not in (0, 1):
            terms.append(f"i{axis}" if stride == 1 else f"{size_text(stride)}*i{axis}")
    if access.offset or not terms:
        terms.append(str(access.offset))
    return f"{name}[{' + '.join(terms)}]"


def formula_lines(formula: Formula, inputs: Sequence[str]) -> list[str]:
    """Shared and long parts as `v0 = ...`, and then the result."""
    *parts, result = formula.instructions
    uses = Counter(arg for instruction in formula.instructions for arg in instruction.args)
    terms: list[_Term] = []
    lines: list[str] = []
    for position, instruction in enumerate(parts):
        term = _term(instruction, terms, inputs)
        if instruction.args and (uses[position] > 1 or len(term.text) > _LONGEST_PART):
            name = f"v{len(lines)}"
            lines.append(f"{name} = {term.text}")
            term = _Term(name)
        terms.append(term)
    return [*lines, _term(result, terms, inputs).text]


def _term(instruction: Instruction, earlier: Sequence[_Term], inputs: Sequence[str]) -> _Term:
    op, dtype, params = instruction.op, instruction.dtype, instruction.params
    args = [earlier[position] for position in instruction.args]
    if op == "input":
        return _Term(inputs[params[0]])
    if op == "literal":
        return _Term(_number(params[0], dtype))
    if op in _INFIX:
        left, right = (f"({arg.text})" if arg.is_infix else arg.text for arg in args)
        return _Term(f"{left} {_INFIX[op]} {right}", is_infix=True)
    name, shown = op, [arg.text for arg in args]
    if op == "cast":
        name = dtype
    elif op == "call":
        name = params[0]
    elif op == "lookup":
        shown.append(f"{dtype}[{len(params)}]")
    elif op == "clamp":
        shown += [_number(bound, dtype) for bound in params]
    elif op in ("bitcast", "saturate", "saturate_halved"):
        shown += [dtype, *map(str, params)]
    else:
        shown += map(str, params)
    return _Term(f"{name}({', '.join(shown)})")


def _number(value: Parameter, dtype: str) -> str:
    """With the fewest digits that tell it from its neighbours in its own type."""
    return "None" if value is None else str(dtypes.numpy_type(dtype).type(value))
