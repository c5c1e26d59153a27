"""The geometry of sliding windows."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.convert.builder import positions
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.ir.primitives import Sweep

SAME, VALID = 0, 1


def make_sweep(size: int, output: int, taps: int, stride: int, dilation: int, before: int) -> Sweep:
    """A stride or dilation without effect becomes 1, so that kernels need not look past it."""
    stride = stride if output > 1 else 1
    dilation = dilation if taps > 1 else 1
    return Sweep(size, output, taps, stride, dilation, before)


def sweep(size: int, taps: int, stride: int, dilation: int, padding: int) -> Sweep:
    """`padding` is SAME or VALID."""
    message = f"window {taps}, stride {stride} and dilation {dilation} must be positive"
    require(min(taps, stride, dilation) > 0, message)
    reach = (taps - 1) * dilation + 1
    starts = size if padding == SAME else size - reach + 1
    output = (starts + stride - 1) // stride
    require(output >= 0, f"a window of {reach} does not fit a size of {size}")
    overhang = max((output - 1) * stride + reach - size, 0)
    return make_sweep(size, output, taps, stride, dilation, before=overhang // 2)


def sweeps_along(axes: str, node: Node, sizes: Sequence[int], taps: Sequence[int]) -> list[Sweep]:
    """From a node's options, whose names hold the letters of `axes`."""
    found = []
    for letter, size, count in zip(axes, sizes, taps, strict=True):
        stride = node.option(f"stride_{letter}")
        dilation = node.option(f"dilation_{letter}_factor", 1)
        found.append(sweep(size, count, stride, dilation, node.option("padding")))
    return found


def sweeps(node: Node, sizes: Sequence[int], taps: Sequence[int]) -> tuple[Sweep, Sweep]:
    """The height's and the width's."""
    rows, columns = sweeps_along("hw", node, sizes, taps)
    return rows, columns


def padding_after(axis: Sweep) -> int:
    if not axis.output:
        return 0
    return max(axis.span(axis.output) - axis.before - axis.size, 0)


def tap_ranges(axis: Sweep) -> tuple[Array, Array]:
    """For each output, the first tap inside the input and the one past the last."""
    starts = positions(axis.output).astype(np.int64) * axis.stride - axis.before

    def taps_before(edge: int) -> Array:
        distance = edge - starts
        return ((distance + axis.dilation - 1) // axis.dilation).clip(0, axis.taps)

    return taps_before(0), taps_before(axis.size)
