"""The part that all builders share: it folds what is constant, and emits the rest."""

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes, limits, sizes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import known, varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.quant import reals, rescaling
from tvm_tflite_ext.convert.quant.requantization import Requantization
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.standard import movement, reductions
from tvm_tflite_ext.convert.standard.table import TABLE
from tvm_tflite_ext.convert.value import Handle, Value
from tvm_tflite_ext.ir.access import broadcast_access
from tvm_tflite_ext.ir.formula import Element, Formula, literal
from tvm_tflite_ext.ir.primitives import Map, MatMul, Primitive
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.model.spilling import spilled

# A folded result may be this large, or this many times its operands. Beyond that, computing it
# is cheaper than storing it.
_FOLD_ELEMENTS, _FOLD_GROWTH = 1 << 18, 16
_SUM_TYPES = {"int8": "int32", "uint8": "int32", "int16": "int64"}


class FoldingBuilder(Builder):
    """A subclass supplies `_emit` and `_reshape`, for its own kind of graph."""

    def emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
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

    def zeros(self, shape: Shape, dtype: str) -> Value:
        formula = Formula.trace(lambda: literal(0, dtype), [])
        return self.emit_unfolded(Map(shape, formula, accesses=()), shape)

    def emit_unfolded(self, filling: Map, shape: Shape) -> Value:
        """Add a map without operands, of which `emit` would make a constant."""
        check_shape(shape)
        if not sizes.product(shape):
            return self.empty(shape, filling.formula.dtype)
        self._expect_room(shape)
        return self._emit(filling, [], shape, filling.formula.dtype)

    def _expect_room(self, shape: Shape) -> None:
        size = sizes.product(shape)
        room = sizes.capacity(size)
        if room < sizes.highest(size):
            message = f"its result would have more than {room} elements; {varying.RAISE_LIMIT}"
            varying.expect_elements(self, shape, room, message)

    def map(self, function: Callable[..., Element], *values: Value) -> Value:
        shape = varying.broadcast_shape(self, *(value.shape for value in values))
        reads = [(value, broadcast_access(value.shape, shape)) for value in values]
        return self.sample(function, shape, *reads)

    def reshape(self, value: Value, shape: Sequence[Size]) -> Value:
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

    def cut(self, value: Value, *spans: Span) -> Value:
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

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        return movement.concat(self, tuple(values), axis=axis)

    def pad(
        self, value: Value, before: Sequence[Size], after: Sequence[Size], fill: float = 0
    ) -> Value:
        margins = tuple(itertools.chain.from_iterable(zip(before, after, strict=True)))
        return movement.pad(self, value, pad_width=margins, pad_value=fill)

    def gather(self, value: Value, indices: Value, axis: int = 0) -> Value:
        if indices.dtype != "int32":
            highest = min(sizes.highest(value.shape[axis]), dtypes.finite_range(indices.dtype)[1])
            indices = self.map(lambda i: i.clamp(0, highest).astype("int32"), indices)
        return movement.take(self, value, indices, axis=axis, mode="clip")

    def reduce(self, kind: str, value: Value, axes: Sequence[int], keep_dims: bool = True) -> Value:
        require(value.rank or not axes, "a scalar has no axis to reduce")
        distinct = tuple(sorted({axis % value.rank for axis in axes}))
        return reductions.BY_KIND[kind](self, value, axis=distinct, keepdims=bool(keep_dims))

    def matmul(self, a: Value, b: Value) -> Value:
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
        fits = x.rank == weights.rank == 4 and x.shape[3] == weights.shape[3] * groups
        message = f"weights {list(weights.shape)} in {groups} groups do not fit {list(x.shape)}"
        require(fits and weights.shape[0] % groups == 0, message)
        window = {"strides": tuple(strides), "padding": tuple(padding), "dilation": tuple(dilation)}
        layouts = {"data_layout": "NHWC", "kernel_layout": "OHWI"}
        attributes = {"groups": groups, "out_dtype": _SUM_TYPES.get(x.dtype), **layouts, **window}
        return TABLE["nn.conv2d"](self, x, weights, **attributes)

    def dequantize(self, value: Value) -> Value:
        return reals.dequantized(self, value)

    def quantize(self, value: Value, like: Value | Tensor) -> Value:
        return reals.quantized(self, value, like)

    def requantize(self, sums: Value, scaling: Requantization) -> Value:
        return rescaling.requantized(self, sums, scaling)

    @abstractmethod
    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value: ...

    @abstractmethod
    def _reshape(self, value: Value, shape: Shape) -> Handle: ...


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
