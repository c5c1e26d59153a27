"""A program as text.

Inputs are named x, states s, constants c and results t. A primitive's geometry leaves out the
fields that are zero, false or at their default.
"""

import dataclasses
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.ir.attention import Attention
from tvm_tflite_ext.ir.control import Control
from tvm_tflite_ext.ir.expressions import (
    expectation_text,
    formula_lines,
    read_text,
    size_text,
    symbol_text,
)
from tvm_tflite_ext.ir.primitives import Expect, IndexedMap, Map, Primitive, SetSize, Sweep
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step, with_bodies

_WIDTH = 100
_DETAIL = " " * 6
_MOST_VALUES_SHOWN = 4


def program_text(program: Program) -> str:
    states = [
        f"state {state.key!r}: {_type(Buffer.constant(state.initial))}" for state in program.states
    ]
    functions = with_bodies(program.functions)
    names = identifiers(function.name for function in functions)
    labels = dict(zip(functions, names, strict=True))
    symbols = [f"symbol {symbol_text(symbol)}" for symbol in program.symbols]
    sections = [lines for lines in (symbols, states) if lines]
    sections += [list(_FunctionPrinter(labels).lines(function)) for function in functions]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def identifiers(names: Iterable[str]) -> list[str]:
    """A distinct and harmless word for each name, which may come from a file."""
    seen: Counter[str] = Counter()
    words = []
    for name in names:
        word = re.sub(r"\W", "_", name, flags=re.ASCII) or "_"
        words.append(f"{word}.{seen[word]}" if seen[word] else word)
        seen[word] += 1
    return words


def comment(sources: Sequence[str]) -> list[str]:
    """The line that names a step's operators, if it has any."""
    return [f"# {printable(', '.join(sources))}"] if any(sources) else []


def wrapped(line: str) -> list[str]:
    """A long line goes on, further indented, after a comma."""
    first, *rest = line.split(", ")
    indent = " " * (len(line) - len(line.lstrip()) + 8)
    lines = [first]
    for part in rest:
        if len(lines[-1]) + len(f", {part},") <= _WIDTH:
            lines[-1] += f", {part}"
        else:
            lines[-1] += ","
            lines.append(indent + part)
    return lines


class _FunctionPrinter:
    def __init__(self, labels: Mapping[Function, str]) -> None:
        self._labels = labels
        self._names: dict[Buffer, str] = {}
        self._counts: Counter[str] = Counter()

    def lines(self, function: Function) -> Iterator[str]:
        inputs = self._declare(function.inputs, "x")
        yield from wrapped(f"function {self._labels[function]}({inputs}):")
        for key, buffer in function.state_reads.items():
            yield f"  {self._declare([buffer], 's')} = state {key!r}"
        for step in function.steps:
            yield from self._step(step)
        yield from self._constants(function.results)
        for key, buffer in function.state_writes.items():
            yield f"  state {key!r} = {self._list([buffer])}"
        yield f"  return {self._list(function.outputs)}".rstrip()

    def _declare(self, buffers: Sequence[Buffer], letter: str) -> str:
        for buffer in buffers:
            self._names[buffer] = f"{letter}{self._counts[letter]}"
            self._counts[letter] += 1
        return ", ".join(f"{self._names[buffer]}: {_type(buffer)}" for buffer in buffers)

    def _list(self, buffers: Sequence[Buffer]) -> str:
        # A malformed program is printed too, since that is when it is most needed.
        return ", ".join(self._names.get(buffer, "undefined") for buffer in buffers)

    def _constants(self, buffers: Sequence[Buffer]) -> Iterator[str]:
        for buffer in buffers:
            if buffer.data is None or buffer in self._names:
                continue
            line = f"  {self._declare([buffer], 'c')} = constant"
            if buffer.data.size <= _MOST_VALUES_SHOWN:
                line += f" [{', '.join(map(str, buffer.data.flat))}]"
            yield line

    def _step(self, step: Step) -> Iterator[str]:
        primitive = step.primitive
        yield from (f"  {line}" for line in comment(step.sources))
        yield from self._constants(step.reads)
        if isinstance(primitive, SetSize | Expect):
            yield from self._guard(primitive, step.operands)
            return
        call = f"{primitive.label}({self._list(step.operands)})"
        yield from wrapped(f"  {self._declare(step.results, 't')} = {call}")
        if isinstance(primitive, Map):
            yield from _map_lines("over", primitive, self._reads(primitive, step.operands))
            return
        if isinstance(primitive, IndexedMap):
            yield from self._indexed_map(primitive, step.operands)
            return
        if isinstance(primitive, Attention):
            yield from self._attention(primitive, step)
            return
        details = _geometry(primitive)
        if step.bodies:
            details.append(f"bodies={','.join(self._labels[body] for body in step.bodies)}")
        yield from textwrap.wrap(
            " ".join(details), _WIDTH, initial_indent=_DETAIL, subsequent_indent=_DETAIL
        )
        if step.prologue:
            reads = self._reads(step.prologue, step.operands)
            yield from _map_lines("prologue over", step.prologue, reads)
        if step.epilogue:
            reads = ["result", *self._reads(step.epilogue, step.extras, first=1)]
            yield from _map_lines("epilogue over", step.epilogue, reads)

    def _indexed_map(self, indexed: IndexedMap, operands: Sequence[Buffer]) -> list[str]:
        function = indexed.function
        reads = self._reads(function, operands)
        terms: dict[int, list[str]] = defaultdict(list)
        for jump in indexed.jumps:
            terms[jump.operand].append(f"{size_text(jump.stride)}*{reads[jump.indices]}")
        for position, jumps in terms.items():
            buffer, access = operands[position], function.accesses[position]
            name = self._list([buffer])
            reads[position] = read_text(name, buffer.size, access, function.shape, jumps)
        return _map_lines("over", function, reads)

    def _attention(self, attention: Attention, step: Step) -> Iterator[str]:
        given = attention.split(step.operands)
        for name in ("query", "key", "value", "reach"):
            if function := getattr(attention, name):
                reads = self._reads(function, getattr(given, name))
                yield from _map_lines(f"{name} over", function, reads)
        if attention.beta != 1:
            yield f"{_DETAIL}beta={attention.beta}"
        masks = self._reads(attention.scores, given.masks, first=1)
        yield from _map_lines("scores over", attention.scores, ["product", *masks])
        (result,), shape = step.results, attention.result_shape
        place = read_text(self._list([result]), result.size, attention.result, shape)
        yield f"{_DETAIL}result over {_value(shape)}: {place}"

    def _guard(self, guard: SetSize | Expect, operands: Sequence[Buffer]) -> Iterator[str]:
        if isinstance(guard, SetSize):
            yield f"  {guard.symbol} = {self._list(operands[:1])}"
            status = operands[1:]
        else:
            yield f"  expect {expectation_text(guard.size)}"
            status = operands
        earlier = f"{self._list(status)} or " if status else ""
        yield f"{_DETAIL}or fail with {earlier}{guard.message!r}"

    def _reads(self, function: Map, buffers: Sequence[Buffer], first: int = 0) -> list[str]:
        return [
            read_text(self._list([buffer]), buffer.size, access, function.shape)
            for buffer, access in zip(buffers, function.accesses[first:], strict=True)
        ]


def _type(buffer: Buffer) -> str:
    return f"{buffer.dtype}{_value(buffer.shape)}"


def _map_lines(title: str, function: Map, reads: Sequence[str]) -> list[str]:
    head = f"{_DETAIL}{title} {_value(function.shape)}:"
    lines = formula_lines(function.formula, reads)
    if len(lines) == 1 and len(head) + len(lines[0]) < _WIDTH:
        return [f"{head} {lines[0]}"]
    return [head, *(f"{_DETAIL}  {line}" for line in lines)]


def _geometry(primitive: Primitive) -> list[str]:
    assert dataclasses.is_dataclass(primitive)
    words = []
    for field in dataclasses.fields(primitive):
        value = getattr(primitive, field.name)
        names_a_body = isinstance(primitive, Control) and isinstance(value, str)
        if value and value != field.default and not names_a_body:
            words.append(field.name if value is True else f"{field.name}={_value(value)}")
    return words


def _value(value: object) -> str:
    if isinstance(value, Sweep):
        words = [f"{_value(value.size)}->{_value(value.output)}"]
        for name, default in Sweep._field_defaults.items():
            if getattr(value, name) != default:
                words.append(f"{name}={_value(getattr(value, name))}")
        return f"({','.join(words)})"
    if isinstance(value, tuple):
        return f"[{','.join(map(_value, value))}]"
    if isinstance(value, Varying):
        # Spaces part the fields of a geometry.
        return str(value).replace(" ", "")
    return repr(value) if isinstance(value, str) else str(value)
