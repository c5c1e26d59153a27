"""Weights in the order in which a register tile reads them.

The output channels are cut into panels as wide as the tile, of which the last may be narrower. A
tile reads its panel from start to end: for each unit of the sum, one vector for each column.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.packing import Packed, Packing
from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.view import View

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
    storage: Storage

    @property
    def channels(self) -> int:
        """In a whole panel."""
        return self.columns * self.dot.lanes

    @property
    def vector_items(self) -> int:
        """The stored elements of one unit of one column."""
        return self.dot.operand_size // self.storage.per_item

    @property
    def widened(self) -> Panels:
        """The same, as the dot product takes them."""
        return dataclasses.replace(self, storage=Storage(self.dot.weight_type))

    def layout(self, columns: int) -> Layout:
        """Of the weights of one panel, with that many columns."""
        lanes, parts = self.dot.lanes, self.dot.weight_parts
        elements = self.dot.depth // parts
        return Layout(unit=self.units, column=columns, part=parts, lane=lanes, element=elements)

    def stored_layout(self, columns: int) -> Layout:
        """Of its stored elements."""
        parts = self.dot.weight_parts
        return Layout(unit=self.units, column=columns, part=parts, item=self.vector_items // parts)

    def start(self, vector: Index) -> Index:
        """Where the panel starts whose first vector this is, counted through all groups."""
        return vector * (self.units * self.vector_items)

    def load(self, panel: View, column: int, unit: Index) -> Vector:
        """One vector, for the dot product. The view has the axes of `stored_layout`."""
        parts = self.dot.weight_parts
        count = self.vector_items // parts
        stored = (panel.load(count, unit=unit, column=column, part=part) for part in range(parts))
        return v.join([self.storage.decode(part, self.dot.weight_type) for part in stored])

    def scratch(self, code: Code) -> View:
        """Room for one widened panel."""
        layout = self.widened.stored_layout(self.columns)
        return View(code, code.scratch(layout.size, self.dot.weight_type), layout)

    def widen(self, target: View, panel: View, columns: int) -> None:
        """Copy a panel into `scratch`."""
        for unit in target.code.each(0, self.units):
            for column in range(columns):
                target.store(self.load(panel, column, unit), unit=unit, column=column)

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
        in_order = packed[0] if len(packed) == 1 else np.concatenate(packed, axis=1)
        return self.storage.encode(in_order.reshape(-1), self.dot.part_size)

    def describe(self, matrix: Hashable, shape: tuple[int, ...], excess: int = 0) -> Packed:
        """What `pack` makes of a matrix whose `shape` is [group, channel, run, element]."""
        groups, channels, runs, length = shape
        dot, storage = self.dot, self.storage
        packing = Packing(
            groups=groups,
            channels=channels,
            runs=runs,
            length=length,
            lanes=dot.lanes,
            depth=dot.depth,
            parts=dot.weight_parts,
            columns=self.columns,
            dtype=storage.dtype,
            per_item=storage.per_item,
            offset=storage.offset,
            excess=excess,
        )
        return Packed((matrix, shape), packing)

    def _pack_stack(self, weights: Array, columns: int) -> Array:
        packed = self.layout(columns).pack(weights, _CHANNEL_AXES, _SUMMED_AXES)
        return packed.reshape(len(weights), -1)
