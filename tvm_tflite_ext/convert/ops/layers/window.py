"""The geometry of sliding windows."""

from collections.abc import Sequence

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import positions
from tvm_tflite_ext.convert.node import Node, require
from tvm_tflite_ext.ir.primitives import Sweep

SAME, VALID = 0, 1


def sweep(size: int, taps: int, stride: int, dilation: int, padding: int) -> Sweep:
    require(
        min(taps, stride, dilation) > 0,
        f"window {taps}, stride {stride} and dilation {dilation} must be positive",
    )
    require(padding in (SAME, VALID), f"padding must be SAME or VALID, but is {padding}")
    reach = (taps - 1) * dilation + 1
    if max(reach, stride) > limits.TABLE_ENTRIES:
        raise UnsupportedModelError(
            f"a window or stride of {max(reach, stride)} is above the limit of {limits.TABLE_ENTRIES}"
        )
    output = (size + stride - (1 if padding == SAME else reach)) // stride
    require(output >= 0, f"a window of {reach} does not fit a size of {size}")
    before = max((output - 1) * stride + reach - size, 0) // 2
    return Sweep(
        size, output, taps, stride if output > 1 else 1, dilation if taps > 1 else 1, before
    )


def sweeps_along(axes: str, node: Node, sizes: Sequence[int], taps: Sequence[int]) -> list[Sweep]:
    """From a node's options, whose names hold the letters of `axes`."""
    return [
        sweep(
            size,
            count,
            node.option(f"stride_{axis}"),
            node.option(f"dilation_{axis}_factor", 1),
            node.option("padding"),
        )
        for axis, size, count in zip(axes, sizes, taps, strict=True)
    ]


def sweeps(node: Node, sizes: tuple[int, ...], taps: tuple[int, ...]) -> tuple[Sweep, Sweep]:
    """The height's and the width's."""
    y, x = sweeps_along("hw", node, sizes, taps)
    return y, x


def tap_ranges(axis: Sweep) -> tuple[Array, Array]:
    """For each output, the first tap inside the input and the one past the last."""
    start = positions(axis.output).astype(np.int64) * axis.stride - axis.before
    first, stop = (-((start - edge) // axis.dilation) for edge in (0, axis.size))
    return first.clip(0, axis.taps), stop.clip(0, axis.taps)
