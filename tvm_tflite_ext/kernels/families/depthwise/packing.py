"""A depthwise filter's weights, in the order in which a tile reads them.

A block is the channels of one tile. Each of the tile's rows has its own copy of the window, moved
down by its number, so that all rows take the same groups of input rows.
"""

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.primitives import Depthwise
from tvm_tflite_ext.kernels.families.depthwise.tiling import Tiling
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Index


def weight_layout(layer: Depthwise, dot: Dot, tiling: Tiling) -> Layout:
    return Layout(
        block=ceil_div(layer.channels, tiling.vectors * dot.lanes),
        group=tiling.groups,
        tap=layer.x.taps,
        row=tiling.height,
        vector=tiling.vectors,
        lane=dot.lanes,
        element=dot.depth,
    )


def block_start(layout: Layout, channel: Index) -> Index:
    """Where the block starts whose first channel this is."""
    block_channels = layout.sizes["vector"] * layout.sizes["lane"]
    return channel * fixed(layout.strides["block"] // block_channels)


def pack_weights(layout: Layout, weights: Array) -> Array:
    """`weights` are [y tap, x tap, channel]."""
    y_taps, x_taps, channels = weights.shape
    height = fixed(layout.sizes["row"])
    windows = np.zeros((height, y_taps + height - 1, x_taps, channels), weights.dtype)
    for row in range(height):
        windows[row, row : row + y_taps] = weights
    return layout.pack(windows, "row", ("group", "element"), "tap", ("block", "vector", "lane"))
