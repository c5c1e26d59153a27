"""What a converter builds with. `folding.py` implements the abstract methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext.base import dtypes, limits, sizes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import Blame, InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.convert.node import DeclinedError, require
from tvm_tflite_ext.convert.quant.requantization import Requantization
from tvm_tflite_ext.convert.spans import Span, span_of
from tvm_tflite_ext.convert.value import Handle, Value
from tvm_tflite_ext.ir.access import Access, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.primitives import Expect, Map, Primitive, SetSize
from tvm_tflite_ext.model.graph import Tensor

ANY_NUMBER = ("bool", *dtypes.INTEGERS, *dtypes.FLOATS)

Body: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
TensorSpec: TypeAlias = tuple[Shape, str]


def positions(count: int) -> Array:
    """Count from 0 to count - 1, to build the table of an axis."""
    limit = limits.TABLE_ENTRIES
    if count > limit:
        raise UnsupportedModelError(f"an axis of {count} is above this operator's limit of {limit}")
    return np.arange(count, dtype=np.int32)


@dataclass(frozen=True)
class Standard:
    """An operator that Relax has too, under `relax.op.NAME`. On its `types`, Relax's is exact.

    `expand` takes a builder, then Relax's arguments, then Relax's attributes as keywords. It raises
    `DeclinedError` for a form that it does not know. If the operator `rounds`, TVM may differ
    from LiteRT in the last bit.
    """

    name: str
    expand: Callable[..., Value]
    types: Collection[str]
    rounds: bool

    def __call__(self, builder: "Builder", *arguments: object, **attributes: object) -> Value:
        return builder.apply(self, arguments, attributes)


class Builder(ABC):
    # The result will be rounded to whole steps, where an error in its last bit can grow to one
    # of them. So float arithmetic should round as LiteRT's reference kernel does.
    is_faithful = False
    # The bound of a tensor that nothing else bounds.
    max_elements = limits.TENSOR_ELEMENTS
    # Whether a size may depend on the data.
    has_varying_sizes = True
    # Whether unused values cost nothing, and nor do the sums that a `where` does not choose.
    skips_unused = False

    def keeps_order(self, value: Value) -> bool:
        """Whether sums over a value must go term by term."""
        return self.is_faithful and value.dtype == "float32"

    def constant(self, array: ArrayLike, dtype: str | None = None) -> Value:
        data = np.asarray(array, dtypes.numpy_type(dtype) if dtype else None)
        return Value(data.shape, data.dtype.name, data)

    def empty(self, shape: Shape, dtype: str) -> Value:
        """A tensor that is always empty is a constant, even if its other sizes vary."""
        least = [max(sizes.lowest(size), 0) for size in shape]
        return Value(shape, dtype, np.zeros(least, dtypes.numpy_type(dtype)))

    @abstractmethod
    def zeros(self, shape: Shape, dtype: str) -> Value:
        """Zeros that each run writes anew. Unlike a constant, they take no room in the weights."""

    @abstractmethod
    def emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        """Add a primitive, whose result has the given shape and type."""

    def apply(
        self, operator: Standard, arguments: Sequence[object], attributes: Mapping[str, object]
    ) -> Value:
        """Add a standard operator, by default as the primitives that it expands to."""
        return operator.expand(self, *arguments, **attributes)

    # Elementwise arithmetic

    @abstractmethod
    def map(self, function: Callable[..., Element], *values: Value) -> Value:
        """Apply a function of single elements, with NumPy's broadcasting."""

    def sample(
        self, function: Callable[..., Element], shape: Shape, *reads: tuple[Value, Access]
    ) -> Value:
        """Apply a function as `map` does, but read each operand through its own access.

        A constant of one element is not loaded: it becomes a literal of the formula.
        """
        literals = [_literal_of(value) for value, _ in reads]
        loads = [read for read, number in zip(reads, literals, strict=True) if number is None]
        operands = [value for value, _ in loads]
        accesses = tuple(access for _, access in loads)

        def with_literals(*elements: Element) -> Element:
            loaded = iter(elements)
            return function(*(next(loaded) if each is None else each for each in literals))

        formula = Formula.trace(with_literals, [operand.dtype for operand in operands])
        if formula.is_copy:
            (copied,) = formula.input_types
            if accesses[copied].is_identity(shape, operands[copied].size):
                return self.reshape(operands[copied], shape)
        return self.emit(Map(shape, formula, accesses), operands, shape, formula.dtype)

    # Data movement

    def view(self, value: Value, shape: Shape, access: Access) -> Value:
        return self.sample(lambda x: x, shape, (value, access))

    @abstractmethod
    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        """Give a value another shape, in which one size may be -1."""

    @abstractmethod
    def broadcast_to(self, value: Value, shape: Shape) -> Value:
        """Repeat a value to fill a shape, by NumPy's rules."""

    @abstractmethod
    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        """Put the axes in the given order."""

    def slice(self, value: Value, *slices: slice) -> Value:
        """Take Python slices of the leading axes. Their starts and stops may be sizes that vary."""
        return self.cut(value, *map(span_of, slices, value.shape))

    @abstractmethod
    def cut(self, value: Value, *spans: Span) -> Value:
        """Take spans of the leading axes. The caller has made sure that they lie inside."""

    @abstractmethod
    def split(self, value: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
        """Cut an axis into consecutive parts of these lengths."""

    def pick(self, value: Value, *indices: Array) -> Value:
        """Keep the given positions along each of the leading axes."""
        if not value.is_fixed:
            for axis, index in enumerate(indices):
                value = self.gather(value, self.constant(index, "int32"), axis)
            return value
        strides, count = dense_strides(value.fixed_shape), len(indices)
        offsets = [index.astype(np.int64) * strides[axis] for axis, index in enumerate(indices)]
        leading = table_access(offsets)
        shape = (*map(len, indices), *value.shape[count:])
        return self.view(value, shape, Access((*leading.strides, *strides[count:]), leading.offset))

    @abstractmethod
    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        """Join values along an axis that they already have."""

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        parts = [self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in values]
        return self.concatenate(parts, axis)

    @abstractmethod
    def pad(
        self, value: Value, before: Sequence[Size], after: Sequence[Size], fill: float = 0
    ) -> Value:
        """Surround a value with `fill`. `before` and `after` have a width for each axis."""

    @abstractmethod
    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        """Take slices at clamped indices. Use `check` to report those that were outside."""

    @abstractmethod
    def reduce(self, kind: str, value: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        """Combine the elements along axes. `kind` is sum, prod, max or min."""

    # Layers

    @abstractmethod
    def matmul(self, a: Value, b: Value) -> Value:
        """Multiply [..., rows, depth] by [..., depth, columns]. Bytes are summed in int32."""

    @abstractmethod
    def conv2d(
        self,
        x: Value,
        weights: Value,
        strides: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0, 0, 0),
        dilation: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> Value:
        """Convolve an NHWC image with OHWI weights. `padding` is top, left, bottom and right."""

    @abstractmethod
    def dequantize(self, value: Value) -> Value:
        """Give the float32 numbers of a node's quantized input, as DEQUANTIZE does."""

    @abstractmethod
    def quantize(self, value: Value, like: Value | Tensor) -> Value:
        """Store floats in the type and quantization of a node's tensor, as QUANTIZE does."""

    @abstractmethod
    def requantize(self, sums: Value, scaling: Requantization) -> Value:
        """Rescale a layer's sums to its output. Relay has an operator for it that backends know."""

    # Sizes that vary. Converters use these through `varying`.

    def expect(self, size: Size, message: str, blame: Blame = "inputs") -> None:
        """End the run with an ExecutionError unless `size` is at most zero."""
        low, high = sizes.bounds(size)
        require(low <= 0, message)
        if high > 0:
            # Only a size that depends on data has a ceiling.
            if blame == "inputs" and all(each.ceiling is None for each in sizes.symbols_in(size)):
                blame = "ranges"
            self.guard(Expect(size, message, blame), [])

    def set_size(
        self, symbol: Symbol, number: Value, message: str, blame: Blame = "inputs"
    ) -> None:
        """Give a symbol the value of an int32 scalar. Outside its bounds, the run ends."""
        self.guard(SetSize(symbol, message, blame), [number])

    def new_name(self) -> str:
        """Give a name that no symbol has yet."""
        raise self._needs_relax("a shape that depends on data")

    # Checks, state, custom kernels and control flow

    def check(self, holds: Value, message: str) -> None:
        """Fail the run with an ExecutionError unless every element of a bool value is true.

        The run goes on, so it must be safe either way. A constant is checked at once.
        """
        if holds.data is None:
            self._check(holds, message)
        elif not holds.data.all():
            raise InvalidModelError(message)

    def state(self, key: str, initial: Array | None = None) -> Value:
        """The current value of a state that outlives a run. Its first use gives `initial`."""
        raise NotImplementedError

    def set_state(self, key: str, value: Value) -> None:
        raise NotImplementedError

    def initializing(self) -> AbstractContextManager[None]:
        """A scope in which `set_state` gives a state its initial value instead."""
        raise NotImplementedError

    def compute(self, function: Callable[..., object], *values: Value) -> list[Value]:
        """A custom kernel in TE: `function` maps `te.Tensor`s to one or several."""
        raise self._needs_relax("a custom kernel")

    def kernel(
        self, function: Handle, values: Sequence[Value], outputs: Sequence[TensorSpec]
    ) -> list[Value]:
        """A custom kernel in TIR: a PrimFunc that takes the values, then the outputs."""
        raise self._needs_relax("a custom kernel")

    def branch(
        self, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
    ) -> list[Value]:
        """Bodies map values to values. They may use constants from outside, but no other value."""
        raise self._needs_relax("control flow")

    def loop(self, condition: Body, body: Body, values: Sequence[Value]) -> list[Value]:
        raise self._needs_relax("control flow")

    def result_specs(self, body: Body, values: Sequence[Value]) -> list[TensorSpec]:
        """Find the shapes and types that a body would give, without adding it."""
        raise self._needs_relax("control flow")

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        """Run `body([slice, *carried]) -> [result, *carried]` along axis 0.

        Gives the stacked results, then the last carried values.
        """
        raise self._needs_relax("control flow")

    @staticmethod
    def _needs_relax(feature: str) -> DeclinedError:
        return DeclinedError(f"it needs {feature}, which only today's TVM (Relax) has")

    # What a subclass supplies

    def guard(self, primitive: Expect | SetSize, operands: Sequence[Value]) -> None:
        """Add a primitive that has no result, and that may end the run before all that follows."""
        raise self._needs_relax("sizes that vary")

    def _check(self, holds: Value, message: str) -> None:
        """Only an import has checks and states. The expansions of standard operators need none."""
        raise NotImplementedError


def _literal_of(value: Value) -> Element | None:
    if value.data is None or value.size != 1 or value.dtype not in ANY_NUMBER:
        return None
    return literal(value.data.item(), value.dtype)
