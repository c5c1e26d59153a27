"""What a converter builds with. Operations on constants fold here; Relax and Relay forms emit the rest."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.convert.node import DeclinedError, require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, broadcast_access, coalesce, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Map, Pad, Primitive, Reduce
from tvm_tflite_ext.model.check import check_shape

Body: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
TensorSpec: TypeAlias = tuple[Shape, str]
# A folded result may be this large, or this many times its operands; beyond that it is cheaper to compute.
_FOLD_ELEMENTS, _FOLD_GROWTH = 1 << 18, 16


def broadcast_shape(*shapes: Shape) -> Shape:
    columns = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    sizes = [set(column) - {1} for column in columns]
    listed = " and ".join(str(list(shape)) for shape in shapes)
    require(
        all(len(size) <= 1 for size in sizes),
        f"shapes {listed} do not broadcast: sizes must be equal or 1",
    )
    return tuple(max(size, default=1) for size in reversed(sizes))


def positions(count: int) -> Array:
    """0 to count - 1, for building the table of an axis."""
    if count > limits.TABLE_ENTRIES:
        raise UnsupportedModelError(
            f"an axis of {count} is above this operator's limit of {limits.TABLE_ENTRIES}"
        )
    return np.arange(count, dtype=np.int32)


class Builder(ABC):
    # The result will be quantized, where an error in its last bit can grow to a whole step. So float arithmetic
    # should round as LiteRT's reference kernel does.
    is_faithful = False

    def constant(self, array: Any, dtype: str | None = None) -> Value:
        data = np.asarray(array, dtypes.numpy_type(dtype) if dtype else None)
        return Value(data.shape, data.dtype.name, data)

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        check_shape(shape)
        size = math.prod(shape)
        if not size:
            return self.constant(np.zeros(shape), dtype)
        arrays = [operand.data for operand in operands if operand.data is not None]
        small = size <= max(_FOLD_ELEMENTS, _FOLD_GROWTH * sum(array.size for array in arrays))
        if (
            len(arrays) == len(operands)
            and small
            and (folded := primitive.fold(arrays)) is not None
        ):
            return self.constant(folded.reshape(shape))
        if not all(operand.size for operand in operands):
            raise UnsupportedModelError("an operand is empty, although the result is not")
        return self._emit(primitive, operands, shape, dtype)

    def map(self, function: Callable[..., Element], *values: Value) -> Value:
        """Apply a function of single elements, with NumPy's broadcasting."""
        shape = broadcast_shape(*(value.shape for value in values))
        return self.sample(
            function, shape, *((value, broadcast_access(value.shape, shape)) for value in values)
        )

    def sample(
        self, function: Callable[..., Element], shape: Shape, *reads: tuple[Value, Access]
    ) -> Value:
        """Like `map`, where each operand is read through its own access."""
        kept = [read for read in reads if _literal_of(read[0]) is None]

        def with_literals(*elements: Element) -> Element:
            remaining, literals = iter(elements), [_literal_of(value) for value, _ in reads]
            return function(*(next(remaining) if known is None else known for known in literals))

        formula = Formula.trace(with_literals, [value.dtype for value, _ in kept])
        if formula.is_copy:
            value, access = kept[next(iter(formula.input_types))]
            if access.is_identity(shape, value.size):
                return self.reshape(value, shape)
        primitive = Map(shape, formula, tuple(access for _, access in kept))
        return self.emit(primitive, [value for value, _ in kept], shape, formula.dtype)

    def view(self, value: Value, shape: Shape, access: Access) -> Value:
        return self.sample(lambda x: x, shape, (value, access))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        """One size may be -1."""
        known = math.prod(size for size in shape if size != -1)
        sizes = tuple(value.size // max(known, 1) if size == -1 else size for size in shape)
        fits = list(shape).count(-1) <= 1 and math.prod(sizes) == value.size
        require(
            fits,
            f"{value.size} elements of shape {list(value.shape)} do not fit shape {list(shape)}",
        )
        check_shape(sizes)
        if value.data is not None:
            return self.constant(value.data.reshape(sizes))
        return Value(
            sizes,
            value.dtype,
            expr=value.expr if sizes == value.shape else self._reshape(value, sizes),
        )

    def broadcast_to(self, value: Value, shape: Shape) -> Value:
        check_shape(shape)
        fits = broadcast_shape(value.shape, shape) == shape
        require(fits, f"shape {list(value.shape)} does not broadcast to {list(shape)}")
        return self.view(value, shape, broadcast_access(value.shape, shape))

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        require(
            sorted(axes) == list(range(value.rank)),
            f"{list(axes)} is no permutation of {value.rank} axes",
        )
        strides = dense_strides(value.shape)
        return self.view(
            value, tuple(value.shape[a] for a in axes), Access(tuple(strides[a] for a in axes))
        )

    def slice(self, value: Value, *slices: slice) -> Value:
        """Python slices of the leading axes."""
        ranges = [
            range(n)[slices[axis] if axis < len(slices) else slice(None)]
            for axis, n in enumerate(value.shape)
        ]
        pairs = list(zip(ranges, dense_strides(value.shape), strict=True))
        access = Access(
            tuple(r.step * stride * (len(r) > 1) for r, stride in pairs),
            sum(r.start * n for r, n in pairs),
        )
        return self.view(value, tuple(map(len, ranges)), access)

    def split(self, value: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.slice(value, *[slice(None)] * axis, slice(*bound)) for bound in bounds]

    def pick(self, value: Value, *indices: Array) -> Value:
        """For each of the leading axes, the positions to keep."""
        strides = dense_strides(value.shape)
        leading = table_access(
            [index.astype(np.int64) * n for index, n in zip(indices, strides, strict=False)]
        )
        shape = (*map(len, indices), *value.shape[len(indices) :])
        return self.view(
            value, shape, Access((*leading.strides, *strides[len(indices) :]), leading.offset)
        )

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        first = values[0]
        outside = {(value.rank, value.shape[:axis], value.shape[axis + 1 :]) for value in values}
        require(
            len(outside) == 1,
            f"shapes {[list(value.shape) for value in values]} differ outside axis {axis}",
        )
        require(all(value.dtype == first.dtype for value in values), "the parts differ in type")
        shape = (
            *first.shape[:axis],
            sum(value.shape[axis] for value in values),
            *first.shape[axis + 1 :],
        )
        values = [value for value in values if value.size]
        if len(values) == 1:
            return self.reshape(values[0], shape)
        primitive = Concatenate(
            math.prod(shape[:axis]), tuple(math.prod(value.shape[axis:]) for value in values)
        )
        return self.emit(primitive, values, shape, first.dtype)

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concatenate(
            [self.reshape(v, (*v.shape[:axis], 1, *v.shape[axis:])) for v in values], axis
        )

    def pad(
        self, value: Value, before: Sequence[int], after: Sequence[int], fill: float = 0
    ) -> Value:
        require(
            min((*before, *after), default=0) >= 0,
            f"paddings {list(before)}, {list(after)} must not be negative",
        )
        shape = tuple(map(sum, zip(before, value.shape, after, strict=True)))
        if shape == value.shape:
            return self.reshape(value, shape)
        if not value.size:
            return self.broadcast_to(self.constant(fill, value.dtype), shape)
        return self.emit(
            Pad(value.shape, tuple(before), tuple(after), fill), [value], shape, value.dtype
        )

    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        """Indices are clamped into the axis; use `check` to report those that were outside."""
        outer, extent, inner = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
        if indices.dtype != "int32":
            indices = self.map(
                lambda i: i.clamp(0, min(extent, dtypes.finite_range(i.dtype)[1])).astype("int32"),
                indices,
            )
        primitive = Gather(math.prod(outer), extent, math.prod(inner), indices.size)
        return self.emit(primitive, [value, indices], (*outer, *indices.shape, *inner), value.dtype)

    def reduce(self, kind: str, value: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        """`kind` is sum, prod, max or min."""
        reduced = {axis % value.rank for axis in axes}
        kept_shape = tuple(1 if axis in reduced else size for axis, size in enumerate(value.shape))
        # Neighbouring axes that share a fate merge, which leaves runs that alternate.
        runs, (marks,) = coalesce(value.shape, [broadcast_access(kept_shape, value.shape)])
        sizes, in_order = list(runs), kind in ("sum", "prod") and self.keeps_order(value)
        for run in (run for run, stride in enumerate(marks.strides) if stride == 0):
            primitive = Reduce(
                kind, math.prod(sizes[:run]), sizes[run], math.prod(sizes[run + 1 :]), in_order
            )
            sizes[run] = 1
            value = self.emit(primitive, [value], tuple(sizes), value.dtype)
        if not math.prod(kept_shape):
            value = self.constant(np.zeros(0), value.dtype)
        return self.reshape(
            value,
            kept_shape if keep_dims else [n for a, n in enumerate(kept_shape) if a not in reduced],
        )

    def keeps_order(self, value: Value) -> bool:
        """Whether sums over a value must go term by term."""
        return self.is_faithful and value.dtype == "float32"

    def check(self, holds: Value, message: str) -> None:
        """Fail the run with an ExecutionError unless every element of a bool value is true.

        The rest of the run still happens, so it must be safe either way. A constant is checked at once.
        """
        if holds.data is None:
            self._check(holds, message)
        elif not holds.data.all():
            raise InvalidModelError(message)

    def state(self, key: str, initial: Array | None = None) -> Value:
        """The current value of a state that outlives a run. The first use gives its initial value."""
        raise self._needs_relax("state")

    def set_state(self, key: str, value: Value) -> None:
        raise self._needs_relax("state")

    def initializing(self) -> AbstractContextManager[None]:
        """A scope in which `set_state` gives a state its initial value instead."""
        raise self._needs_relax("state")

    def compute(self, function: Callable[..., Any], *values: Value) -> list[Value]:
        """A custom kernel in TE: `function` maps `te.Tensor`s to one or several."""
        raise self._needs_relax("a custom kernel")

    def kernel(
        self, function: Any, values: Sequence[Value], outputs: Sequence[TensorSpec]
    ) -> list[Value]:
        """A custom kernel in TIR: a PrimFunc that takes the values, then the outputs, each a (shape, dtype)."""
        raise self._needs_relax("a custom kernel")

    def branch(
        self, condition: Value, if_true: Body, if_false: Body, values: Sequence[Value]
    ) -> list[Value]:
        """Bodies map values to values. They may use constants from outside, but no other value."""
        raise self._needs_relax("control flow")

    def loop(self, condition: Body, body: Body, values: Sequence[Value]) -> list[Value]:
        raise self._needs_relax("control flow")

    def scan(self, body: Body, sequence: Value, carried: Sequence[Value]) -> list[Value]:
        """Run `body([slice, *carried]) -> [result, *carried]` along axis 0. Gives [stacked results, *carried]."""
        raise self._needs_relax("control flow")

    @staticmethod
    def _needs_relax(feature: str) -> DeclinedError:
        return DeclinedError(f"it needs {feature}, which only today's TVM (Relax) has")

    @abstractmethod
    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value: ...

    @abstractmethod
    def _reshape(self, value: Value, shape: Shape) -> Any: ...

    @abstractmethod
    def _check(self, holds: Value, message: str) -> None: ...


def _literal_of(value: Value) -> Element | None:
    if (
        value.data is None
        or value.size != 1
        or value.dtype not in (*dtypes.FLOATS, *dtypes.INTEGERS, "bool")
    ):
        return None
    return literal(value.data.item(), value.dtype)
