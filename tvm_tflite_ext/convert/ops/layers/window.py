"""The geometry of sliding windows."""

from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, Varying, fixed, greatest, least
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.convert.ops.idioms import count_up
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element
from tvm_tflite_ext.ir.primitives import Sweep
from tvm_tflite_ext.model.check import check_shape

SAME, VALID = 0, 1


def make_sweep(
    size: Size, output: Size, taps: int, stride: int, dilation: int, before: Size
) -> Sweep:
    """A stride or dilation without effect becomes 1, so that kernels need not look past it."""
    stride = stride if isinstance(size, Varying) or output > 1 else 1
    dilation = dilation if taps > 1 else 1
    return Sweep(size, output, taps, stride, dilation, before)


def sweep(
    builder: Builder, size: Size, taps: int, stride: int, dilation: int, padding: int
) -> Sweep:
    """`padding` is SAME or VALID."""
    message = f"window {taps}, stride {stride} and dilation {dilation} must be positive"
    require(min(taps, stride, dilation) > 0, message)
    reach = (taps - 1) * dilation + 1
    if padding == VALID:
        # LiteRT rounds the count of windows toward zero, and refuses only a negative one.
        message = f"a window of {reach} does not fit a size of {size}"
        varying.expect_at_most(builder, reach - 2 * stride + 1, size, message)
        output = greatest((size - reach) // stride + 1, 0)
        return make_sweep(size, output, taps, stride, dilation, before=0)
    output = ceil_div(size, stride)
    overhang = (output - 1) * stride + reach - size
    # It is never above reach - 1, which the bounds of a size with many values would not tell.
    before = least(greatest(overhang, 0), reach - 1) // 2
    return make_sweep(size, output, taps, stride, dilation, before)


def sweeps_along(
    builder: Builder, axes: str, node: Node, sizes: Shape, taps: Sequence[int]
) -> list[Sweep]:
    """Read a window's sweeps from a node's options, whose names hold the letters of `axes`."""
    found = []
    for letter, size, count in zip(axes, sizes, taps, strict=True):
        stride = node.option(f"stride_{letter}")
        dilation = node.option(f"dilation_{letter}_factor", 1)
        found.append(sweep(builder, size, count, stride, dilation, node.option("padding")))
    return found


def sweeps(builder: Builder, node: Node, image: Value, taps: Sequence[int]) -> tuple[Sweep, Sweep]:
    """The height's and the width's, over an NHWC image."""
    rows, columns = sweeps_along(builder, "hw", node, image.shape[1:3], taps)
    return rows, columns


def requested_shape(builder: Builder, value: Value, largest: Shape) -> Shape:
    """The shape that a transposed convolution is asked for. `largest` bounds a computed one."""
    rank = len(largest)
    message = f"it cannot give shape {value.name!r}, which must hold {rank} integers"
    require(value.dtype in dtypes.INTEGERS and value.size == rank, message)
    known = known_sizes(value)
    highs = [most if size is None else size for size, most in zip(known, largest, strict=True)]
    message = f"{value.name!r} holds a negative size, or one above those of {list(largest)}"
    shape = tuple(varying.sizes_in(builder, value, message, high=highs))
    check_shape(shape)
    return shape


def is_fixed(axis: Sweep) -> bool:
    return not any(isinstance(field, Varying) for field in axis)


def padding_after(axis: Sweep) -> Size:
    if not axis.output:
        return 0
    return greatest(axis.span(axis.output) - axis.before - axis.size, 0)


def tap_ranges(builder: Builder, axis: Sweep) -> tuple[Value, Value]:
    """Give each output's first tap inside the input and the one past its last, as int32."""

    def taps_before(output: Element, edge: Element) -> Element:
        distance = edge - output.astype("int64") * axis.stride
        taps = (distance + (axis.dilation - 1)) / axis.dilation
        return taps.clamp(0, axis.taps).astype("int32")

    if is_fixed(axis):
        outputs = builder.constant(positions(fixed(axis.output)))
    else:
        outputs = count_up(builder, axis.output)
    first_edge = varying.from_size(builder, axis.before, "int64")
    last_edge = varying.from_size(builder, axis.before + axis.size, "int64")
    first = builder.map(taps_before, outputs, first_edge)
    return first, builder.map(taps_before, outputs, last_edge)
