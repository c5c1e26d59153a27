"""Pooling."""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, highest, is_at_most
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import DeclinedError, Node, require_rank, require_same_type
from tvm_tflite_ext.convert.ops.layers import images, pieces
from tvm_tflite_ext.convert.ops.layers.window import sweeps, tap_ranges
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.standard import elementwise
from tvm_tflite_ext.convert.standard.table import Standard, standard
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.formula import Element, maximum, where
from tvm_tflite_ext.ir.primitives import Pool, Sweep, neutral_value

_TYPES = ("float32", *dtypes.QUANTIZED)
# Windows this small become elementwise operations, which fuse with their neighbours.
_UNROLLED_TAPS = 4


def _sweeps(builder: Builder, node: Node) -> tuple[Sweep, Sweep]:
    x = node.input(0)
    require_rank(x, 4)
    require_same_type(x, node.output)
    taps = (node.option("filter_height"), node.option("filter_width"))
    rows, columns = sweeps(builder, node, x, taps)
    return without_dead_taps(rows), without_dead_taps(columns)


def without_dead_taps(axis: Sweep) -> Sweep:
    """The first window of a pooling always reaches the first input, so no input is cut off."""
    return pieces.live_piece(axis).sweep._replace(size=axis.size)


def _is_global(axis: Sweep) -> bool:
    return axis.output == 1 and is_at_most(axis.size, axis.taps - axis.before)


def _pool(builder: Builder, kind: str, x: Value, rows: Sweep, columns: Sweep) -> Value:
    """The "max" or the "sum" of each window."""
    batch, _, _, channels = x.shape
    shape = (batch, rows.output, columns.output, channels)
    dtype = "int32" if kind == "sum" and x.dtype != "float32" else x.dtype
    if _is_global(rows) and _is_global(columns):
        return builder.reduce(kind, builder.map(lambda e: e.astype(dtype), x), (1, 2))
    if rows.is_padded or columns.is_padded or rows.taps * columns.taps > _UNROLLED_TAPS:
        if isinstance(channels, int):
            return builder.emit(Pool(batch, rows, columns, channels, kind), [x], shape, dtype)
        # Only the batch of the primitive may vary, so each channel becomes an image.
        planes = images.to_layout(builder, x, "NHWC", "NCHW")
        pool = Pool(batch * channels, rows, columns, 1, kind)
        pooled = builder.emit(pool, [planes], (batch, channels, *shape[1:3]), dtype)
        return images.to_layout(builder, pooled, "NCHW", "NHWC")

    def combine(*taps: Element) -> Element:
        if kind == "max":
            return functools.reduce(maximum, taps, taps[0].like(neutral_value(kind, dtype)))
        return functools.reduce(Element.__add__, (tap.astype(dtype) for tap in taps))

    image, row, pixel, _ = dense_strides(x.shape)
    strides = (image, row * rows.stride, pixel * columns.stride, 1)
    places = itertools.product(range(rows.taps), range(columns.taps))
    reads = [(x, Access(strides, down * row + across * pixel)) for down, across in places]
    return builder.sample(combine, shape, *reads)


def _counts(builder: Builder, axis: Sweep, shape: Shape) -> Value:
    """How many taps of each window lie inside the input: one number if that is always the same."""
    if not axis.is_padded:
        return builder.constant(axis.taps, "int32")
    first, stop = tap_ranges(builder, axis)
    counts = builder.map(operator.sub, stop, first)
    if counts.data is not None and counts.size and (counts.data == counts.data[0]).all():
        return builder.constant(counts.data[0])
    return builder.reshape(counts, shape)


def _averaged(
    builder: Builder,
    x: Value,
    rows: Sweep,
    columns: Sweep,
    finish: Callable[[Element, Element], Element],
) -> Value:
    """`finish` takes a window's sum, and the number of its taps that lie inside the input."""
    total = _pool(builder, "sum", x, rows, columns)
    heights = _counts(builder, rows, (rows.output, 1, 1))
    widths = _counts(builder, columns, (columns.output, 1))
    return builder.map(lambda s, height, width: finish(s, height * width), total, heights, widths)


def pool_floats(builder: Builder, kind: str, x: Value, rows: Sweep, columns: Sweep) -> Value:
    """The "max" or the "average" of each window of an NHWC image."""
    if kind == "max":
        return _pool(builder, "max", x, rows, columns)
    return _averaged(builder, x, rows, columns, lambda s, n: s / n.astype("float32"))


def _float_pool(
    kind: str,
    builder: Builder,
    x: Value,
    *,
    pool_size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[Size],
    dilation: Sequence[int],
    layout: str,
    out_layout: str | None = None,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
) -> Value:
    margins = enumerate(map(highest, padding))
    has_empty_windows = any(margin >= pool_size[side % 2] for side, margin in margins)
    if ceil_mode or max(dilation) > 1 or has_empty_windows or (count_include_pad and any(padding)):
        raise DeclinedError("LiteRT has no such pooling")
    x = images.to_layout(builder, x, layout, "NHWC")
    rows, columns = images.padded_sweeps(x.shape[1:3], pool_size, strides, dilation, padding)
    result = pool_floats(builder, kind, x, rows, columns)
    return images.to_layout(builder, result, "NHWC", out_layout or layout)


_FLOAT_MAX = standard("nn.max_pool2d")(functools.partial(_float_pool, "max"))
_FLOAT_AVERAGE = standard("nn.avg_pool2d")(functools.partial(_float_pool, "average"))


def _pooled(builder: Builder, node: Node, operation: Standard) -> Value:
    rows, columns = _sweeps(builder, node)
    window = images.window_attributes(rows, columns)
    taps = rows.taps, columns.taps
    result = operation(builder, node.input(0), pool_size=taps, layout="NHWC", **window)
    return elementwise.activate(builder, result, _bounds(node))


def _bounds(node: Node) -> scales.Bounds:
    bounds = scales.activation_bounds(node)
    if scales.is_quantized(node.output):
        return scales.affine(node.output).stored_bounds(bounds)
    return bounds


@builtin("MAX_POOL_2D", inputs=1, types=_TYPES)
def max_pool(builder: Builder, node: Node) -> Value:
    if node.input(0).dtype == "float32":
        return _pooled(builder, node, _FLOAT_MAX)
    largest = _pool(builder, "max", node.input(0), *_sweeps(builder, node))
    return builder.map(lambda e: e.clamp(*_bounds(node)), largest)


@builtin("AVERAGE_POOL_2D", inputs=1, types=_TYPES)
def average_pool(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    if x.dtype == "float32":
        return _pooled(builder, node, _FLOAT_AVERAGE)
    rows, columns = _sweeps(builder, node)
    # float32 has vector instructions to divide, and is exact enough for small sums to truncate.
    largest_sum = rows.taps * columns.taps << 8 * dtypes.item_size(x.dtype)
    dtype = "float32" if largest_sum < dtypes.EXACT_FLOAT else "int32"

    def rounded_mean(total: Element, count: Element) -> Element:
        half = count >> 1
        biased = where(total > 0, total + half, total - half)
        mean = (biased.astype(dtype) / count.astype(dtype)).astype("int32")
        return saturate(mean, x.dtype).clamp(*_bounds(node))

    return _averaged(builder, x, rows, columns, rounded_mean)


@builtin("L2_POOL_2D", inputs=1, types=("float32",))
def l2_pool(builder: Builder, node: Node) -> Value:
    def root_of_mean(total: Element, count: Element) -> Element:
        return (total / count.astype("float32")).call("sqrt").clamp(*_bounds(node))

    squares = builder.map(lambda e: e * e, node.input(0))
    return _averaged(builder, squares, *_sweeps(builder, node), root_of_mean)
