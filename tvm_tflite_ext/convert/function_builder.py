"""Builders that need no TVM: one collects a function's steps, and one only works out shapes."""

from collections.abc import Sequence

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, highest
from tvm_tflite_ext.convert.folding import FoldingBuilder
from tvm_tflite_ext.convert.value import Handle, Value
from tvm_tflite_ext.ir.primitives import Expect, Primitive, SetSize
from tvm_tflite_ext.ir.program import Buffer, Step


def buffer_of(value: Value) -> Buffer:
    """The buffer that holds a value of a `FunctionBuilder`."""
    return value.expr if value.data is None else Buffer.constant(value.data)


class FunctionBuilder(FoldingBuilder):
    def __init__(self) -> None:
        self.steps: list[Step] = []
        # The file's operators that the next steps come from.
        self.sources: tuple[str, ...] = ()
        self._expected: set[Size] = set()

    def value_of(self, buffer: Buffer) -> Value:
        if not buffer.size:
            return self.empty(buffer.shape, buffer.dtype)
        return Value(buffer.shape, buffer.dtype, expr=buffer)

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        result = Buffer(shape, dtype)
        self.steps.append(Step(primitive, list(map(buffer_of, operands)), [result], self.sources))
        return self.value_of(result)

    def _reshape(self, value: Value, shape: Shape) -> Handle:
        return value.expr

    def guard(self, primitive: Expect | SetSize, operands: Sequence[Value]) -> None:
        if isinstance(primitive, Expect):
            if primitive.size in self._expected or highest(primitive.size) <= 0:
                return
            self._expected.add(primitive.size)
        self.steps.append(Step(primitive, list(map(buffer_of, operands)), [], self.sources))


class Rehearsal(FoldingBuilder):
    """Checks, folds and finds the type of a result, but emits nothing."""

    # Whether it met anything that only a run can check.
    has_expectations = False

    def guard(self, primitive: Expect | SetSize, operands: Sequence[Value]) -> None:
        self.has_expectations = True

    def _emit(
        self, primitive: Primitive, operands: Sequence[Value], shape: Shape, dtype: str
    ) -> Value:
        return Value(shape, dtype)

    def _reshape(self, value: Value, shape: Shape) -> Handle:
        return None
