"""The maximum or the sum of each window.

for each image and output row:                  (shared among threads)
    for each output pixel, and each block of channels:
        for each tap that lies inside the input: add its vectors to the totals
        apply the epilogue and store
"""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.ir.primitives import Pool
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import epilogue_writer
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_number, taps_inside
from tvm_tflite_ext.kernels.blocks.totals import SIDE_BY_SIDE, Totals, write_totals
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import Piece, chunks, unrolled
from tvm_tflite_ext.kernels.language.types import Bundle, Index


def pool(code: Code, isa: Isa, step: Step, window: Pool) -> None:
    source = code.argument(step.operands[0])
    writer = epilogue_writer(code, isa, step)
    sums_integers = window.kind == "sum" and source.dtype != "float32"
    dtype = "int32" if sums_integers else source.dtype
    lanes = _choose_lanes(isa, window.channels, dtype)

    def read(pixel: Pixel, block: Piece) -> Bundle:
        start = code.let(input_number(window, pixel) * window.channels + block.start)
        vectors = unrolled(block.length, lanes)
        return [v.cast(code.load(source, start + at, count, lanes), dtype) for at, count in vectors]

    def compute(image: Index, y: Index, x: Index, block: Piece) -> None:
        totals = Totals(code, window.kind, dtype, ceil_div(block.length, lanes), lanes)
        for row in taps_inside(code, window.y, y):
            for column in taps_inside(code, window.x, x):
                totals.add(read(Pixel(image, row.position, column.position), block))
        write_totals(writer, (image, y, x, block.start), block.length, totals.values(), axis=-1)

    with code.tasks([window.batch, window.y.output]) as (image, y), code.loop(window.x.output) as x:
        for block in chunks(code, window.channels, lanes * SIDE_BY_SIDE):
            compute(image, y, x, block)


def _choose_lanes(isa: Isa, channels: int, dtype: str) -> int:
    """Narrow types get their longer vectors only where the channels fill them all."""
    lanes = isa.lanes_for(dtypes.item_size(dtype))
    while lanes > isa.lanes and channels % lanes:
        lanes //= 2
    return lanes
