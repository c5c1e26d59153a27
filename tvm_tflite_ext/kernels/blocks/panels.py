"""Weights in the order in which a register tile reads them.

The output channels are cut into panels as wide as the tile, of which the last may be narrower. A
tile reads its panel from start to end: for each unit of the sum, one vector for each column.
"""

from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Index

# How the two axes of a matrix of weights split into those of a panel.
_CHANNEL_AXES = ("column", "lane")
_SUMMED_AXES = ("unit", "part", "element")


@dataclass(frozen=True)
class Panels:
    dot: Dot
    # The length of the sum, in the dot product's units.
    units: int
    # The vectors of channels in a whole panel.
    columns: int

    @property
    def channels(self) -> int:
        """In a whole panel."""
        return self.columns * self.dot.lanes

    def layout(self, columns: int) -> Layout:
        """Of one panel, with that many columns."""
        lanes, parts = self.dot.lanes, self.dot.weight_parts
        elements = self.dot.depth // parts
        return Layout(unit=self.units, column=columns, part=parts, lane=lanes, element=elements)

    def start(self, vector: Index) -> Index:
        """Where the panel starts whose first vector this is, counted through all groups."""
        return vector * (self.units * self.dot.operand_size)

    def pack(self, weights: Array) -> Array:
        """[group, channel, summed] weights, as the panels of one group after another."""
        groups, channels, summed = weights.shape
        whole, rest = divmod(channels, self.channels)
        edge = whole * self.channels
        packed = []
        if whole:
            stack = weights[:, :edge].reshape(groups, whole, self.channels, summed)
            packed.append(self._pack_stack(stack, self.columns))
        if rest:
            packed.append(self._pack_stack(weights[:, edge:], self.dot.vectors_for(rest)))
        return np.concatenate(packed, axis=1).reshape(-1)

    def _pack_stack(self, weights: Array, columns: int) -> Array:
        packed = self.layout(columns).pack(weights, _CHANNEL_AXES, _SUMMED_AXES)
        return packed.reshape(len(weights), -1)
