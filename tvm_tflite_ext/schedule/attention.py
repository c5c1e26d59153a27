"""Which attention kernel runs, and the sizes of its tiles and blocks."""

import dataclasses
import math

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import fixed, highest, lowest
from tvm_tflite_ext.ir.access import axis_offsets
from tvm_tflite_ext.ir.attention import FEW_QUERIES, HEAD, Attention
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.families.attention.operands import ROW, vector_axis
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.partitions import into_bands
from tvm_tflite_ext.kernels.schedules import (
    FewQueriesSchedule,
    ManyQueriesSchedule,
    Scheduled,
    ShortQueriesSchedule,
)
from tvm_tflite_ext.schedule.tiles import most_rows

# With few queries, keys and values stream past, and only so many scores of each are kept.
_STREAMED_KEYS = 2048
# With many, each band copies all keys and values, which this many queries pay for.
_BAND_QUERIES = 256
# Bands are twice as long where they fit the second cache, and leave the threads this many tasks.
_FEWEST_TASKS = 12
# This many keys pay for rescaling what the blocks before have left.
_BLOCK_KEYS = 72
_PANEL_QUERIES = 16
# More keys than this are likely to come from beyond the second cache.
_CACHED_KEYS = 512
_FLOAT_BYTES = 4


def schedule_attention(step: Step, attention: Attention, isa: Isa) -> Scheduled:
    _, _, queries, keys, depth, _ = attention.geometry
    if isinstance(queries, int) and queries <= FEW_QUERIES:
        group, block = _heads_per_group(attention), min(_STREAMED_KEYS, highest(keys))
        return Scheduled(step, FewQueriesSchedule(isa=isa, group=group, block=block))
    wanted_columns = max(_PANEL_QUERIES // isa.lanes, 2) if isa.registers > 16 else 2
    columns = min(wanted_columns, ceil_div(highest(queries), isa.lanes))
    panel_size = columns * isa.lanes
    pair_dot = isa.pair_dot if attention.allows_shorts and depth % 2 == 0 else None
    key_dot = pair_dot or _dot_for(attention.key, isa)
    value_dot = pair_dot or _dot_for(attention.value, isa)
    key_rows = most_rows(isa, key_dot, columns)
    block_multiple = math.lcm(key_rows, value_dot.depth)
    band_queries = 2 * _BAND_QUERIES if _suits_long_bands(attention, isa) else _BAND_QUERIES
    schedule = (ShortQueriesSchedule if pair_dot else ManyQueriesSchedule)(
        isa=isa,
        columns=columns,
        bands=into_bands(ceil_div(queries, panel_size), max(band_queries // panel_size, 1)),
        key_dot=key_dot,
        key_rows=key_rows,
        value_dot=value_dot,
        value_rows=most_rows(isa, value_dot, columns),
        block=ceil_div(min(_BLOCK_KEYS, highest(keys)), block_multiple) * block_multiple,
        prefetches=highest(keys) > _CACHED_KEYS,
    )
    return Scheduled(step, schedule)


def _suits_long_bands(attention: Attention, isa: Isa) -> bool:
    batch, heads, queries, _, depth, width = attention.geometry
    band_bytes = 2 * _BAND_QUERIES * (depth + width) * _FLOAT_BYTES
    tasks = lowest(batch * heads * ceil_div(queries, 2 * _BAND_QUERIES))
    return band_bytes <= isa.l2_bytes // 2 and tasks >= _FEWEST_TASKS


def _dot_for(matrix: Map, isa: Isa) -> Dot:
    """One load brings several terms only if they are neighbours."""
    dot = isa.float_dot()
    return dot if vector_axis(matrix) == ROW else dataclasses.replace(dot, units_per_load=1)


def _heads_per_group(attention: Attention) -> int:
    """How many neighbours read the same keys and values, as far as their rows stay few."""
    geometry = attention.geometry
    accesses = (*attention.key.accesses, *attention.value.accesses)
    strides = [access.strides[HEAD] for access in accesses]
    if not all(isinstance(stride, int | tuple) for stride in strides):
        return 1
    offsets = np.array([axis_offsets(stride, geometry.heads) for stride in strides])
    for size in range(FEW_QUERIES // fixed(geometry.queries), 1, -1):
        if geometry.heads % size == 0:
            by_group = offsets.reshape(len(strides), geometry.heads // size, size)
            if (by_group == by_group[..., :1]).all():
                return size
    return 1
