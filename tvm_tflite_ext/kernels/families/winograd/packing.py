"""The weights, transformed, as panels whose units run over the channels of each position."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.families.winograd.tiling import POSITIONS, TAPS
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.loops import Piece
from tvm_tflite_ext.kernels.language.types import Index

# From three taps to four positions, along either axis.
_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])


def panels_of(layer: Convolution, dot: Dot, columns: int) -> Panels:
    return Panels(dot, POSITIONS * layer.channels, columns, Storage(dot.weight_type))


def matrix_start(layer: Convolution, dot: Dot, filters: Piece, position: Index) -> Index:
    """Where a position's weights start in the panel of these filters."""
    panel_width = dot.vectors_for(filters.length) * dot.lanes
    columns_before = filters.start * POSITIONS + position * panel_width
    return columns_before * layer.channels


def pack_weights(layer: Convolution, panels: Panels, weights: Array) -> Array:
    taps = weights.reshape(layer.filters, TAPS, TAPS, layer.channels)
    transformed = np.einsum("ai,fijc,bj->fabc", _TRANSFORM, taps, _TRANSFORM, optimize=True)
    return panels.pack(transformed.astype(np.float32).reshape(1, layer.filters, panels.units))
