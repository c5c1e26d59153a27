"""What a converter builds with. Operations on constants fold here; a subclass emits the rest."""

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext.base import dtypes, limits, sizes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import Blame, InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.convert import known, varying
from tvm_tflite_ext.convert.node import DeclinedError, require
from tvm_tflite_ext.convert.quant import reals
from tvm_tflite_ext.convert.quant.requantization import Requantization
from tvm_tflite_ext.convert.spans import Span, span_of
from tvm_tflite_ext.convert.standard import movement, reductions
from tvm_tflite_ext.convert.standard.table import ANY_NUMBER, TABLE, Standard
from tvm_tflite_ext.convert.value import Handle, Value
from tvm_tflite_ext.ir.access import Access, broadcast_access, dense_strides, table_access
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.primitives import Expect, Map, MatMul, Primitive, SetSize
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.model.spilling import spilled

Body: TypeAlias = Callable[[Sequence[Value]], Sequence[Value]]
TensorSpec: TypeAlias = tuple[Shape, str]

# A folded result may be this large, or this many times its operands. Beyond that, computing it
# is cheaper than storing it.
_FOLD_ELEMENTS, _FOLD_GROWTH = 1 << 18, 16
_SUM_TYPES = {"int8": "int32", "uint8": "int32", "int16": "int64"}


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
    # The bound of a tensor that nothing else bounds.
    max_elements = limits.TENSOR_ELEMENTS
    # Whether a size may depend on the data.
    has_varying_sizes = True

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

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        """The result of a primitive, which has the given shape and type."""
        check_shape(shape, _most_elements(operands, is_product=isinstance(primitive, MatMul)))
        size = sizes.product(shape)
        if not size:
            return self.empty(shape, dtype)
        folded = _folded(primitive, operands, size)
        if folded is not None:
            return self.constant(folded.reshape(tuple(map(sizes.fixed, shape))))
        if not all(operand.size for operand in operands):
            raise UnsupportedModelError("an operand is empty, although the result is not")
        derived = known.derive(primitive, operands, Value(shape, dtype))
        constant = known.as_constant(derived, dtype)
        if constant is not None:
            return self.constant(constant)
        self._expect_room(shape)
        result = self._emit(primitive, operands, shape, dtype)
        return result if derived is None else dataclasses.replace(result, known=derived)

    def _expect_room(self, shape: Shape) -> None:
        size = sizes.product(shape)
        room = sizes.capacity(size)
        if room < sizes.highest(size):
            message = f"its result would have more than {room} elements; {varying.RAISE_LIMIT}"
            varying.expect_elements(self, shape, room, message)

    def apply(
        self, operator: Standard, arguments: Sequence[object], attributes: Mapping[str, object]
    ) -> Value:
        """The result of a standard operator."""
        return operator.expand(self, *arguments, **attributes)

    # Elementwise arithmetic

    def map(self, function: Callable[..., Element], *values: Value) -> Value:
        """Apply a function of single elements, with NumPy's broadcasting."""
        shape = varying.broadcast_shape(self, *(value.shape for value in values))
        reads = [(value, broadcast_access(value.shape, shape)) for value in values]
        return self.sample(function, shape, *reads)

    def sample(
        self, function: Callable[..., Element], shape: Shape, *reads: tuple[Value, Access]
    ) -> Value:
        """Like `map`, where each operand is read through its own access.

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

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
        """One size may be -1."""
        shape = varying.reshaped(self, value.shape, shape)
        check_shape(shape, _most_elements([value], is_product=False))
        if not value.size:
            return self.empty(shape, value.dtype)
        # A count that is only expected to be the same has other bounds, and so other memory.
        if sizes.product(shape) != value.size:
            return self.emit(Map.copy(shape, value.dtype), [value], shape, value.dtype)
        if value.data is not None:
            return self.constant(value.data.reshape(tuple(map(sizes.fixed, shape))))
        handle = value.expr if shape == value.shape else self._reshape(value, shape)
        result = Value(shape, value.dtype, expr=handle)
        if value.known is None or not result.is_fixed:
            return result
        return dataclasses.replace(result, known=value.known.reshape(result.fixed_shape))

    def broadcast_to(self, value: Value, shape: Shape) -> Value:
        return movement.broadcast_to(self, value, tuple(shape))

    def transpose(self, value: Value, axes: Sequence[int]) -> Value:
        return movement.permute_dims(self, value, axes=tuple(axes))

    def slice(self, value: Value, *slices: slice) -> Value:
        """Python slices of the leading axes. Their starts and stops may be sizes that vary."""
        return self.cut(value, *map(span_of, slices, value.shape))

    def cut(self, value: Value, *spans: Span) -> Value:
        """Spans of the leading axes. The caller has made sure that they lie inside."""
        return movement.cut(self, value, spans)

    def split(self, value: Value, axis: int, lengths: Sequence[Size]) -> list[Value]:
        message = f"sizes {list(lengths)} do not fit axis {axis} of {list(value.shape)}"
        for length in lengths:
            varying.expect_at_most(self, 0, length, message)
        varying.expect_at_most(self, sizes.total(lengths), value.shape[axis], message)
        lengths = [sizes.greatest(length, 0) for length in lengths]
        whole_axes = [Span(0, size) for size in value.shape[:axis]]
        starts = itertools.accumulate(lengths, initial=0)
        return [self.cut(value, *whole_axes, span) for span in map(Span, starts, lengths)]

    def pick(self, value: Value, *indices: Array) -> Value:
        """For each of the leading axes, the positions to keep."""
        if not value.is_fixed:
            for axis, index in enumerate(indices):
                value = self.gather(value, self.constant(index, "int32"), axis)
            return value
        strides, count = dense_strides(value.fixed_shape), len(indices)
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
        self, value: Value, before: Sequence[Size], after: Sequence[Size], fill: float = 0
    ) -> Value:
        margins = tuple(itertools.chain.from_iterable(zip(before, after, strict=True)))
        return movement.pad(self, value, pad_width=margins, pad_value=fill)

    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        """Indices are clamped into the axis; use `check` to report those that were outside."""
        if indices.dtype != "int32":
            highest = min(sizes.highest(value.shape[axis]), dtypes.finite_range(indices.dtype)[1])
            indices = self.map(lambda i: i.clamp(0, highest).astype("int32"), indices)
        return movement.take(self, value, indices, axis=axis, mode="clip")

    def reduce(self, kind: str, value: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        """`kind` is sum, prod, max or min."""
        require(value.rank or not axes, "a scalar has no axis to reduce")
        distinct = tuple(sorted({axis % value.rank for axis in axes}))
        return reductions.BY_KIND[kind](self, value, axis=distinct, keepdims=bool(keep_dims))

    # Layers

    def matmul(self, a: Value, b: Value) -> Value:
        """[..., rows, depth] times [..., depth, columns]. Bytes are summed in int32."""
        fits = min(a.rank, b.rank) >= 2 and a.shape[-1] == b.shape[-2]
        require(fits, f"shapes {list(a.shape)} and {list(b.shape)} do not multiply")
        return TABLE["matmul"](self, a, b, out_dtype=_SUM_TYPES.get(a.dtype))

    def conv2d(
        self,
        x: Value,
        weights: Value,
        strides: Sequence[int] = (1, 1),
        padding: Sequence[int] = (0, 0, 0, 0),
        dilation: Sequence[int] = (1, 1),
        groups: int = 1,
    ) -> Value:
        """Of an NHWC image and OHWI weights. `padding` is at the top, left, bottom and right."""
        fits = x.rank == weights.rank == 4 and x.shape[3] == weights.shape[3] * groups
        message = f"weights {list(weights.shape)} in {groups} groups do not fit {list(x.shape)}"
        require(fits and weights.shape[0] % groups == 0, message)
        window = {"strides": tuple(strides), "padding": tuple(padding), "dilation": tuple(dilation)}
        layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
        attributes = {"groups": groups, "out_dtype": _SUM_TYPES.get(x.dtype), **layouts, **window}
        return TABLE["nn.conv2d"](self, x, weights, **attributes)

    def dequantize(self, value: Value) -> Value:
        """The float32 numbers of one of a node's quantized inputs, as DEQUANTIZE gives them."""
        return reals.dequantized(self, value)

    def quantize(self, value: Value, like: Value | Tensor) -> Value:
        """Floats in the type and quantization of a node's input or output, as by QUANTIZE."""
        return reals.quantized(self, value, like)

    def requantize(self, sums: Value, scaling: Requantization) -> Value:
        """For the package's own converters. Relay has an operator for it that backends know."""
        return scaling.by_formula(self, sums)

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
        """`number` is an int32 scalar. Outside the symbol's bounds, the run ends."""
        self.guard(SetSize(symbol, message, blame), [number])

    def new_name(self) -> str:
        """For a symbol."""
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

    def guard(self, primitive: Expect | SetSize, operands: Sequence[Value]) -> None:
        """Add a primitive that has no result, and that may end the run before all that follows."""
        raise self._needs_relax("sizes that vary")

    def _check(self, holds: Value, message: str) -> None:
        """Only an import has checks and states. The expansions of standard operators need none."""
        raise NotImplementedError


def _most_elements(operands: Sequence[Value], is_product: bool) -> int:
    """Attention's scores, and what is made of them, are held to the limit only after fusion."""
    is_made_of_scores = any(sizes.capacity(x.size) > limits.TENSOR_ELEMENTS for x in operands)
    is_computed = any(x.data is None for x in operands)
    may_be_scores = is_made_of_scores or (is_product and is_computed)
    return limits.UNFUSED_ELEMENTS if may_be_scores else limits.TENSOR_ELEMENTS


def _folded(primitive: Primitive, operands: Sequence[Value], size: Size) -> Array | None:
    arrays = [operand.data for operand in operands if operand.data is not None]
    if len(arrays) < len(operands) or primitive.symbols:
        return None
    most = max(_FOLD_ELEMENTS, _FOLD_GROWTH * sum(array.size for array in arrays))
    folded = primitive.fold(arrays) if sizes.is_at_most(size, most) else None
    if folded is None or any(np.may_share_memory(folded, array) for array in arrays):
        return folded
    return spilled(folded)


def _literal_of(value: Value) -> Element | None:
    if value.data is None or value.size != 1 or value.dtype not in ANY_NUMBER:
        return None
    return literal(value.data.item(), value.dtype)
