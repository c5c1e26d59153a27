"""A float softmax, one row at a time, so that its three passes stay in the first cache."""

from tvm_tflite_ext.ir.primitives import Softmax
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.powers import inverse, largest, scale_row, store_powers
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import Bands
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.variables import as_index


def softmax(code: Code, isa: Isa, step: Step, primitive: Softmax) -> None:
    logits, shares = code.argument(step.operands[0]), code.argument(step.results[0])
    extent = primitive.extent
    bands = Bands.for_tasks(primitive.rows, elements_each=extent)
    with code.tasks([bands.count]) as (band,):
        for row, _ in bands.chunks(code, band):
            start = code.let(row * as_index(extent))
            source, target = Place(logits, start), Place(shares, start)
            top = largest(code, isa, source, extent)
            total = store_powers(code, isa, target, source, extent, top, primitive.beta)
            scale_row(code, isa, target, target, extent, inverse(total))
