"""A convolution's weights as panels, in which each run of the window fills whole units."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.operands import is_exact_in
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.families.convolution.tiling import Arithmetic, runs_of
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.layout import Layout

# With fewer pixels than this, reading the weights takes longer than widening them.
_FEW_PIXELS = 12


def by_run(layer: Convolution, weights: Array) -> Array:
    """The layer's weights as [group, filter, run, element]."""
    runs = runs_of(layer)
    return weights.reshape(layer.groups, -1, runs.total, runs.length)


def panels_of(layer: Convolution, dot: Dot, columns: int) -> Panels:
    runs = runs_of(layer)
    return Panels(dot, runs.total * dot.units_for(runs.length), columns)


def pack_weights(
    isa: Isa,
    layer: Convolution,
    arithmetic: Arithmetic,
    panels: Panels,
    weights: Array,
    packed_for: tuple[int, ...] = (),
) -> Array:
    """`weights` are centered and `by_run`."""
    weights = weights - arithmetic.excess
    fewest_pixels = min(packed_for, default=highest(layer.pixels))
    dtype = _stored_type(isa, layer, arithmetic.dot, weights, fewest_pixels)
    return _pack_runs(panels, weights.astype(dtype, copy=False))


def pack_excess(layer: Convolution, arithmetic: Arithmetic, panels: Panels) -> Array:
    """One column in which every weight is the excess."""
    dot, runs = arithmetic.dot, runs_of(layer)
    shape = (1, dot.lanes, runs.total, runs.length)
    return _pack_runs(panels, np.full(shape, arithmetic.excess, dot.weight_type))


def _pack_runs(panels: Panels, weights: Array) -> Array:
    runs, length = weights.shape[2:]
    window = Layout(run=runs, element=panels.dot.units_for(length) * panels.dot.depth)
    return panels.pack(window.pack(weights, "run", "element"))


def _stored_type(isa: Isa, layer: Convolution, dot: Dot, weights: Array, pixels: int) -> str:
    """The dot product's own, or a narrower one that the kernel widens as it loads."""
    has_few_pixels = pixels < _FEW_PIXELS
    if weights.dtype == np.float32:
        narrow_type = "float16"
        is_worth_widening = has_few_pixels and isa.converts_halves
    else:
        narrow_type = "int8"
        is_worth_widening = has_few_pixels or not layer.rescaled or dot.depth == 1
    if is_worth_widening and is_exact_in(weights, narrow_type):
        return narrow_type
    return dot.weight_type
