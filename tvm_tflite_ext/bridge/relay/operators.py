"""Standard operators as Relay's, in the forms that its own frontend gives and its backends match.

Each function takes the builder, and then the arguments and attributes of Relax's operator.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tvm import relay

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.bridge.relay.formulas import constant_expr
from tvm_tflite_ext.bridge.tvm_types import Expr
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.ops.layers import images
from tvm_tflite_ext.convert.standard import centring
from tvm_tflite_ext.convert.value import Centred, Value
from tvm_tflite_ext.ir.primitives import Pool

if TYPE_CHECKING:
    from tvm_tflite_ext.bridge.relay.builder import RelayBuilder

# These take the same arguments on both generations. Each has its path under `relay`.
_ALIKE = {
    **{name: name for name in ("subtract", "multiply", "divide", "power", "negative", "abs")},
    **{name: name for name in ("sqrt", "rsqrt", "sin", "cos", "exp", "log", "tanh", "sigmoid")},
    **{name: name for name in ("floor", "ceil", "maximum", "where", "take", "broadcast_to")},
    **{name: name for name in ("less", "less_equal", "greater", "greater_equal")},
    **{name: name for name in ("logical_and", "logical_or", "logical_not")},
    **{name: name for name in ("nn.relu", "nn.softmax", "nn.log_softmax")},
    **{name: name for name in ("nn.max_pool2d", "nn.avg_pool2d")},
    "astype": "cast",
    "nn.leakyrelu": "nn.leaky_relu",
    "permute_dims": "transpose",
}
_REDUCTIONS = ("sum", "prod", "max", "min", "mean")
# The fused activations that backends know as a `clip`.
_CLIPS = ((0, 6), (-1, 1))


def calls(expr: Expr, name: str) -> bool:
    return isinstance(expr, relay.Call) and expr.op == relay.op.get(name)


def standard_call(
    builder: RelayBuilder, name: str, arguments: Sequence[Any], attributes: dict[str, Any]
) -> Expr | None:
    if name in _OWN_FORMS:
        return _OWN_FORMS[name](builder, *arguments, **attributes)
    if name in _REDUCTIONS and not attributes["axis"]:
        return None  # Relay would take that for all axes.
    if name not in _ALIKE and name not in _REDUCTIONS:
        return None

    def argument(given: object) -> object:
        if isinstance(given, tuple):
            return list(map(argument, given))
        return builder.expr(given) if isinstance(given, Value) else given

    function = operator.attrgetter(_ALIKE.get(name, name))(relay)
    return function(*map(argument, arguments), **attributes)


def _add(builder: RelayBuilder, a: Value, b: Value) -> Expr:
    is_bias = b.data is not None and a.rank > 1 and b.shape == a.shape[-1:]
    if is_bias:
        return relay.nn.bias_add(builder.expr(a), builder.expr(b), axis=a.rank - 1)
    return relay.add(builder.expr(a), builder.expr(b))


def _minimum(builder: RelayBuilder, a: Value, b: Value) -> Expr:
    inner = b.expr
    if calls(inner, "maximum") and a.data is not None and not a.rank and b.dtype == "float32":
        low, x = inner.args
        lowest = low.data.numpy().tolist() if isinstance(low, relay.Constant) else None
        bounds = lowest, a.data.item()
        # A clip loses a NaN, which a quotient must keep.
        if bounds in _CLIPS and not calls(x, "divide"):
            return relay.clip(x, *bounds)
    return relay.minimum(builder.expr(a), builder.expr(b))


def _square(builder: RelayBuilder, x: Value) -> Expr:
    return relay.multiply(x.expr, x.expr)


def _concatenate(builder: RelayBuilder, parts: Sequence[Value], *, axis: int) -> Expr:
    """Keep some parts unfused: on x86, TVM fails to build a join of a part and its padding."""
    exprs = list(map(builder.expr, parts))
    fused = _fused_sources(exprs)
    apart = [relay.annotation.stop_fusion(each) if each in fused else each for each in exprs]
    return relay.concatenate(apart, axis)


def _fused_sources(exprs: Sequence[Expr]) -> set[Expr]:
    """The calls that Relay may compute inside those of `exprs`."""
    found: set[Expr] = set()
    waiting = list(filter(_is_inlined, exprs))
    while waiting:
        call = waiting.pop()
        arguments = call.args[0].fields if isinstance(call.args[0], relay.Tuple) else call.args
        new = set(filter(_is_inlined, arguments)) - found
        found |= new
        waiting += new
    return found


def _is_inlined(expr: Expr) -> bool:
    if not isinstance(expr, relay.Call) or not expr.args:
        return False
    pattern = expr.op.get_attr("TOpPattern")
    return pattern is not None and pattern <= relay.op.OpPattern.INJECTIVE


def _strided_slice(
    builder: RelayBuilder,
    x: Value,
    axes: FixedShape,
    starts: FixedShape,
    stops: FixedShape,
    steps: FixedShape,
) -> Expr:
    return relay.strided_slice(builder.expr(x), starts, stops, steps, axes)


def _pad(builder: RelayBuilder, x: Value, *, pad_width: FixedShape, pad_value: float) -> Expr:
    widths = list(zip(pad_width[0::2], pad_width[1::2], strict=True))
    return relay.nn.pad(builder.expr(x), widths, constant_expr(pad_value, x.dtype))


def _resize(builder: RelayBuilder, x: Value, size: FixedShape, **attributes: object) -> Expr:
    return relay.image.resize2d(builder.expr(x), size, **attributes)


def _transposed_convolution(
    builder: RelayBuilder, x: Value, weights: Value, **attributes: object
) -> Expr:
    _, filters, *taps = weights.fixed_shape
    operands = builder.expr(x), builder.expr(weights)
    return relay.nn.conv2d_transpose(*operands, channels=filters, kernel_size=taps, **attributes)


def max_pool(pool: Pool, x: Expr) -> Expr:
    """Emit Relay's maximum pooling for integers, which is not among our standard operators."""
    window = images.window_attributes(pool.y, pool.x)
    return relay.nn.max_pool2d(x, (pool.y.taps, pool.x.taps), layout="NHWC", **window)


def _layer(
    builder: RelayBuilder,
    name: str,
    operands: tuple[Centred, Centred],
    sum_type: str,
    suits_qnn: bool = True,
    **attributes: object,
) -> Expr:
    """A qnn operator sums exactly, by the CPU's own dot products. It ignores its scales."""
    if sum_type == "float32":
        return getattr(relay.nn, name)(*(builder.expr(x.stored) for x in operands), **attributes)
    if suits_qnn and all(x.stored.dtype in dtypes.BYTES for x in operands):
        stored = [builder.expr(x.stored) for x in operands]
        zeros = [constant_expr(x.zero, "int32") for x in operands]
        scales = [constant_expr(1, "float32")] * 2
        return getattr(relay.qnn.op, name)(*stored, *zeros, *scales, **attributes)
    wide = [
        relay.subtract(relay.cast(builder.expr(stored), sum_type), constant_expr(zero, sum_type))
        for stored, zero in operands
    ]
    return getattr(relay.nn, name)(*wide, **attributes)


def _convolution(
    builder: RelayBuilder,
    x: Value,
    weights: Value,
    *,
    groups: int,
    kernel_layout: str,
    out_dtype: str | None = None,
    **window: object,
) -> Expr:
    """Converters give an NHWC image and OHWI weights."""
    image, kernel, sum_type = centring.narrowed(builder, x, weights, out_dtype)
    filters, height, width, _ = weights.fixed_shape
    is_depthwise = groups == x.shape[3] > 1
    moved = builder.transpose(kernel.stored, (1, 2, 3, 0))
    if is_depthwise:
        moved = builder.reshape(moved, (height, width, groups, filters // groups))
    layout = "HWOI" if is_depthwise else "HWIO"
    return _layer(
        builder,
        "conv2d",
        (image, kernel._replace(stored=moved)),
        sum_type,
        suits_qnn=groups in (1, filters) and (groups == 1 or is_depthwise),
        kernel_size=(height, width),
        channels=filters,
        groups=groups,
        kernel_layout=layout,
        **window,
    )


def _linear(
    builder: RelayBuilder, x: Value, weights: Value, *, out_dtype: str | None = None
) -> Expr:
    rows, matrix, sum_type = centring.narrowed(builder, x, weights, out_dtype)
    return _layer(builder, "dense", (rows, matrix), sum_type, units=weights.shape[0])


def _matmul(builder: RelayBuilder, a: Value, b: Value, *, out_dtype: str | None = None) -> Expr:
    left, right, sum_type = centring.narrowed(builder, a, b, out_dtype)
    batch = varying.broadcast_shape(builder, a.shape[:-2], b.shape[:-2])
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    transposed = builder.transpose(right.stored, (*range(b.rank - 2), b.rank - 1, b.rank - 2))

    def stacked(matrices: Value, *shape: Size) -> Value:
        return builder.reshape(builder.broadcast_to(matrices, (*batch, *shape)), (-1, *shape))

    if b.size == depth * columns:
        first = left._replace(stored=builder.reshape(left.stored, (-1, depth)))
        second = right._replace(stored=builder.reshape(transposed, (columns, depth)))
        product = _layer(builder, "dense", (first, second), sum_type, units=columns)
    else:
        first = left._replace(stored=stacked(left.stored, rows, depth))
        second = right._replace(stored=stacked(transposed, columns, depth))
        product = _layer(builder, "batch_matmul", (first, second), sum_type, suits_qnn=False)
    return relay.reshape(product, [*batch, rows, columns])


_OWN_FORMS: dict[str, Callable[..., Expr]] = {
    "add": _add,
    "minimum": _minimum,
    "square": _square,
    "concat": _concatenate,
    "strided_slice": _strided_slice,
    "nn.pad": _pad,
    "image.resize2d": _resize,
    "nn.conv2d": _convolution,
    "nn.conv2d_transpose": _transposed_convolution,
    "linear": _linear,
    "matmul": _matmul,
}
