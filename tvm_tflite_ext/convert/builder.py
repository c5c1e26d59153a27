"""What a converter builds with. Operations on constants fold here; a subclass emits the rest."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.convert.node import DeclinedError, require
from tvm_tflite_ext.convert.shapes import broadcast_shape
from tvm_tflite_ext.convert.standard import movement, reductions
from tvm_tflite_ext.convert.standard.table import ANY_NUMBER, Standard
from tvm_tflite_ext.convert.value import Handle, Value
from tvm_tflite_ext.ir.access import Access, broadcast_access, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.primitives import Map, Primitive
from tvm_tflite_ext.model.check import check_shape

Body: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
TensorSpec: TypeAlias = tuple[Shape, str]

# A folded result may be this large, or this many times its operands. Beyond that, computing it
# is cheaper than storing it.
_FOLD_ELEMENTS, _FOLD_GROWTH = 1 << 18, 16


def positions(count: int) -> Array:
    """0 to count - 1, for building the table of an axis."""
    limit = limits.TABLE_ENTRIES
    if count > limit:
        raise UnsupportedModelError(f"an axis of {count} is above this operator's limit of {limit}")
    return np.arange(count, dtype=np.int32)


class Builder(ABC):
    # The result will be rounded to whole steps, where an error in its last bit can grow to one
    # of them. So float arithmetic should round as LiteRT's reference kernel does.
    is_faithful = False

    def keeps_order(self, value: Value) -> bool:
        """Whether sums over a value must go term by term."""
        return self.is_faithful and value.dtype == "float32"

    def constant(self, array: ArrayLike, dtype: str | None = None) -> Value:
        data = np.asarray(array, dtypes.numpy_type(dtype) if dtype else None)
        return Value(data.shape, data.dtype.name, data)

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        """The result of a primitive, which has the given shape and type."""
        check_shape(shape)
        size = math.prod(shape)
        if not size:
            return self.constant(np.zeros(shape), dtype)
        arrays = [operand.data for operand in operands if operand.data is not None]
        most_folded = max(_FOLD_ELEMENTS, _FOLD_GROWTH * sum(array.size for array in arrays))
        if len(arrays) == len(operands) and size <= most_folded:
            folded = primitive.fold(arrays)
            if folded is not None:
                return self.constant(folded.reshape(shape))
        if not all(operand.size for operand in operands):
            raise UnsupportedModelError("an operand is empty, although the result is not")
        return self._emit(primitive, operands, shape, dtype)

    def apply(
        self, operator: Standard, arguments: Sequence[object], attributes: Mapping[str, object]
    ) -> Value:
        """The result of a standard operator."""
        return operator.expand(self, *arguments, **attributes)

    # Elementwise arithmetic

    def map(self, function: Callable[..., Element], *values: Value) -> Value:
        """Apply a function of single elements, with NumPy's broadcasting."""
        shape = broadcast_shape(*(value.shape for value in values))
        reads = [(value, broadcast_access(value.shape, shape)) for value in values]
        return self.sample(function, shape, *reads)

    def sample(
        self, function: Callable[..., Element], shape: Shape, *reads: tuple[Value, Access]
    ) -> Value:
        """Like `map`, where each operand is read through its own access.

        A constant of one element is not loaded: it becomes a literal of the formula.
        """
        literals = [_literal_of(value) for value, _ in reads]
        loads = [read for read, known in zip(reads, literals, strict=True) if known is None]
        operands = [value for value, _ in loads]
        accesses = tuple(access for _, access in loads)

        def with_literals(*elements: Element) -> Element:
            loaded = iter(elements)
            return function(*(next(loaded) if known is None else known for known in literals))

        formula = Formula.trace(with_literals, [operand.dtype for operand in operands])
        if formula.is_copy:
            (copied,) = formula.input_types
            if accesses[copied].is_identity(shape, operands[copied].size):
                return self.reshape(operands[copied], shape)
        return self.emit(Map(shape, formula, accesses), operands, shape, formula.dtype)

    # Data movement

    def view(self, value: Value, shape: Shape, access: Access) -> Value:
        return self.sample(lambda x: x, shape, (value, access))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        known = math.prod(size for size in shape if size != -1)
        open_size = value.size // max(known, 1)
        sizes = tuple(open_size if size == -1 else size for size in shape)
        if list(shape).count(-1) > 1 or math.prod(sizes) != value.size:
            raise InvalidModelError(
                f"{value.size} elements of shape {list(value.shape)} do not fit shape {list(shape)}"
            )
        check_shape(sizes)
        if value.data is not None:
            return self.constant(value.data.reshape(sizes))
        handle = value.expr if sizes == value.shape else self._reshape(value, sizes)
        return Value(sizes, value.dtype, expr=handle)

    def broadcast_to(self, value: Value, shape: Shape) -> Value:
        return movement.broadcast_to(self, value, tuple(shape))

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        return movement.permute_dims(self, value, axes=tuple(axes))

    def slice(self, value: Value, *slices: slice) -> Value:
        """Python slices of the leading axes."""
        kept = [range(size)[part] for size, part in zip(value.shape, slices, strict=False)]
        starts = tuple(each.start if each else 0 for each in kept)
        stops = tuple(map(_stop_of, kept, value.shape))
        steps = tuple(each.step if len(each) > 1 else 1 for each in kept)
        return movement.strided_slice(self, value, tuple(range(len(kept))), starts, stops, steps)

    def split(self, value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        whole_axes = [slice(None)] * axis
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.slice(value, *whole_axes, slice(start, stop)) for start, stop in bounds]

    def pick(self, value: Value, *indices: Array) -> Value:
        """For each of the leading axes, the positions to keep."""
        strides, count = dense_strides(value.shape), len(indices)
        offsets = [index.astype(np.int64) * strides[axis] for axis, index in enumerate(indices)]
        leading = table_access(offsets)
        shape = (*map(len, indices), *value.shape[count:])
        return self.view(value, shape, Access((*leading.strides, *strides[count:]), leading.offset))

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        return movement.concat(self, tuple(values), axis=axis)

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        parts = [self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in values]
        return self.concatenate(parts, axis)

    def pad(
        self, value: Value, before: Sequence[int], after: Sequence[int], fill: float = 0
    ) -> Value:
        margins = tuple(itertools.chain.from_iterable(zip(before, after, strict=True)))
        return movement.pad(self, value, pad_width=margins, pad_value=fill)

    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        """Indices are clamped into the axis; use `check` to report those that were outside."""
        if indices.dtype != "int32":
            highest = min(value.shape[axis], dtypes.finite_range(indices.dtype)[1])
            indices = self.map(lambda i: i.clamp(0, highest).astype("int32"), indices)
        return movement.take(self, value, indices, axis=axis, mode="clip")

    def reduce(self, kind: str, value: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        """`kind` is sum, prod, max or min."""
        require(value.rank or not axes, "a scalar has no axis to reduce")
        distinct = tuple(sorted({axis % value.rank for axis in axes}))
        return reductions.BY_KIND[kind](self, value, axis=distinct, keepdims=bool(keep_dims))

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
        raise self._needs_relax("state")

    def set_state(self, key: str, value: Value) -> None:
        raise self._needs_relax("state")

    def initializing(self) -> AbstractContextManager[None]:
        """A scope in which `set_state` gives a state its initial value instead."""
        raise self._needs_relax("state")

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

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        """Run `body([slice, *carried]) -> [result, *carried]` along axis 0.

        Gives the stacked results, then the last carried values.
        """
        raise self._needs_relax("control flow")

    @staticmethod
    def _needs_relax(feature: str) -> DeclinedError:
        return DeclinedError(f"it needs {feature}, which only today's TVM (Relax) has")

    # What a subclass supplies

    @abstractmethod
    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value: ...

    @abstractmethod
    def _reshape(self, value: Value, shape: Shape) -> Handle: ...

    def _check(self, holds: Value, message: str) -> None:
        """By default a failed check goes unreported, and the operators are safe without it."""
        return None


def _literal_of(value: Value) -> Element | None:
    if value.data is None or value.size != 1 or value.dtype not in ANY_NUMBER:
        return None
    return literal(value.data.item(), value.dtype)


def _stop_of(kept: range, size: int) -> int:
    """Where a slice that keeps these positions of an axis stops. -1 would count from the end."""
    if len(kept) <= 1:
        return kept.start + 1 if kept else 0
    return kept.stop if kept.stop >= 0 else -size - 1
