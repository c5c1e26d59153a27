"""A model as a flat list of steps over flat buffers: what passes rewrite and kernels are made from."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.ir.primitives import Map, MatMul, Primitive, Reduce, Window


@dataclass(eq=False)
class Buffer:
    """`expr` is the Relax expression that holds it, with the type that `shape` and `dtype` give."""

    shape: Shape
    dtype: str
    data: Array | None = field(default=None, repr=False)
    expr: Any = field(default=None, repr=False)

    @staticmethod
    def constant(data: Array) -> Buffer:
        return Buffer(data.shape, data.dtype.name, data)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * dtypes.item_size(self.dtype)


@dataclass(frozen=True, eq=False)
class Foreign(Primitive):
    """A PrimFunc from one of TVM's converters or a user's."""

    function: Any


@dataclass(frozen=True)
class Opaque(Primitive):
    """Something that only TVM's VM can run."""

    reason: str


@dataclass(eq=False)
class Step:
    """`sources` name the file's operators.

    A `prologue` maps the operands to the primitive's input. An `epilogue` maps the primitive's result, then the
    `extras`, to the step's. The shape of the latter is `result_grid`.
    """

    primitive: Primitive
    operands: list[Buffer]
    results: list[Buffer]
    sources: tuple[str, ...] = ()
    prologue: Map | None = None
    epilogue: Map | None = None
    extras: list[Buffer] = field(default_factory=list)
    bodies: list[Program] = field(default_factory=list)

    @property
    def reads(self) -> list[Buffer]:
        return self.operands + self.extras


@dataclass(eq=False)
class Program:
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]

    def walk(self) -> Iterator[Step]:
        """The steps, with those of loop bodies and branches."""
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.walk()


def result_grid(primitive: Primitive) -> Shape | None:
    """The axes along which a kernel produces results, if it can take an epilogue."""
    if isinstance(primitive, Window):
        channels = getattr(primitive, "filters", primitive.channels)
        return primitive.batch, primitive.y.output, primitive.x.output, channels
    if isinstance(primitive, MatMul):
        return primitive.batch, primitive.rows, primitive.columns
    if isinstance(primitive, Reduce):
        return primitive.outer, primitive.inner
    return None
