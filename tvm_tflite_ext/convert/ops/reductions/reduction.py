"""Reductions along axes, and running sums."""

from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import (
    Node,
    checked_axis,
    integer,
    integers,
    require,
    require_same_type,
)
from tvm_tflite_ext.convert.ops.idioms import (
    bools_as_bytes,
    filled,
    kind_for,
    move_from_front,
    move_to_front,
    retyped,
    take,
)
from tvm_tflite_ext.convert.ops.reductions.ranking import from_order_key, order_key
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import reductions
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.composite import leading_zeros, rescale
from tvm_tflite_ext.ir.formula import Element, literal, minimum, where
from tvm_tflite_ext.ir.primitives import neutral_value

_NUMBERS = ("float32", *dtypes.INDICES, *dtypes.QUANTIZED)
_TYPES = (*_NUMBERS, "bool")


def _axes(node: Node) -> list[int]:
    rank = node.input(0).rank
    if not rank:
        return []
    return sorted({checked_axis(axis, rank) for axis in integers(node.input(1))})


def _reduce(builder: Builder, node: Node, kind: str, x: Value) -> Value:
    numbers, keeps_axes = bools_as_bytes(builder, x), bool(node.option("keep_dims"))
    total = builder.reduce(kind_for(kind, x.dtype), numbers, _axes(node), keeps_axes)
    return retyped(builder, total, x.dtype)


def _count(node: Node) -> Size:
    return sizes.product(node.input(0).shape[axis] for axis in _axes(node))


@builtin("SUM", inputs=2, types=_TYPES)
def sum_(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    require_same_type(x, node.output)
    if x.dtype in dtypes.QUANTIZED:
        return _quantized_sum(builder, node, divisor=1)
    return _reduce(builder, node, "sum", x)


@builtin("MEAN", inputs=2, types=_NUMBERS)
def mean(builder: Builder, node: Node) -> Value:
    x, divisor = node.input(0), sizes.greatest(_count(node), 1)
    require_same_type(x, node.output)
    if x.dtype in dtypes.QUANTIZED:
        return _quantized_sum(builder, node, divisor)
    if x.dtype == "float32":
        keeps_axes = bool(node.option("keep_dims"))
        return reductions.mean(builder, x, axis=tuple(_axes(node)), keepdims=keeps_axes)
    total = _reduce(builder, node, "sum", retyped(builder, x, "int64"))
    count = varying.from_size(builder, divisor, "int64")
    return builder.map(lambda s, n: (s / n).astype(x.dtype), total, count)


def _quantized_sum(builder: Builder, node: Node, divisor: Size) -> Value:
    x, count = node.input(0), _count(node)
    source, result = scales.affine(x), scales.affine(node.output)
    total = _reduce(builder, node, "sum", retyped(builder, x, "int32"))
    if not count:
        return retyped(builder, total, x.dtype)
    multiplier, shift = scales.multiplier(scales.ratio(source.scale, over=result.scale))

    def spare_bits(n: Element) -> Element:
        return minimum(31 - leading_zeros(n), 31 + shift)

    def divided(n: Element) -> Element:
        """The divisor goes into the multiplier, which first moves up so that it keeps its bits."""
        raised = multiplier << spare_bits(n).astype("int64")
        return (raised / n.astype("int64")).astype("int32")

    def store(s: Element, n: Element, offset: Element, factor: Element, bits: Element) -> Element:
        stored = result.store(rescale(s - offset, _number(factor), _number(bits)))
        return stored if sizes.lowest(count) > 0 else where(n > 0, stored, 0)

    terms, parts = varying.from_size(builder, count), varying.from_size(builder, divisor)
    offsets = builder.map(lambda n: n * source.zero, terms)
    shifts = builder.map(lambda n: shift - spare_bits(n), parts)
    return builder.map(store, total, terms, offsets, builder.map(divided, parts), shifts)


def _number(e: Element) -> Element | int:
    """`rescale` has shorter forms for plain numbers."""
    return e.params[0] if e.op == "literal" else e


@builtin("REDUCE_MAX", "REDUCE_MIN", inputs=2, types=_TYPES)
def extreme(builder: Builder, node: Node) -> Value:
    x, kind = node.input(0), "max" if node.name == "REDUCE_MAX" else "min"
    is_of_all_floats = x.dtype == "float32" and x.size and len(_axes(node)) == x.rank
    if not is_of_all_floats:
        return _reduce(builder, node, kind, x)
    # Here LiteRT starts from the first element, and not from the furthest finite number. So a
    # NaN in that place stays, and so does an infinity that nothing beats.
    flat = builder.reshape(x, (-1,))
    best = _reduce(builder, node, kind, builder.map(lambda e: order_key(e, kind), x))
    if sizes.lowest(x.size) == 0:
        # Without a first element, it does start from the furthest finite number.
        furthest = neutral_value(kind, x.dtype)
        flat = builder.pad(builder.slice(flat, slice(1)), [0], [1], furthest)
    first = take(builder, flat, 0, 0)

    def result(e: Element, key: Element) -> Element:
        if sizes.lowest(x.size) == 0:
            key = where(key.equals(neutral_value(kind, "int32")), order_key(e, kind), key)
        return where(e.equals(e), from_order_key(key), e)

    return builder.map(result, first, best)


@builtin("REDUCE_ANY", "REDUCE_ALL", inputs=2, types=("bool",))
def any_or_all(builder: Builder, node: Node) -> Value:
    return _reduce(builder, node, "max" if node.name == "REDUCE_ANY" else "min", node.input(0))


@builtin("REDUCE_PROD", inputs=2, types=_TYPES)
def product(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    if scales.is_quantized(x):
        return _quantized_product(builder, node)
    return _reduce(builder, node, "prod", x)


def _quantized_product(builder: Builder, node: Node) -> Value:
    """Each factor brings an equal share of the rescaling, so that the product stays in range."""
    x, axes, count = node.input(0), _axes(node), sizes.fixed(_count(node))
    source, result = scales.affine(x), scales.affine(node.output)
    require(count, "it cannot multiply an empty quantized tensor")
    multiplier, shift = scales.multiplier(float(source.scale) / float(result.scale) ** (1 / count))

    def shrunk(e: Element) -> Element:
        factor = literal(multiplier, "int32"), literal(shift, "int32")
        return scales.rescale_wide(e.astype("int64"), *factor)

    def times(e: Element, so_far: Element) -> Element:
        return shrunk(so_far.astype("int64") * source.center(e).astype("int64"))

    def step(values: Sequence[Value]) -> list[Value]:
        running = builder.map(times, *values)
        return [running, running]

    rows = builder.reshape(move_to_front(builder, x, axes), (count, -1))
    total = builder.map(source.center, take(builder, rows, 0, 0))
    if count > 1:
        _, total = builder.scan(step, builder.slice(rows, slice(1, None)), [total])
    if node.option("keep_dims"):
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    else:
        shape = [size for axis, size in enumerate(x.shape) if axis not in axes]
    return builder.reshape(builder.map(lambda e: result.store(shrunk(e)), total), shape)


@builtin("CUMSUM", inputs=2, types=("float32", *dtypes.INDICES))
def cumsum(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = checked_axis(integer(node.input(1)), x.rank)
    return running_sums(builder, x, axis, node.option("exclusive"), node.option("reverse"))


def running_sums(
    builder: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    if not x.size:
        return x

    def step(values: Sequence[Value]) -> list[Value]:
        row, before = values
        after = builder.map(lambda e, total: total + e, row, before)
        return [before if exclusive else after, after]

    direction = slice(None, None, -1 if reverse else 1)
    sequence = builder.slice(move_to_front(builder, x, [axis]), direction)
    sums, _ = builder.scan(step, sequence, [filled(builder, sequence.shape[1:], 0, x.dtype)])
    return move_from_front(builder, builder.slice(sums, direction), [axis])
