"""The kernel of a map: elementwise arithmetic, and every slice, transpose and broadcast.

The map's last two axes are rows and columns, and a task is a band of rows, or a stretch of a long
one. Where rows are short and of a fixed width, vectors run on from one into the next. A transpose
moves squares that it turns in registers, and goes down its band before it goes across.
"""

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import IndexedMap, Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import Writer, cut_span, span, spans_along
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import Bands
from tvm_tflite_ext.kernels.schedules import MapSchedule, Walk


def elementwise(code: Code, step: Step, primitive: Map | IndexedMap, block: MapSchedule) -> None:
    indexed = primitive if isinstance(primitive, IndexedMap) else IndexedMap(primitive, jumps=())
    (result,) = step.results
    writer = Writer(code, block.isa, indexed.function, step.operands, result, indexed.jumps)
    _WALKS[block.walk](code, writer, block)


def _by_short_rows(code: Code, writer: Writer, block: MapSchedule) -> None:
    *outer, height, _ = shape = writer.function.shape
    width = block.columns
    bands = Bands.for_tasks(height, block.rows, width)
    with code.tasks([*outer, bands.count]) as (*position, band):
        for row, count in bands.chunks(code, band):
            elements = np.zeros((count * width, len(shape)), np.int64)
            elements[:, -2], elements[:, -1] = np.divmod(np.arange(count * width), width)
            writer.write([*position, row, 0], cut_span(elements, block.lanes), block.lanes)


def _by_long_rows(code: Code, writer: Writer, block: MapSchedule) -> None:
    *outer, height, width = shape = writer.function.shape
    bands = Bands.for_tasks(height, elements_each=width)
    stretches = Bands.for_tasks(width, block.columns)
    with code.tasks([*outer, bands.count, stretches.count]) as (*position, band, stretch):
        for row, _ in bands.chunks(code, band):
            for column, count in stretches.chunks(code, stretch):
                spans = spans_along(len(shape), count, block.lanes)
                writer.write([*position, row, column], spans, block.lanes)


def _by_squares(code: Code, writer: Writer, block: MapSchedule) -> None:
    *outer, height, width = writer.function.shape
    bands = Bands(height, block.rows, per_band=ceil_div(block.band_rows, block.rows))
    stretches = Bands.for_tasks(width, block.columns, min(highest(height), block.band_rows))
    with code.tasks([*outer, bands.count, stretches.count]) as (*position, band, stretch):
        for column, count in stretches.chunks(code, stretch):
            for row, rows in bands.chunks(code, band):
                firsts = ([0] * len(outer) + [down, 0] for down in range(rows))
                spans = [span(first, count) for first in firsts]
                writer.write([*position, row, column], spans, block.lanes)


_WALKS = {Walk.SHORT_ROWS: _by_short_rows, Walk.LONG_ROWS: _by_long_rows, Walk.SQUARES: _by_squares}
