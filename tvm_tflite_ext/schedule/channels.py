"""The table that holds a filter's bias and rescaling. `kernels/blocks/channels.py` reads it."""

from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, finite_range
from tvm_tflite_ext.ir.primitives import Filter
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.blocks.channels import BY_FORMULA, IN_FLOAT32
from tvm_tflite_ext.kernels.isa.base import Factors, Isa, Rescaling, RescalingForm
from tvm_tflite_ext.kernels.language.layout import Layout


class ChannelTable(NamedTuple):
    table: Buffer
    rescaling: RescalingForm | None


def has_constant_channels(step: Step, layer: Filter) -> bool:
    """Whether a table can hold its bias and its rescaling."""
    _, _, bias, *rescaling = step.operands
    are_constant = all(operand.data is not None for operand in (bias, *rescaling))
    return are_constant and (bias.dtype == "int32" or not layer.rescaled)


def channel_table(
    step: Step, isa: Isa, lanes: int, weights: Array | None, zero: int, groups: int = 1
) -> ChannelTable:
    """`weights` are centered and [output channel, the rest], or None if they are computed.

    `zero` is the input's zero point as the dot product sees it. What it adds comes off the bias.
    """
    layer = step.primitive
    assert isinstance(layer, Filter)
    bias, *rescaling = (operand.elements for operand in step.operands[2:])
    if zero and weights is not None:
        bias = (bias - zero * weights.sum(1, np.int64)).astype(bias.dtype)

    def in_whole_vectors(values: Array) -> Array:
        by_group = np.broadcast_to(values, layer.output_channels).reshape(groups, -1)
        spare_lanes = -by_group.shape[1] % lanes
        # Copies of the last channel keep a short form of rescaling as valid as it was.
        return np.pad(by_group, [(0, 0), (0, spare_lanes)], "edge").reshape(-1)

    rows, form = [in_whole_vectors(bias)], None
    if rescaling:
        multipliers, shifts = map(in_whole_vectors, rescaling)
        ranges = None
        if weights is not None:
            ranges = np.stack([in_whole_vectors(end) for end in _sum_ranges(step, layer, weights)])
        form, tables, offsets = _choose_rescaling(
            isa, Factors(multipliers, shifts, layer.rectified, ranges)
        )
        rows = [(rows[0] - offsets).astype(bias.dtype), *tables]
    layout = Layout(vector=rows[0].size // lanes, row=len(rows), lane=lanes)
    return ChannelTable(
        Buffer.constant(layout.pack(np.stack(rows), "row", ("vector", "lane"))), form
    )


def _choose_rescaling(isa: Isa, factors: Factors) -> Rescaling:
    multipliers, shifts = factors.multipliers, factors.shifts
    if isa.rounds_in_float:
        real = np.ldexp(multipliers.astype(np.float64), shifts - 31).astype(np.float32)
        return Rescaling(IN_FLOAT32, [real.view(np.int32)])
    # A zero multiplier gives zero under any shift, and short forms prefer a negative one.
    shifts = np.where(multipliers == 0, -1, shifts).clip(-31, 31).astype(np.int32)
    short_form = isa.rescaling(factors._replace(shifts=shifts))
    return short_form or Rescaling(BY_FORMULA, [multipliers, shifts])


def _sum_ranges(step: Step, layer: Filter, weights: Array) -> tuple[Array, Array]:
    """Each channel's lowest sum, and its highest."""
    lowest, highest = (end - layer.input_zero for end in finite_range(step.operands[0].dtype))
    positive = weights.clip(0, None).sum(1, np.int64)
    negative = weights.sum(1, np.int64) - positive
    bias = step.operands[2].elements.astype(np.int64)
    # Padding counts as an input at the zero point.
    lowest, highest = min(lowest, 0), max(highest, 0)
    return (
        bias + positive * lowest + negative * highest,
        bias + positive * highest + negative * lowest,
    )
