"""Loads and stores by the names of axes."""

from __future__ import annotations

from dataclasses import dataclass

from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.types import Extent, Index, Vector


@dataclass(frozen=True)
class View:
    """Memory seen through named axes, whose coordinates count from `start`."""

    code: Code
    memory: Memory
    axes: Strides
    start: Index = 0

    @staticmethod
    def scratch(code: Code, layout: Layout, dtype: str = "float32") -> View:
        """Of new scratch memory."""
        return View(code, code.scratch(layout.size, dtype), layout)

    def index(self, **coordinates: Extent) -> Index:
        return self.axes.index(self.start, **coordinates)

    def at(self, **coordinates: Extent) -> View:
        """The view from there on. Its start is computed once, here."""
        start = self.code.let(self.index(**coordinates))
        return View(self.code, self.memory, self.axes, start)

    def place(self, **coordinates: Extent) -> Place:
        return Place(self.memory, self.index(**coordinates))

    def load(self, count: int, **coordinates: Extent) -> Vector:
        """`count` consecutive elements, as an expression that reads wherever it is used."""
        return self.memory.load(self.index(**coordinates), count)

    def read(self, count: int, lanes: int | None = None, **coordinates: Extent) -> Vector:
        """`count` consecutive elements, read here into a vector of `lanes`."""
        return self.code.load(self.memory, self.index(**coordinates), count, lanes)

    def store(self, value: Vector, **coordinates: Extent) -> None:
        self.code.store(self.memory, self.index(**coordinates), value)
