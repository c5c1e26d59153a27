"""The product of two matrices that are both computed at run time."""

from tvm import tirx

from tvm_tflite_ext.ir.primitives import MatMul
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy
from tvm_tflite_ext.kernels.blocks.tiles import Partition, Tile, choose_tile
from tvm_tflite_ext.kernels.isa.base import Dot, Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.elements import epilogue_writer, span
from tvm_tflite_ext.kernels.language.vectors import Expr, Index

_BAND_ROWS = 128


def _centered(vector: Expr, zero: int, dot: Dot) -> Expr:
    wide = v.cast(vector, dot.input_type)
    return tirx.Sub(wide, v.like(wide, zero)) if zero else wide


def matmul(code: Code, isa: Isa, step: Step, product: MatMul) -> None:
    """A task packs one panel of the right matrix, and runs one band of the left past it. Bytes widen to 16 bits."""
    isa = isa.fitting(product.columns)
    left, right = map(code.argument, step.operands)
    dot = isa.real_dot(product.in_order) if left.dtype == "float32" else isa.short_dot()
    lanes, depth = isa.lanes, product.depth
    _, tiles, columns = choose_tile(isa, dot, 1, product.rows, -(-product.columns // lanes))
    bands = Partition.at_most(tiles.count, max(_BAND_ROWS // tiles.size, 1))
    panels, size = -(-product.columns // (columns * lanes)), lanes * dot.depth
    packed = code.scratch(depth * columns * lanes, dot.weight_type)
    staged = (
        None
        if left.dtype == dot.input_type
        else code.scratch(bands.size * tiles.size * depth, dot.input_type)
    )
    writer = epilogue_writer(code, isa, step)

    def pack(origin: Index, count: int) -> None:
        for unit in code.each(0, depth // dot.depth):
            for at in range(0, count, lanes):
                starts = [
                    origin + (unit * dot.depth + row) * product.columns + at
                    for row in range(dot.depth)
                ]
                rows = [code.load(right, start, min(lanes, count - at), lanes) for start in starts]
                code.store(
                    packed,
                    unit * (columns * size) + at * dot.depth,
                    _centered(dot.interleave(rows), product.right_zero, dot),
                )

    def multiply(
        memory: Memory, start: Index, origin: tuple[Index, ...], height: int, count: int
    ) -> None:
        offsets = range(0, count, lanes)
        tile = Tile(
            code, dot, [[v.const(0, dot.sum_type, lanes) for _ in offsets] for _ in range(height)]
        )
        tile.multiply(
            depth // dot.depth,
            lambda row, unit, units: memory.load(
                start + unit * dot.depth + row * depth, units * dot.depth
            ),
            lambda column, unit: packed.load(unit * (columns * size) + column * size, size),
        )
        spans = [
            span((0, row, at), min(lanes, count - at)) for row in range(height) for at in offsets
        ]
        writer.write(origin, spans, lanes, (total for row in tile.sums() for total in row))

    with code.tasks([product.batch, bands.count, panels]) as (task, matrix, band, panel):
        first, stop = code.let(bands.start(band)), code.let(bands.start(band + 1))
        top, column = code.let(tiles.start(first)), code.let(panel * (columns * lanes))
        origin = code.let((matrix * product.rows + top) * depth)
        if staged:
            with code.when(
                panels == 1 or tirx.Or(tirx.EQ(task, code.first), tirx.EQ(panel, v.index_expr(0)))
            ):
                count = (tiles.start(stop) - top) * depth
                copy(
                    code,
                    isa,
                    (staged, 0),
                    (left, origin),
                    count,
                    lambda vector: _centered(vector, product.left_zero, dot),
                )
        for count in code.lengths(panel, product.columns, columns * lanes):
            pack(code.let(matrix * (depth * product.columns) + column), count)
            for row, height in tiles.parts(code, first, stop):
                start = code.let((0 if staged else origin) + (row - top) * depth)
                multiply(staged or left, start, (matrix, row, column), height, count)
