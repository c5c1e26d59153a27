"""A model as functions of steps over flat buffers: what passes rewrite and kernels are made from.

A function is in single-assignment form. Each buffer is a constant, an input, a state's value at
the start, or the result of one step. A primitive carries its own geometry, so a reshape is no step:
the same buffer serves under any shape.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import overload

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError, operator_label
from tvm_tflite_ext.base.sizes import Size, Symbol, capacity, product, symbols_in
from tvm_tflite_ext.ir.constant_key import ConstantKey
from tvm_tflite_ext.ir.packing import Packed
from tvm_tflite_ext.ir.primitives import (
    Expect,
    Map,
    MatMul,
    Primitive,
    Reduce,
    ScaledProduct,
    SetSize,
    Window,
)


@dataclass(eq=False)
class Buffer:
    """A tensor, which is a constant if it has `data`. Two buffers are equal only if identical."""

    shape: Shape
    dtype: str
    data: Array | None = field(default=None, repr=False)
    # In a scheduled step, weights have this in place of `data`, and are packed only when stored.
    packed: Packed | None = field(default=None, repr=False)

    @staticmethod
    def constant(data: Array) -> Buffer:
        return Buffer(data.shape, data.dtype.name, data)

    @property
    def size(self) -> Size:
        return product(self.shape)

    @property
    def identity(self) -> Hashable:
        """Equal for one buffer, and for constants that have the same elements."""
        return self if self.data is None else ConstantKey(self.data)

    @property
    def is_constant(self) -> bool:
        return self.data is not None or self.packed is not None

    @property
    def elements(self) -> Array:
        """Those of a constant, flat. Packed ones are made anew each time."""
        if self.packed:
            return self.packed.make()
        assert self.data is not None
        return self.data.reshape(-1)

    @property
    def capacity(self) -> int:
        """The most elements that it has in any run."""
        return capacity(self.size)

    @property
    def bytes(self) -> int:
        """The memory to plan for it."""
        return self.bytes_of(self.capacity)

    @overload
    def bytes_of(self, count: int) -> int: ...
    @overload
    def bytes_of(self, count: Size) -> Size: ...
    def bytes_of(self, count: Size) -> Size:
        """The memory that `count` of its elements take."""
        return count * dtypes.item_size(self.dtype)


@dataclass(frozen=True)
class Foreign(Primitive):
    """A PrimFunc from one of TVM's converters or a user's, kept by name beside the program."""

    name: str


@dataclass(eq=False)
class Step:
    """One primitive, with the maps that are fused into it. It becomes one kernel call.

    `sources` name the file's operators. A `prologue` maps the operands to the primitive's input.
    An `epilogue`, whose shape is `result_grid`, maps the primitive's result and then the `extras`
    to the step's result. `bodies` are the functions that a control primitive calls.
    """

    primitive: Primitive
    operands: list[Buffer]
    results: list[Buffer]
    sources: tuple[str, ...] = ()
    prologue: Map | None = None
    epilogue: Map | None = None
    extras: list[Buffer] = field(default_factory=list)
    bodies: list[Function] = field(default_factory=list)

    @property
    def reads(self) -> list[Buffer]:
        return self.operands + self.extras

    @property
    def has_constant_weights(self) -> bool:
        """Whether all operands after the first are constants, as a layer's usually are."""
        return all(operand.data is not None for operand in self.operands[1:])

    @property
    def computation(self) -> Hashable:
        """Equal for steps that do the same to their buffers. The text tells 0.0 from -0.0."""
        parts = self.primitive, self.prologue, self.epilogue
        return parts, repr(parts)

    def check_capacity(self) -> None:
        """Refuse a result that is too large for a kernel's indices."""
        for result in self.results:
            if result.capacity > limits.TENSOR_ELEMENTS:
                place = "".join(f"{operator_label(tag)}: " for tag in self.sources[:1])
                limit = f"the limit of {limits.TENSOR_ELEMENTS} elements"
                raise UnsupportedModelError(f"{place}shape {list(result.shape)} is above {limit}")

    @property
    def is_guard(self) -> bool:
        """Whether it may end the run. Then it is never dead, and no later step may go before it."""
        return isinstance(self.primitive, SetSize | Expect)

    @property
    def symbols(self) -> list[Symbol]:
        """Those that it sets, or that its geometry and its buffers' shapes depend on."""
        found = [self.primitive.symbol] if isinstance(self.primitive, SetSize) else []
        for part in (self.primitive, self.prologue, self.epilogue):
            found += part.symbols if part else []
        return list(dict.fromkeys([*found, *_shape_symbols([*self.reads, *self.results])]))


@dataclass(eq=False)
class Function:
    """An entry of a program, or the body of a loop or branch.

    Only an entry has states. By a state's key, `state_reads` has the buffer that holds its value
    when the function starts, and `state_writes` the one whose value it keeps afterwards.
    """

    name: str
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
    state_reads: dict[str, Buffer] = field(default_factory=dict)
    state_writes: dict[str, Buffer] = field(default_factory=dict)
    # Why a pass did not fuse a step with those before it. Only `--dump-code schedule` reads this.
    unfused: dict[Step, str] = field(default_factory=dict)

    @property
    def arguments(self) -> list[Buffer]:
        """All that it is given."""
        return [*self.inputs, *self.state_reads.values()]

    @property
    def results(self) -> list[Buffer]:
        """All that outlives it."""
        return [*self.outputs, *self.state_writes.values()]

    def make_states(self, reads: Mapping[str, int], writes: Mapping[str, int]) -> None:
        """The inputs and outputs at these positions become the states with these keys."""
        self.state_reads.update({key: self.inputs[position] for key, position in reads.items()})
        self.state_writes.update({key: self.outputs[position] for key, position in writes.items()})
        self.inputs = [x for place, x in enumerate(self.inputs) if place not in reads.values()]
        self.outputs = [x for place, x in enumerate(self.outputs) if place not in writes.values()]

    def walk(self) -> Iterator[Step]:
        """The steps, then those of loop bodies and branches."""
        for function in with_bodies([self]):
            yield from function.steps


@dataclass(frozen=True, eq=False)
class State:
    """A tensor that outlives a run. The state STATUS indexes `messages` from one."""

    key: str
    initial: Array = field(repr=False)
    messages: tuple[str, ...] = ()


@dataclass(eq=False)
class Program:
    """Entry functions over shared constants and states."""

    functions: list[Function]
    states: list[State] = field(default_factory=list)

    def walk(self) -> Iterator[Step]:
        for function in with_bodies(self.functions):
            yield from function.steps

    @property
    def symbols(self) -> list[Symbol]:
        """Each once, with those of the entries' inputs first."""
        found = _shape_symbols(x for function in self.functions for x in function.inputs)
        found += (symbol for step in self.walk() for symbol in step.symbols)
        return list(dict.fromkeys(found))


def _shape_symbols(buffers: Iterable[Buffer]) -> list[Symbol]:
    return symbols_in(*(size for buffer in buffers for size in buffer.shape))


def with_bodies(functions: Iterable[Function]) -> list[Function]:
    """The functions and all that they call. Steps may share a body, and it is listed once."""
    found = list(functions)
    known = set(found)
    for function in found:
        for body in (body for step in function.steps for body in step.bodies):
            if body not in known:
                known.add(body)
                found.append(body)
    return found


def result_grid(primitive: Primitive) -> Shape | None:
    """The axes along which a kernel produces results, if it can take an epilogue."""
    if isinstance(primitive, Window):
        return primitive.output_shape
    if isinstance(primitive, MatMul):
        return primitive.batch, primitive.rows, primitive.columns
    if isinstance(primitive, ScaledProduct):
        return primitive.rows, primitive.filters
    if isinstance(primitive, Reduce):
        return primitive.outer, primitive.inner
    return None
