"""What each primitive takes and gives."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.ir import primitives


class Tensor(NamedTuple):
    """A flat array, as a primitive sees it."""

    size: sizes.Size
    dtype: str

    def __str__(self) -> str:
        return f"{self.size} {self.dtype}"


class Signature(NamedTuple):
    operands: list[Tensor]
    result: Tensor


@functools.singledispatch
def signature(primitive: primitives.Primitive, given: Sequence[Tensor]) -> Signature | None:
    """Where a primitive allows a choice, it follows the operands that are `given`.

    None for maps, guards and control flow, which have rules of their own, and foreign functions.
    """
    return None


def _given(given: Sequence[Tensor], position: int) -> Tensor:
    return given[position] if position < len(given) else Tensor(0, "missing")


@signature.register
def _(layout: primitives.Concatenate, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    parts = [Tensor(layout.rows * width, dtype) for width in layout.widths]
    return Signature(parts, Tensor(layout.rows * sizes.total(layout.widths), dtype))


@signature.register
def _(pad: primitives.Pad, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    source = Tensor(sizes.product(pad.shape), dtype)
    return Signature([source], Tensor(sizes.product(pad.padded_shape), dtype))


@signature.register
def _(layout: primitives.Gather, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    source = Tensor(layout.outer * layout.extent * layout.inner, dtype)
    result = Tensor(layout.outer * layout.count * layout.inner, dtype)
    return Signature([source, Tensor(layout.count, "int32")], result)


@signature.register
def _(layout: primitives.Scatter, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    rows = Tensor(layout.extent * layout.inner, dtype)
    updates = Tensor(layout.count * layout.inner, dtype)
    return Signature([rows, Tensor(layout.count, "int32"), updates], rows)


@signature.register
def _(reduction: primitives.Reduce, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    terms = Tensor(sizes.product(reduction.shape), dtype)
    return Signature([terms], Tensor(reduction.outer * reduction.inner, dtype))


@signature.register
def _(pool: primitives.Pool, given: Sequence[Tensor]) -> Signature:
    dtype = _given(given, 0).dtype
    sum_type = "float32" if dtypes.is_float(dtype) else "int32"
    result = Tensor(pool.pixels * pool.channels, sum_type if pool.kind == "sum" else dtype)
    return Signature([Tensor(sizes.product(pool.input_shape), dtype)], result)


@signature.register
def _(layer: primitives.Filter, given: Sequence[Tensor]) -> Signature:
    filters = layer.output_channels
    x = Tensor(sizes.product(layer.input_shape), _given(given, 0).dtype)
    weights = Tensor(filters * layer.terms, _given(given, 1).dtype)
    bias = Tensor(filters, _given(given, 2).dtype)
    operands = [x, weights, bias]
    if layer.rescaled:
        for position in (3, 4):
            is_shared = _given(given, position).size == 1
            operands.append(Tensor(1 if is_shared else filters, "int32"))
    return Signature(operands, Tensor(layer.pixels * filters, bias.dtype))


@signature.register
def _(product: primitives.MatMul, given: Sequence[Tensor]) -> Signature:
    left = Tensor(product.batch * product.rows * product.depth, _given(given, 0).dtype)
    right = Tensor(product.batch * product.depth * product.columns, _given(given, 1).dtype)
    sum_type = {"float32": "float32", "int8": "int32"}.get(left.dtype, "int64")
    result = Tensor(product.batch * product.rows * product.columns, sum_type)
    return Signature([left, right], result)


@signature.register
def _(product: primitives.ScaledProduct, given: Sequence[Tensor]) -> Signature:
    x = Tensor(product.rows * product.depth, _given(given, 0).dtype)
    weights = Tensor(product.filters * product.depth, _given(given, 1).dtype)
    scales = Tensor(product.filters * product.blocks, _given(given, 2).dtype)
    zeros = [Tensor(scales.size, product.dtype)] if product.has_zeros else []
    result = Tensor(product.rows * product.filters, product.dtype)
    return Signature([x, weights, scales, *zeros], result)


@signature.register
def _(softmax: primitives.Softmax, given: Sequence[Tensor]) -> Signature:
    logits = Tensor(softmax.rows * softmax.extent, "float32")
    return Signature([logits], logits)


@signature.register
def _(ranking: primitives.TopK, given: Sequence[Tensor]) -> Signature:
    values = Tensor(ranking.rows * ranking.extent, _given(given, 0).dtype)
    return Signature([values], Tensor(ranking.rows * ranking.count, "int32"))


@signature.register
def _(ranking: primitives.SoftSuppress, given: Sequence[Tensor]) -> Signature:
    operands = [Tensor(size, "float32") for size in (ranking.boxes * 4, ranking.boxes, 3)]
    return Signature(operands, Tensor(2 * ranking.count, "int32"))


@signature.register
def _(ranking: primitives.Suppress, given: Sequence[Tensor]) -> Signature:
    corners = Tensor(ranking.boxes * 4, "float32")
    scores = Tensor(ranking.rows * ranking.boxes, "float32")
    return Signature([corners, scores], Tensor(ranking.rows * ranking.count, "int32"))


@signature.register
def _(positions: primitives.Positions, given: Sequence[Tensor]) -> Signature:
    return Signature([], Tensor(positions.count, "int32"))


@signature.register
def _(listed: primitives.Sizes, given: Sequence[Tensor]) -> Signature:
    return Signature([], Tensor(len(listed.values), "int32"))


@signature.register
def _(search: primitives.Compact, given: Sequence[Tensor]) -> Signature:
    return Signature([Tensor(search.extent, "bool")], Tensor(search.count, "int32"))


@signature.register
def _(search: primitives.FirstEqual, given: Sequence[Tensor]) -> Signature:
    return Signature([Tensor(search.count, "int64")], Tensor(search.count, "int32"))
