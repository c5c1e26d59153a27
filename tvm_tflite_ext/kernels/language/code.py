"""Writing the statements of one kernel."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from tvm import ir, tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.vectors import Expr, Index

_REINTERPRET = ir.Op.get("tirx.reinterpret")
_ZERO = v.index_expr(0)
_ATOMS = (int, ir.Var, tirx.IntImm, tirx.FloatImm)
_STORED_AS = {"bool": "uint8", "bfloat16": "uint16"}


def stored_type(dtype: str) -> str:
    return _STORED_AS.get(dtype, dtype)


class Memory:
    """A flat array. Accesses need no alignment beyond the element's."""

    def __init__(self, size: int, dtype: str) -> None:
        self.size, self.dtype = size, stored_type(dtype)
        self.buffer = tirx.decl_buffer(
            (size,), self.dtype, "memory", data_alignment=dtypes.item_size(self.dtype)
        )

    def load(self, start: Index, lanes: int = 1) -> Expr:
        return tirx.BufferLoad(self.buffer, [_lanes_from(start, lanes)])

    def address(self, index: Index) -> Expr:
        return tirx.address_of(self.load(index))


def _lanes_from(start: Index, lanes: int) -> Expr:
    return (
        v.index_expr(start)
        if lanes == 1
        else tirx.Ramp(v.index_expr(start), v.index_expr(1), lanes)
    )


@functools.cache
def _register_type(dtype: str) -> Any:
    return tirx.decl_buffer((1,), dtype, layout=None).ty


class Register:
    """A variable. Each is a buffer of its own, which LLVM keeps in a machine register."""

    def __init__(self, code: "Code", initial: Expr) -> None:
        self._code, self._buffer = (
            code,
            ir.Var("register", _register_type(v.type_of(v.index_expr(initial)))),
        )
        self.current = tirx.BufferLoad(self._buffer, [_ZERO])
        code.append(tirx.AllocBuffer(self._buffer))
        self.set(initial)

    def get(self) -> Expr:
        return self._code.let(self.current)

    def set(self, value: Expr) -> None:
        self._code.append(tirx.BufferStore(self._buffer, v.index_expr(value), [_ZERO]))


@dataclass
class Kernel:
    """Runs tasks `first` to `last - 1` of `tasks` independent ones. `scratch` has offsets into one thread's own."""

    body: Any
    arguments: dict[Buffer, Memory]
    scratch: list[tuple[Memory, int]]
    scratch_bytes: int
    first: Any
    last: Any
    tasks: int


class Code:
    def __init__(self) -> None:
        self._blocks: list[list[Any]] = [[]]
        self._arguments: dict[Buffer, Memory] = {}
        self._constants: dict[tuple[str, bytes], Memory] = {}
        # The results of `let`, which never change.
        self._settled: dict[int, Expr] = {}
        self._scratch: list[tuple[Memory, int]] = []
        self._scratch_bytes, self._tasks = 0, 1
        self.first, self.last = tirx.Var("first", "int32"), tirx.Var("last", "int32")

    def finish(self) -> Kernel:
        body = _sequence(self._blocks[0])
        return Kernel(
            body,
            self._arguments,
            self._scratch,
            self._scratch_bytes,
            self.first,
            self.last,
            self._tasks,
        )

    def argument(self, buffer: Buffer) -> Memory:
        if buffer not in self._arguments:
            self._arguments[buffer] = Memory(buffer.size, buffer.dtype)
        return self._arguments[buffer]

    def constant(self, array: Array) -> Memory:
        key = (array.dtype.name, array.tobytes())
        if key not in self._constants:
            self._constants[key] = self.argument(
                Buffer.constant(np.frombuffer(key[1], array.dtype))
            )
        return self._constants[key]

    def scratch(self, size: int, dtype: str) -> Memory:
        self._scratch.append((Memory(size, dtype), self._scratch_bytes))
        self._scratch_bytes += aligned(size * dtypes.item_size(dtype))
        return self._scratch[-1][0]

    def either(self, condition: Expr, first: tuple[Memory, Index], second: Memory) -> Memory:
        """`second`, or where the condition holds, as many elements of `first` from its index on."""
        memory = Memory(second.size, second.dtype)
        addresses = (
            tirx.reinterpret("uint64", address)
            for address in (first[0].address(first[1]), second.address(0))
        )
        chosen = ir.Call(
            _REINTERPRET,
            [self.let(tirx.Select(condition, *addresses))],
            ret_ty=memory.buffer.data.ty,
        )
        self.append(tirx.DeclBuffer(memory.buffer, data=chosen))
        return memory

    def append(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    def let(self, value: Expr) -> Expr:
        """Compute a value once, here.

        It goes through a register, since TVM's analysis inlines `Bind`s into each other, which takes exponential time.
        Only a comparison is left where it is used: TVM would keep it as bytes.
        """
        if isinstance(value, _ATOMS) or id(value) in self._settled or v.element_of(value) == "bool":
            return value
        value = Register(self, value).current
        self._settled[id(value)] = value
        return value

    def load(self, memory: Memory, start: Index, count: int, lanes: int | None = None) -> Expr:
        """`count` elements, in a vector of `lanes`."""
        return self.let(v.repeat_to(self.let(memory.load(start, count)), lanes or count))

    def store(self, memory: Memory, start: Index, value: Expr) -> None:
        self.append(tirx.BufferStore(memory.buffer, value, [_lanes_from(start, v.lanes_of(value))]))

    @contextmanager
    def loop(self, count: Index) -> Iterator[Index]:
        if isinstance(count, int) and count == 1:
            yield 0
            return
        variable = tirx.Var("i", "int32")
        self._blocks.append([])
        yield variable
        body = _sequence(self._blocks.pop())
        self.append(
            tirx.For(variable, v.index_expr(0), v.index_expr(count), tirx.ForKind.SERIAL, body)
        )

    def each(self, start: Index, stop: Index) -> Iterator[Index]:
        """A loop as a generator, which yields nothing if the range is known to be empty."""
        count = stop - start
        if not isinstance(count, int) or count > 0:
            with self.loop(count) as step:
                yield self.let(start + step)

    def chunks(self, count: int, size: int) -> Iterator[tuple[Index, int]]:
        """(start, length): once inside a loop over the whole chunks, and once for the rest."""
        for chunk in self.each(0, count // size):
            yield self.let(chunk * size), size
        if count % size:
            yield count - count % size, count % size

    def blocks(
        self, band: Index, total: int, band_size: int, size: int
    ) -> Iterator[tuple[Index, int]]:
        """Those of `chunks(total, size)` that lie in band number `band`, which holds a whole number of them."""
        per_band, (whole, rest) = band_size // size, divmod(total, size)
        for index in self.each(band * per_band, v.least((band + 1) * per_band, whole)):
            yield self.let(index * size), size
        if rest:
            with self.when(band >= whole // per_band):
                yield whole * size, rest

    @contextmanager
    def tasks(self, sizes: Sequence[int]) -> Iterator[list[Index]]:
        """The loop that threads share. Yields the task's coordinates, after its number."""
        self._tasks = int(np.prod(sizes))
        for task in self.each(0, 1) if self._tasks == 1 else self.each(self.first, self.last):
            yield [task, *map(self.let, v.unravel(task, sizes))]

    @contextmanager
    def when(self, condition: Expr) -> Iterator[None]:
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        if not isinstance(condition, bool):
            self.append(tirx.IfThenElse(condition, body, None))
        elif condition:
            self.append(body)

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly after a `when` whose condition is an expression."""
        before = self._blocks[-1].pop()
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self.append(tirx.IfThenElse(before.condition, before.then_case, body))

    def lengths(self, chunk: Index, count: int, size: int) -> Iterator[int]:
        """The length of chunk number `chunk`, in one branch for whole chunks and one for the last."""
        whole, rest = divmod(count, size)
        if not whole or not rest:
            yield min(count, size)
            return
        with self.when(chunk < whole):
            yield size
        with self.otherwise():
            yield rest

    @contextmanager
    def as_long_as(self, condition: Expr) -> Iterator[None]:
        """The condition reads registers through their `current`."""
        self._blocks.append([])
        yield
        body = _sequence(self._blocks.pop())
        self.append(tirx.While(condition, body))


def _sequence(statements: list[Any]) -> Any:
    if not statements:
        return tirx.Evaluate(v.index_expr(0))
    return statements[0] if len(statements) == 1 else tirx.SeqStmt(statements)
