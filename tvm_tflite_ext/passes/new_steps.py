"""Writing the steps that a pass adds."""

import dataclasses
from collections.abc import Callable, Sequence

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import product
from tvm_tflite_ext.ir.access import broadcast_access
from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Map, Primitive
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses


class NewSteps:
    """They all come from the operators that `sources` name."""

    def __init__(self, sources: tuple[str, ...]) -> None:
        self._sources = sources
        self._steps: list[Step] = []

    def add(
        self, primitive: Primitive, operands: Sequence[Buffer], shape: Shape, dtype: str
    ) -> Buffer:
        result = Buffer(shape, dtype)
        self._steps.append(Step(primitive, list(operands), [result], self._sources))
        return result

    def map(self, function: Callable[..., Element], shape: Shape, *operands: Buffer) -> Buffer:
        """An operand that is smaller than `shape` is broadcast by its own shape."""
        whole = product(shape)
        shapes = [shape if each.size == whole else each.shape for each in operands]
        accesses = tuple(broadcast_access(own, shape) for own in shapes)
        formula = Formula.trace(function, [each.dtype for each in operands])
        return self.add(Map(shape, formula, accesses), operands, shape, formula.dtype)

    def replace(self, uses: Uses, step: Step) -> None:
        """The last takes the step's place and its results, and the others go before it."""
        *earlier, last = self._steps
        for each in earlier:
            uses.insert_before(step, each)
        uses.replace(step, dataclasses.replace(last, results=step.results))
