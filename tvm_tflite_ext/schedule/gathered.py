"""The schedule of a microcontroller's integer convolution: its dot product, and its panels."""

import dataclasses

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.elements import epilogue_of
from tvm_tflite_ext.kernels.blocks.geometry import input_layout
from tvm_tflite_ext.kernels.blocks.storage import BYTE_BITS
from tvm_tflite_ext.kernels.families.product.gathered import LEFT_OUT
from tvm_tflite_ext.kernels.isa.base import LANE_BYTES, Isa
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot
from tvm_tflite_ext.kernels.language.loops import unrolled
from tvm_tflite_ext.kernels.schedules import GatheredSchedule, Scheduled
from tvm_tflite_ext.schedule.channels import channel_table
from tvm_tflite_ext.schedule.lowering import lowered, of_convolution
from tvm_tflite_ext.schedule.overlap import lead_of
from tvm_tflite_ext.schedule.packing import LARGE, bits_for

# The types of the input, the weights and the bias that window dot products take.
_TYPES = (("int8", "int8", "int32"), ("uint8", "uint8", "int32"), ("int16", "int8", "int32"))
# With fewer, a group's panel would be mostly filling.
_FEWEST_GROUP_FILTERS = 4
# A faster dot product may take this much scratch memory, however little room there is.
_SPARE_BYTES = 2048
# Panels of zeros are left out if they are this share of all, which pays for asking about each.
_LEAST_ZERO_SHARE = 0.125


def suits(step: Step, layer: Convolution, isa: Isa) -> bool:
    x, weights, bias, *_ = step.operands
    if (x.dtype, weights.dtype, bias.dtype) not in _TYPES or weights.data is None:
        return False
    if layer.groups > 1 and layer.filters // layer.groups < _FEWEST_GROUP_FILTERS:
        return False
    if not isa.window_dots(x.dtype, highest(layer.pixels)):
        return False
    is_stored_narrower = weights.data.size >= LARGE and bits_for(weights.data) < BYTE_BITS
    return not is_stored_narrower


def schedule_gathered(step: Step, layer: Convolution, isa: Isa, room: int) -> Scheduled:
    """It takes the fastest dot product whose scratch memory fits `room`, or else the smallest."""
    product = dataclasses.replace(of_convolution(step, layer), weight_zero=layer.weight_zero)
    x, weights = step.operands[0], step.operands[1].elements.reshape(layer.filters, layer.terms)
    options = [
        _with_dot(isa, dot, product) for dot in isa.window_dots(x.dtype, highest(layer.pixels))
    ]
    fitting = (each for each in options if _scratch_bytes(each) <= max(room, _SPARE_BYTES))
    schedule = next(fitting, options[-1])

    centered = weights.astype(np.int16) - np.int16(layer.weight_zero)
    table, rescaling = channel_table(step, isa, isa.lanes, centered, layer.input_zero, layer.groups)
    reads_first = _scratch_bytes(schedule) > 0 and layer.groups == 1
    lead = lead_of(step, layer, schedule.dot.rows, reads_first)
    panels, *starts = map(Buffer.constant, _packed(schedule, layer, weights))
    # With one axis for all pixels, a result's place takes no division.
    epilogue = epilogue_of(step).regrouped((layer.pixels, layer.filters)) or step.epilogue
    step = lowered(dataclasses.replace(step, epilogue=epilogue), product, panels, table, *starts)
    return Scheduled(step, dataclasses.replace(schedule, rescaling=rescaling, lead=lead))


def _with_dot(isa: Isa, dot: WindowDot, product: Product) -> GatheredSchedule:
    terms = fixed(product.terms)
    pitch = _pitch(product) if terms >= dot.unit else None
    length = dot.units_for(terms) * dot.unit if pitch is None else terms
    return GatheredSchedule(isa=isa, dot=dot, length=length, pitch=pitch)


def _scratch_bytes(schedule: GatheredSchedule) -> int:
    gathered_bytes = schedule.gathered_elements * dtypes.item_size(schedule.dot.input_type)
    return gathered_bytes + schedule.staged_words * LANE_BYTES


def _pitch(product: Product) -> int | None:
    y, x = product.y, product.x
    image, row, pixel, _ = input_layout(product).strides.values()
    in_window = Access((y.dilation * row, x.dilation * pixel, 1))
    if product.is_padded or not in_window.is_dense((y.taps, x.taps, product.group_channels)):
        return None
    between_windows = Access((image, y.stride * row, x.stride * pixel))
    _, (merged,) = coalesce(product.result_shape[:-1], [between_windows])
    pitch, *others = merged.strides or (0,)
    return pitch if isinstance(pitch, int) and not others else None


def _packed(schedule: GatheredSchedule, layer: Convolution, weights: Array) -> list[Array]:
    """A panel for each tile's filters. If some are left out, the start of each follows."""
    groups = weights.reshape(layer.groups, -1, layer.terms)
    tiles = unrolled(groups.shape[1], schedule.dot.filters)
    matrices = [group[start : start + count] for group in groups for start, count in tiles]
    panels = [schedule.dot.packed_panel(matrix, schedule.length) for matrix in matrices]
    is_zero = np.array([(matrix == layer.weight_zero).all() for matrix in matrices])
    if is_zero.mean() < _LEAST_ZERO_SHARE or is_zero.all():
        return [np.concatenate(panels)]
    sizes = np.where(is_zero, 0, [panel.size for panel in panels])
    starts = np.where(is_zero, LEFT_OUT, sizes.cumsum() - sizes).astype(np.int32)
    kept = [panel[:size] for panel, size in zip(panels, sizes, strict=True)]
    return [np.concatenate(kept), starts]
