"""How a map walks over its elements."""

import dataclasses
import math

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ALIGNMENT, power_of_two_from
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.access import Access, Stride, coalesce
from tvm_tflite_ext.ir.primitives import IndexedMap, Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import bundle_size, natural_lanes
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.schedules import MapSchedule, Scheduled, Walk

# Short formulas are unrolled, up to this many times and this many instructions.
_MOST_UNROLLED = 4
_UNROLLED_INSTRUCTIONS = 32
# With more instructions, a map waits on their chain rather than on memory.
_LONG_MAP = 20
# Short rows are joined if a whole number of them fill at most this many vectors.
_MOST_BLOCK_VECTORS = 12
# A vector whose elements are not neighbours is put together piece by piece, so it stays short.
_MOST_GATHERED_LANES = 16
# In a row shorter than this many vectors, a partial one is a large share.
_FEW_VECTORS = 4
# Lines that lie so many bytes apart share a set of the first cache, which holds at least so many.
_ONE_SET, _ROWS_IN_ONE_SET = 4096, 8


def schedule_map(step: Step, primitive: Map | IndexedMap, isa: Isa) -> Scheduled:
    if isinstance(primitive, IndexedMap):
        function = _as_rows(primitive.function)
        primitive = IndexedMap(function, primitive.jumps)
    else:
        primitive = function = _as_rows(primitive)
    return Scheduled(dataclasses.replace(step, primitive=primitive), _choose_walk(isa, function))


def _as_rows(function: Map) -> Map:
    """The same map with as few axes as possible, but at least two."""
    shape, accesses = coalesce(function.shape, function.accesses)
    while len(shape) < 2:
        shape = (1, *shape)
        accesses = [Access((0, *access.strides), access.offset) for access in accesses]
    return Map(shape, function.formula, tuple(accesses))


def _choose_walk(isa: Isa, function: Map) -> MapSchedule:
    height, width = function.shape[-2:]
    lanes = _choose_lanes(isa, function)
    is_transposed = any(access.is_transposed for access in function.accesses)
    if is_transposed and isa.shuffles_lanes and min(highest(height), highest(width)) > _FEW_VECTORS:
        return _in_squares(isa, function, lanes)
    bundle = bundle_size(isa, function.formula, lanes)
    if isinstance(width, int):
        # A transposed operand is read a whole vector of rows at a time.
        whole_rows = lanes if is_transposed else 1
        rows_in_whole_bundles = math.lcm(math.lcm(width, lanes * bundle) // width, whole_rows)
        rows = min(rows_in_whole_bundles, highest(height))
        if rows > 1 and rows * width <= _MOST_BLOCK_VECTORS * lanes:
            return MapSchedule(isa=isa, walk=Walk.SHORT_ROWS, rows=rows, columns=width, lanes=lanes)
    if len(function.formula.instructions) > _LONG_MAP:
        isa = isa.for_long_maps
        bundle = bundle_size(isa, function.formula, lanes)
    unrolled = _MOST_UNROLLED if isa.has_vectors else 1
    while unrolled * len(function.formula.instructions) > _UNROLLED_INSTRUCTIONS:
        unrolled //= 2
    columns = lanes * max(bundle, unrolled)
    return MapSchedule(isa=isa, walk=Walk.LONG_ROWS, columns=columns, lanes=lanes)


def _in_squares(isa: Isa, function: Map, lanes: int) -> MapSchedule:
    """Rows of a power of two fall into a few sets of the cache, and push each other out."""
    height, width = function.shape[-2:]
    item_size = dtypes.item_size(function.formula.dtype)

    def collides(stride: Stride, distance: int) -> bool:
        return isinstance(stride, int) and stride * item_size % distance == 0

    side = min(lanes, power_of_two_from(max(highest(height), highest(width))))
    strides = [access.strides[-1] for access in function.accesses if access.is_transposed]
    # Smaller squares come back to the operand's lines, which must then still be there.
    if collides(width, _ONE_SET) and not any(collides(each, _ONE_SET // 8) for each in strides):
        side = min(side, _ROWS_IN_ONE_SET)
    # A band's rows use up a line in each column, if the cache keeps that many rows.
    band_rows = side if collides(width, _ONE_SET // 4) else max(ALIGNMENT // item_size, side)
    return MapSchedule(
        isa=isa, walk=Walk.SQUARES, rows=side, columns=side, lanes=side, band_rows=band_rows
    )


def _choose_lanes(isa: Isa, function: Map) -> int:
    width = function.shape[-1]
    lanes = natural_lanes(isa, function.formula)
    if any(access.strides[-1] not in (0, 1) for access in function.accesses):
        lanes = min(lanes, max(isa.lanes, _MOST_GATHERED_LANES))
    while lanes > isa.lanes and width % lanes and highest(width) < _FEW_VECTORS * lanes:
        lanes //= 2
    return lanes
