"""Writing the statements of one kernel.

Python's own loops unroll. A loop of the kernel is a `with code.loop(...)`, or a `for` over a
generator that opens one and yields its variable once. A size that varies serves as an index
in every function of the language; only Python's operators need `as_index` first.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, overload

from tvm import ir

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, Symbol, Varying, are_fixed, highest, product, symbols_in
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.assembly import Imported, memory_barrier, rolled_loop_marker
from tvm_tflite_ext.kernels.language.indices import unravel
from tvm_tflite_ext.kernels.language.memory import Memory, Place, consecutive
from tvm_tflite_ext.kernels.language.slots import Slots
from tvm_tflite_ext.kernels.language.tir import sequence, tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Condition, Expr, Extent, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index, sizes_in

_Value = TypeVar("_Value", bound=Index)

_ZERO = v.index_expr(0)
# The arguments of `llvm.prefetch` for data that is read, and kept in every cache.
_READ_DATA_SOON = (0, 3, 1)
# Matched by exact type, since `isinstance` is slow on TVM's classes.
_ATOMS = {int, tirx.Var, tirx.IntImm, tirx.FloatImm}


@dataclass
class Kernel:
    """Runs tasks `first` to `last - 1` of `tasks` independent ones."""

    body: tirx.Stmt
    arguments: dict[Buffer, Memory]
    # Each array's offset in the scratch memory, of which every thread has its own.
    scratch: list[tuple[Memory, int]]
    scratch_bytes: int
    first: Expr
    last: Expr
    tasks: Size
    # Those whose variables the body reads.
    sizes: list[Varying]

    @property
    def symbols(self) -> list[Symbol]:
        return symbols_in(*self.sizes)


class Position(NamedTuple):
    """In a grid. `number` counts the positions before it."""

    number: Index
    coordinates: list[Index]


class Code:
    """A kernel while it is written."""

    def __init__(self) -> None:
        # The statements of each block that is still open, from the outermost.
        self._blocks: list[list[tirx.Stmt]] = [[]]
        self._arguments: dict[Buffer, Memory] = {}
        self._constants: dict[Hashable, Buffer] = {}
        # The results of `let`, which never change, by their id.
        self._settled: dict[int, Expr] = {}
        # Of the functions in LLVM IR, by their source.
        self._definitions: dict[str, tirx.Stmt] = {}
        self.slots = Slots()
        self._scratch: list[tuple[Memory, int]] = []
        self._scratch_bytes = 0
        self._first: Expr = tirx.Var("first", "int32")
        self._last: Expr = tirx.Var("last", "int32")
        self._last_condition: Condition = True
        self._task_count: Size = 1

    def finish(self) -> Kernel:
        self._blocks[-1][:0] = [*self._definitions.values(), *self.slots.allocations]
        body = self._close_block()
        scratch_sizes = [each.size for each, _ in self._scratch if isinstance(each.size, Varying)]
        return Kernel(
            body=body,
            arguments=self._arguments,
            scratch=self._scratch,
            scratch_bytes=self._scratch_bytes,
            first=self._first,
            last=self._last,
            tasks=self._task_count,
            sizes=list(dict.fromkeys(sizes_in(body) + scratch_sizes)),
        )

    # Memory

    def argument(self, buffer: Buffer) -> Memory:
        if buffer not in self._arguments:
            self._arguments[buffer] = Memory(buffer.capacity, buffer.dtype)
        return self._arguments[buffer]

    def constant(self, array: Array) -> Memory:
        """An argument that holds `array`. Equal arrays share one."""
        buffer = Buffer.constant(array.reshape(-1))
        return self.argument(self._constants.setdefault(buffer.identity, buffer))

    def scratch(self, size: Size, dtype: str) -> Memory:
        """A plan has room for the size's bound. A portable body allocates its actual size."""
        memory = Memory(size, dtype)
        self._scratch.append((memory, self._scratch_bytes))
        self._scratch_bytes += aligned(highest(size) * dtypes.item_size(dtype))
        return memory

    def either(self, condition: Expr, place: Place, fallback: Memory) -> Memory:
        """The elements at `place` where the condition holds, or else those of `fallback`."""
        if_true = tirx.reinterpret("uint64", place.memory.address(place.start))
        if_false = tirx.reinterpret("uint64", fallback.address(0))
        address = self.let(tirx.Select(condition, if_true, if_false))
        memory = Memory(fallback.size, fallback.dtype)
        pointer = _pointer_into(memory, address)
        self.append(tirx.DeclBuffer(memory.buffer, data=pointer))
        return memory

    # Statements

    def append(self, statement: tirx.Stmt) -> None:
        self._blocks[-1].append(statement)

    @overload
    def let(self, value: _Value) -> _Value | Expr: ...
    @overload
    def let(self, value: Extent) -> Index: ...
    def let(self, value: Extent) -> Index:
        """Compute a value once, here.

        It goes through a register, since TVM's analysis inlines `Bind`s into each other, which
        takes exponential time. A comparison is left where it is used: TVM would keep it as bytes.
        """
        value = as_index(value)
        if type(value) in _ATOMS or id(value) in self._settled:
            return value
        if v.element_of(v.index_expr(value)) == "bool":
            return value
        settled = Register(self, value).current
        self._settled[id(settled)] = settled
        return settled

    def let_all(self, vectors: Iterable[Vector]) -> Bundle:
        return [self.let(vector) for vector in vectors]

    def inline(self, function: Imported) -> Expr:
        """The result of a function in LLVM IR, which runs here."""
        self._definitions.setdefault(function.definition.value.value, function.definition)
        return self.let(function.call)

    def keep_rolled(self) -> None:
        """Stop LLVM from unrolling the loops around this point. It costs nothing in a run."""
        self.inline(rolled_loop_marker())

    def finish_reading(self) -> None:
        """Keep the loads so far before all later stores, which may overwrite what they read."""
        self.inline(memory_barrier())

    def load(self, memory: Memory, start: Extent, count: int, lanes: int | None = None) -> Vector:
        """`count` elements, read here into a vector of `lanes`."""
        loaded = self.let(memory.load(start, count))
        if lanes is None:
            return loaded
        return self.let(v.repeat_to(loaded, lanes))

    def store(self, memory: Memory, start: Extent, value: Vector) -> None:
        indices = consecutive(start, v.lanes_of(value))
        self.append(tirx.BufferStore(memory.buffer, value, [indices]))

    def prefetch(self, memory: Memory, index: Extent) -> None:
        """Ask for a line that will be read soon. It may lie past the memory's end."""
        address = tirx.reinterpret("uint64", memory.address(0))
        distance = v.cast(v.index_expr(index), "uint64") * dtypes.item_size(memory.dtype)
        pointer = _pointer_into(memory, address + distance)
        hint = tirx.call_llvm_intrin("void", "llvm.prefetch", pointer, *_READ_DATA_SOON)
        self.append(tirx.Evaluate(hint))

    # Control

    def _open_block(self) -> None:
        self._blocks.append([])

    def _close_block(self) -> tirx.Stmt:
        statements = self._blocks.pop()
        if not statements:
            return tirx.Evaluate(_ZERO)
        return statements[0] if len(statements) == 1 else sequence(statements)

    @contextmanager
    def loop(self, count: Extent) -> Iterator[Index]:
        if isinstance(count, int) and count == 1:
            yield 0
            return
        variable = tirx.Var("i", "int32")
        self._open_block()
        yield variable
        body = self._close_block()
        self.append(tirx.For(variable, _ZERO, v.index_expr(count), tirx.ForKind.SERIAL, body))

    def each(self, start: Extent, stop: Extent) -> Iterator[Index]:
        """A loop as a generator, which yields nothing if the range is known to be empty."""
        start = as_index(start)
        count = as_index(stop) - start
        if isinstance(count, int) and count <= 0:
            return
        with self.loop(count) as step:
            yield self.let(start + step)

    def walk(self, loop: Iterable[Index], start: Index, grid: Sequence[Size]) -> Iterator[Position]:
        """A loop that counts up from `start`, with its coordinates in a row-major grid.

        Dividing by a size that varies is slow, so such coordinates are counted along.
        """
        long_axes = [axis for axis, size in enumerate(grid) if highest(size) > 1]
        if are_fixed(grid[axis] for axis in long_axes[1:]):
            for number in loop:
                yield Position(number, unravel(number, grid))
            return
        # The start is found even if the grid is empty.
        coordinates = unravel(start, [sizes.greatest(size, 1) for size in grid])
        counters = {axis: Register(self, coordinates[axis]) for axis in long_axes}
        for number in loop:
            for axis, counter in counters.items():
                coordinates[axis] = counter.get()
            yield Position(number, coordinates)
            self._count_on([(counter, grid[axis]) for axis, counter in counters.items()])

    def _count_on(self, counters: Sequence[tuple["Register", Size]]) -> None:
        """Advances the last counter. On reaching its size, that carries into the one before."""
        *outer, (counter, size) = counters
        counter.set(counter.get() + 1)
        if outer:
            with self.when(counter.get() >= as_index(size)):
                counter.set(0)
                self._count_on(outer)

    @contextmanager
    def as_long_as(self, condition: Expr) -> Iterator[None]:
        """The condition reads registers through their `current`."""
        self._open_block()
        yield
        body = self._close_block()
        self.append(tirx.While(condition, body))

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        self._open_block()
        yield
        body = self._close_block()
        if not isinstance(condition, bool):
            self.append(tirx.IfThenElse(condition, body, None))
        elif condition:
            self.append(body)
        self._last_condition = condition

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """Directly after a `when`."""
        condition = self._last_condition
        self._open_block()
        yield
        body = self._close_block()
        if not isinstance(condition, bool):
            branch = self._blocks[-1].pop()
            self.append(tirx.IfThenElse(condition, branch.then_case, body))
        elif not condition:
            self.append(body)

    # Threads

    def share(self, grid: Sequence[Size]) -> tuple[Expr, Expr]:
        """Makes the grid the kernel's tasks. Gives a thread's first, and the one past its last."""
        self._task_count = product(grid)
        return self._first, self._last

    @contextmanager
    def tasks(self, grid: Sequence[Size]) -> Iterator[list[Index]]:
        """The loop that threads share. Yields the task's coordinates."""
        first, stop = self.share(grid)
        numbers = [0] if self._task_count == 1 else self.each(first, stop)
        for _, coordinates in self.walk(numbers, first, grid):
            yield [self.let(coordinate) for coordinate in coordinates]

    @contextmanager
    def outputs(self, grid: Sequence[Size]) -> Iterator[list[Index]]:
        """Loops over results that are independent. A task has a row of them."""
        with self.tasks(grid[:-1]) as row, self.loop(grid[-1]) as column:
            yield [*row, column]


def _pointer_into(memory: Memory, address: Expr) -> Expr:
    return ir.Call(ir.Op.get("tirx.reinterpret"), [address], ret_ty=memory.buffer.data.ty)


class Register:
    """A variable, which LLVM keeps in a machine register."""

    def __init__(self, code: Code, initial: Extent) -> None:
        initial = v.index_expr(initial)
        self._code = code
        self._buffer, self._indices = code.slots.take(initial)
        # Reads the variable wherever it is used.
        self.current: Expr = tirx.BufferLoad(self._buffer, self._indices)
        self.set(initial)

    def get(self) -> Expr:
        """The value that it has here."""
        return self._code.let(self.current)

    def set(self, value: Extent) -> None:
        self._code.append(tirx.BufferStore(self._buffer, v.index_expr(value), self._indices))
