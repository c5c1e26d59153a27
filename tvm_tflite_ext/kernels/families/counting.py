"""Kernels whose results come from sizes alone."""

from tvm_tflite_ext.ir.primitives import Positions, Sizes
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code


def positions(code: Code, _: Isa, step: Step, counting: Positions) -> None:
    with code.outputs([counting.count]) as (position,):
        code.store(code.argument(step.results[0]), position, v.index_expr(position))


def sizes(code: Code, _: Isa, step: Step, listing: Sizes) -> None:
    target = code.argument(step.results[0])
    for position, size in enumerate(listing.values):
        code.store(target, position, v.index_expr(size))
