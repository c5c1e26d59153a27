"""The choices that shape a gathered convolution: its dot product, and where windows are read."""

from dataclasses import dataclass

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.geometry import input_layout
from tvm_tflite_ext.kernels.blocks.operands import Operand, constant_operand
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS, LARGE, bits_for
from tvm_tflite_ext.kernels.isa.base import LANE_BYTES, Isa
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot

# By the type of the input.
_WEIGHT_TYPES = {"int8": "int8", "uint8": "uint8", "int16": "int8"}
# With fewer, a group's panel would be mostly filling.
_FEWEST_GROUP_FILTERS = 4
# A faster dot product may take this much scratch memory, however little room there is.
_SPARE_BYTES = 2048


@dataclass(frozen=True)
class Tiling:
    dot: WindowDot
    # The elements of a window that the dot product reads.
    length: int
    # How far apart windows start in the input, if each is one run there. Others are gathered.
    pitch: int | None

    @property
    def units(self) -> int:
        return ceil_div(self.length, self.dot.unit)

    @property
    def gathered_elements(self) -> int:
        """A window that is staged makes way for the next at once."""
        if self.pitch is not None:
            return 0
        return self.length * (1 if self.dot.staged_words else self.dot.rows)

    @property
    def staged_words(self) -> int:
        return self.dot.rows * self.units * self.dot.staged_words

    @property
    def scratch_bytes(self) -> int:
        gathered_bytes = self.gathered_elements * dtypes.item_size(self.dot.input_type)
        return gathered_bytes + self.staged_words * LANE_BYTES


def suits_gathered(isa: Isa, step: Step, layer: Convolution) -> bool:
    """For a layer with constant weights, whose sums are int32 if its inputs are integers."""
    dtype, weights = step.operands[0].dtype, constant_operand(step, Operand.WEIGHTS)
    if _WEIGHT_TYPES.get(dtype) != weights.dtype.name:
        return False
    if layer.groups > 1 and layer.filters // layer.groups < _FEWEST_GROUP_FILTERS:
        return False
    if not isa.window_dots(dtype, highest(layer.pixels)):
        return False
    is_stored_narrower = weights.size >= LARGE and bits_for(weights) < BYTE_BITS
    return not is_stored_narrower


def choose_tiling(isa: Isa, layer: Convolution, dtype: str, room: int) -> Tiling:
    """The fastest whose scratch memory is within `room`, or else the smallest."""
    tilings = [_tiling(dot, layer) for dot in isa.window_dots(dtype, highest(layer.pixels))]
    fitting = (tiling for tiling in tilings if tiling.scratch_bytes <= max(room, _SPARE_BYTES))
    return next(fitting, tilings[-1])


def _tiling(dot: WindowDot, layer: Convolution) -> Tiling:
    pitch = _pitch(layer) if layer.terms >= dot.unit else None
    length = ceil_div(layer.terms, dot.unit) * dot.unit if pitch is None else layer.terms
    return Tiling(dot, length, pitch)


def _pitch(layer: Convolution) -> int | None:
    y, x = layer.y, layer.x
    if y.is_padded or x.is_padded:
        return None
    image, row, pixel, _ = input_layout(layer).strides.values()
    in_window = Access((y.dilation * row, x.dilation * pixel, 1))
    if not in_window.is_dense((y.taps, x.taps, layer.channels // layer.groups)):
        return None
    between_windows = Access((image, y.stride * row, x.stride * pixel))
    _, (merged,) = coalesce((layer.batch, y.output, x.output), [between_windows])
    pitch, *others = merged.strides or (0,)
    return pitch if isinstance(pitch, int) and not others else None
