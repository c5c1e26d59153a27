"""A convolution's weights as panels, in which each run of the window fills whole units."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.operands import is_exact_in
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS, LARGE, Storage, bits_for
from tvm_tflite_ext.kernels.families.convolution.tiling import Arithmetic, runs_of
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.layout import Layout

# With fewer pixels than this, reading the weights takes longer than widening them.
_FEW_PIXELS = 12
_MANY_PIXELS = 32


def by_run(layer: Convolution, weights: Array) -> Array:
    """The layer's weights as [group, filter, run, element]."""
    runs = runs_of(layer)
    return weights.reshape(layer.groups, -1, runs.total, runs.length)


def panels_of(layer: Convolution, dot: Dot, columns: int, storage: Storage) -> Panels:
    runs = runs_of(layer)
    return Panels(dot, runs.total * dot.units_for(runs.length), columns, storage)


def pack_weights(panels: Panels, weights: Array) -> Array:
    """`weights` are `by_run`."""
    runs, length = weights.shape[2:]
    window = Layout(run=runs, element=panels.dot.units_for(length) * panels.dot.depth)
    return panels.pack(window.pack(weights, "run", "element"))


def pack_excess(layer: Convolution, arithmetic: Arithmetic, panels: Panels) -> Array:
    """One column in which every weight is the excess."""
    dot, runs = arithmetic.dot, runs_of(layer)
    shape = (1, dot.lanes, runs.total, runs.length)
    return pack_weights(panels.widened, np.full(shape, arithmetic.excess, dot.weight_type))


def choose_storage(
    isa: Isa, layer: Convolution, dot: Dot, weights: Array, packed_for: tuple[int, ...] = ()
) -> Storage:
    """The dot product's own type, or a narrower one that the kernel widens."""
    has_few_pixels = min(packed_for, default=highest(layer.pixels)) < _FEW_PIXELS
    is_large = weights.size >= LARGE
    if weights.dtype == np.float32:
        is_worth_widening = isa.converts_halves and (has_few_pixels or is_large)
        fits = is_worth_widening and is_exact_in(weights, "float16")
        return Storage("float16" if fits else "float32")
    is_worth_widening = has_few_pixels or is_large or not layer.rescaled or dot.depth == 1
    if not is_worth_widening or not is_exact_in(weights, "int8"):
        return Storage(dot.weight_type)
    return Storage.of_integers(bits_for(weights) if is_large else BYTE_BITS, dot.part_size)


def widens_first(layer: Convolution, panels: Panels) -> bool:
    """Whether a panel is widened into scratch memory for a band's tiles, and not by each."""
    is_costly = panels.storage.per_item > 1 or panels.storage.dtype == "float16"
    return is_costly and highest(layer.pixels) >= _MANY_PIXELS
