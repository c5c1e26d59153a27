"""A primitive as a scalar PrimFunc, which TVM's own pipeline can build for any CPU."""

from collections.abc import Sequence

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.primitives import Primitive
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels import select
from tvm_tflite_ext.kernels.isa import SCALAR
from tvm_tflite_ext.kernels.language import functions


def portable_body(
    primitive: Primitive, operands: Sequence[Buffer], result: Buffer
) -> tuple[functions.PrimFunc, list[Array]]:
    """The function, and the tables that it takes between the operands and the result."""
    kernel = select.build(Step(primitive, list(operands), [result]), SCALAR)
    tables = {buffer: buffer.data for buffer in kernel.arguments if buffer.data is not None}
    return functions.for_relax(kernel, [*operands, *tables, result]), list(tables.values())
