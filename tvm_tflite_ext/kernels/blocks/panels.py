"""Weights in the order in which a register tile reads them.

The filters are cut into panels as wide as the tile, of which the last may be narrower. A
tile reads its panel from start to end: for each unit of the sum, one vector for each column.
"""

from __future__ import annotations

from dataclasses import dataclass

from tvm_tflite_ext.kernels.blocks.storage import Storage
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.types import Index, Vector
from tvm_tflite_ext.kernels.language.view import View


@dataclass(frozen=True)
class Panels:
    dot: Dot
    # The length of the sum, in the dot product's units.
    units: int
    # The vectors of filters in a whole panel.
    columns: int
    storage: Storage
    # What has come off every weight so that it fits. The kernel adds it back for each row.
    excess: int = 0

    @property
    def vector_items(self) -> int:
        """The stored elements of one unit of one column."""
        return self.dot.operand_size // self.storage.per_item

    def layout(self, columns: int) -> Layout:
        """Of the weights of one panel, with that many columns."""
        lanes, parts = self.dot.lanes, self.dot.weight_parts
        elements = self.dot.depth // parts
        return Layout(unit=self.units, column=columns, part=parts, lane=lanes, element=elements)

    def strides(self, columns: int) -> Strides:
        """Of the stored elements of so many columns, which may be panels of one column each."""
        items, part = self.vector_items, self.vector_items // self.dot.weight_parts
        if self.columns == 1:
            return Strides(unit=items, column=self.units * items, part=part)
        return Strides(unit=columns * items, column=items, part=part)

    def start(self, vector: Index) -> Index:
        """Where the panel starts whose first vector this is, counted through all groups."""
        return vector * (self.units * self.vector_items)

    def load(self, panel: View, column: int, unit: Index) -> Vector:
        """One vector, for the dot product. The view has the axes of `strides`."""
        parts = self.dot.weight_parts
        count = self.vector_items // parts
        stored = (panel.load(count, unit=unit, column=column, part=part) for part in range(parts))
        return v.join([self.storage.decode(part, self.dot.weight_type) for part in stored])
