"""The positions of the largest and smallest values. Among equals the first wins, and NaN never."""

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.sizes import Size, highest, product
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, checked_axis, integer, require
from tvm_tflite_ext.convert.ops.idioms import along, count_up, retyped
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, where
from tvm_tflite_ext.ir.primitives import TopK

_TYPES = ("float32", *dtypes.INDICES, *dtypes.QUANTIZED)
_SIGN_BIT = -(2**31)
_INFINITY_BITS = 0x7F800000


def order_key(x: Element, kind: str) -> Element:
    """An int32 that is ordered like a float32. That of NaN loses every "max", or every "min"."""
    bits = x.view("int32")
    magnitude = bits & ~_SIGN_BIT
    loser = _SIGN_BIT if kind == "max" else ~_SIGN_BIT
    return where(magnitude > _INFINITY_BITS, loser, where(bits < 0, -magnitude, magnitude))


def from_order_key(key: Element) -> Element:
    return (abs(key) | (key & _SIGN_BIT)).view("float32")


@builtin("ARG_MAX", "ARG_MIN", inputs=2, types=(*_TYPES, "bool"))
def arg_extreme(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    axis = checked_axis(integer(node.input(1)), x.rank)
    dtype = dtypes.type_name(node.option("output_type")) if node.options else node.output.type
    require(dtype in dtypes.INDICES, f"it gives int32 or int64 only, but is asked for {dtype}")
    varying.expect_at_most(builder, 1, x.shape[axis], f"axis {axis} of {x.name!r} is empty")
    most = min(highest(x.shape[axis]), limits.TENSOR_ELEMENTS)
    kind = "max" if node.name == "ARG_MAX" else "min"
    index = along(builder, count_up(builder, x.shape[axis]), axis, x.rank)
    index_bits = (most - 1).bit_length()

    def rank(e: Element, top: Element) -> Element:
        """The top comes first, and NaN last. Where all are infinite or NaN, none is the top."""
        second = 1 << index_bits
        other = where(e.equals(e), second, 2 * second) if e.dtype == "float32" else second
        return where(e.equals(top), 0, other)

    # A key holds a rank above the position. A narrow value can be its own rank.
    if 8 * dtypes.item_size(x.dtype) + index_bits < 32:
        weight = (-1 if kind == "max" else 1) << index_bits
        keys = builder.map(lambda e, i: e.astype("int32") * weight + i, x, index)
    else:
        numbers = retyped(builder, x, "uint8") if x.dtype == "bool" else x
        top = builder.reduce(kind, numbers, [axis])
        keys = builder.map(lambda e, top, i: rank(e, top) + i, numbers, top, index)
    best = builder.reduce("min", keys, [axis], keep_dims=False)
    return builder.map(lambda key: (key & ((1 << index_bits) - 1)).astype(dtype), best)


def top_k(
    builder: Builder, x: Value, keys: Value, count: Size, kind: type[TopK] = TopK
) -> tuple[Value, Value]:
    """Pick the values with the largest keys along the last axis, and their int32 positions."""
    batch, extent = x.shape[:-1], x.shape[-1]
    rows = product(batch)
    indices = builder.emit(kind(rows, extent, count), [keys], (*batch, count), "int32")
    starts = builder.reshape(count_up(builder, rows, extent), (*batch, 1))
    flat = builder.map(lambda i, start: i + start, indices, starts)
    return builder.gather(builder.reshape(x, (-1,)), flat), indices


@builtin("TOPK_V2", inputs=2, outputs=2, types=_TYPES)
def topk(builder: Builder, node: Node) -> list[Value]:
    x, k = node.inputs
    require(k.size == 1, f"{k.name!r} must hold one number, but has shape {list(k.shape)}")
    given = "negative or too large" if k.data is None else integer(k)
    message = f"k is {given}, and {x.name!r} has shape {list(x.shape)}"
    require(x.rank, message)
    (count,) = varying.sizes_in(builder, k, message, high=x.shape[-1])
    dtype = "int16" if node.outputs[1].type == "int16" else "int32"
    message = f"{dtype} cannot hold the positions of {x.shape[-1]} elements"
    varying.expect_at_most(builder, x.shape[-1], int(dtypes.finite_range(dtype)[1]), message)
    keys = builder.map(lambda e: order_key(e, "max"), x) if x.dtype == "float32" else x
    values, indices = top_k(builder, x, keys, count)
    return [values, retyped(builder, indices, dtype)]
