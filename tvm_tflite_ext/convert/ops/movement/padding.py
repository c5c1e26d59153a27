"""Operators that put values around or between a tensor's elements."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.sizes import Size, capacity, greatest, highest, least
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, integers, require, require_same_type
from tvm_tflite_ext.convert.ops.elementwise.complex import each_part
from tvm_tflite_ext.convert.ops.idioms import cut_axis, filled
from tvm_tflite_ext.convert.ops.layers.volume import dilated
from tvm_tflite_ext.convert.quant import scales
from tvm_tflite_ext.convert.registry import builtin
from tvm_tflite_ext.convert.spans import Span
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.convert.varying import expect_at_most, sizes_in
from tvm_tflite_ext.ir.formula import where

_REFLECT = 0  # The code of the MirrorPadMode that leaves out the border element.


class Margins(NamedTuple):
    """The widths at both ends of each axis."""

    before: Sequence[Size]
    after: Sequence[Size]


def read_margins(builder: Builder, value: Value, count: int, most: Size | None = None) -> Margins:
    """`most` bounds those that depend on data."""
    message = f"{value.name!r} must have shape [{count}, 2], but has {list(value.shape)}"
    require(value.size == 2 * count, message)
    message = f"the margins in {value.name!r} must not be negative"
    if most is None or value.data is not None:
        widths = sizes_in(builder, value, message)
    else:
        widths = sizes_in(builder, value, f"{message}, nor exceed the tensor", high=most)
    return Margins(widths[0::2], widths[1::2])


def stored_zero(node: Node) -> int:
    return scales.affine(node.output).zero if scales.is_quantized(node.output) else 0


def _with_fill(
    builder: Builder, spread: Callable[[Value, float], Value], x: Value, fill: Value
) -> Value:
    """`spread` fills with a number. A fill that is no plain number goes in through a mask."""
    require_same_type(x, fill)
    fill = builder.reshape(fill, ())
    if fill.data is not None and fill.dtype != "bfloat16":
        return spread(x, fill.data.item())
    is_own = spread(filled(builder, x.shape, True, "bool"), False)
    return builder.map(where, is_own, spread(x, 0), fill)


def dilated_and_padded(
    builder: Builder, x: Value, factors: Sequence[int], margins: Margins, fill: Value
) -> Value:
    """Dilate and then pad as StableHLO does, where a negative margin crops."""
    one_for_each_axis = len(factors) == len(margins.before) == len(margins.after) == x.rank
    fits = one_for_each_axis and min(factors, default=1) > 0
    require(fits, f"it needs a positive dilation and two margins for each axis of {list(x.shape)}")
    before = [greatest(width, 0) for width in margins.before]
    after = [greatest(width, 0) for width in margins.after]
    kept = [
        slice(greatest(-low, 0), least(high, 0) or None) for low, high in zip(*margins, strict=True)
    ]

    def spread(value: Value, number: float) -> Value:
        padded = builder.pad(dilated(builder, value, factors, number), before, after, number)
        return builder.slice(padded, *kept)

    return _with_fill(builder, spread, x, fill)


@builtin("PAD", "PADV2", inputs=(2, 3))
@each_part
def pad(builder: Builder, node: Node) -> Value:
    x, fill = node.input(0), node.optional(2)
    before, after = read_margins(builder, node.input(1), x.rank)

    def spread(value: Value, number: float) -> Value:
        return builder.pad(value, before, after, number)

    if fill is None:
        return spread(x, stored_zero(node))
    return _with_fill(builder, spread, x, fill)


@builtin("DILATE", inputs=3)
@each_part
def dilate(builder: Builder, node: Node) -> Value:
    x, factors, fill = node.inputs
    no_margins = Margins((0,) * x.rank, (0,) * x.rank)
    return dilated_and_padded(builder, x, integers(factors), no_margins, fill)


@builtin("STABLEHLO_PAD", inputs=2)
@each_part
def stablehlo_pad(builder: Builder, node: Node) -> Value:
    x, fill = node.inputs
    factors = [gap + 1 for gap in node.option("interior_padding", ())]
    margins = Margins(node.option("edge_padding_low", ()), node.option("edge_padding_high", ()))
    return dilated_and_padded(builder, x, factors, margins, fill)


@builtin("MIRROR_PAD", inputs=2)
@each_part
def mirror_pad(builder: Builder, node: Node) -> Value:
    x = node.input(0)
    skipped = 1 if node.option("mode") == _REFLECT else 0
    longest = max(map(capacity, x.shape), default=0)
    margins = read_margins(builder, node.input(1), x.rank, longest)
    for axis, widths in enumerate(zip(*margins, strict=True)):
        size = x.shape[axis]
        room = greatest(size - skipped, 0)
        message = f"paddings {widths[0]} and {widths[1]} do not fit axis {axis}, of size {size}"
        for width in widths:
            expect_at_most(builder, width, room, message)
        before, after = (least(width, highest(room)) for width in widths)
        if before or after:
            head = cut_axis(builder, x, axis, Span(skipped + before - 1, before, -1))
            tail = cut_axis(builder, x, axis, Span(size - skipped - 1, after, -1))
            x = builder.concatenate([head, x, tail], axis)
    return x
