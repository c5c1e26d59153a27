"""Reductions along an axis, and pooling."""

import functools
from collections.abc import Callable

from tvm import tirx

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.primitives import Pool, Reduce, neutral_value
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.families.plain import taps_inside
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.elements import (
    Reader,
    Writer,
    epilogue_writer,
    identity,
    natural_lanes,
    spans_along,
)
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr, Index

_VECTORS = 4
_TASK_ELEMENTS = 4096


def combine(kind: str, total: Expr, x: Expr) -> Expr:
    """`total` stays where `x` is NaN, for max and min."""
    if kind in ("max", "min"):
        return tirx.Select(tirx.LT(total, x) if kind == "max" else tirx.LT(x, total), x, total)
    return v.wrapping(tirx.Add if kind == "sum" else tirx.Mul, total, x)


class _Totals:
    def __init__(self, code: Code, kind: str, dtype: str, count: int, lanes: int) -> None:
        self._kind = kind
        self._registers = [
            Register(code, v.const(neutral_value(kind, dtype), dtype, lanes)) for _ in range(count)
        ]

    def add(self, bundle: Bundle) -> None:
        for register, x in zip(self._registers, bundle, strict=False):
            register.set(combine(self._kind, register.get(), x))

    def values(self) -> Bundle:
        return [register.get() for register in self._registers]


def _write(
    writer: Writer, origin: tuple[Index, ...], count: int, totals: Bundle, axis: int = -1
) -> None:
    """Totals of bytes have more lanes than the epilogue's arithmetic."""
    lanes = min(natural_lanes(writer.isa, writer.function.formula), v.lanes_of(totals[0]))
    pieces = (writer.code.let(piece) for total in totals for piece in v.split(total, lanes))
    writer.write(origin, spans_along(len(origin), count, lanes, axis), lanes, pieces)


def reduce(code: Code, isa: Isa, step: Step, reduction: Reduce) -> None:
    kind, (outer, extent, inner) = (
        reduction.kind,
        (reduction.outer, reduction.extent, reduction.inner),
    )
    prologue = step.prologue or identity((outer, extent, inner), step.operands[0].dtype)
    reader, writer = Reader(code, isa, prologue, step.operands), epilogue_writer(code, isa, step)
    dtype, lanes = prologue.formula.dtype, natural_lanes(isa, prologue.formula)
    while lanes > isa.lanes and lanes > (inner if inner > 1 else extent):
        lanes //= 2
    block = lanes * (_VECTORS if lanes > 1 and len(prologue.formula.instructions) < 12 else 1)

    def down_columns(origin: Callable[[Index], tuple[Index, ...]], count: int, axis: int) -> Bundle:
        spans = spans_along(3, count, lanes, axis)
        totals = _Totals(code, kind, dtype, len(spans), lanes)
        with code.loop(extent) as position:
            totals.add(reader.evaluate(origin(position), spans, lanes))
        return totals.values()

    def along_row(row: Index) -> Expr:
        totals = _Totals(code, kind, dtype, min(block, extent) // lanes, lanes)
        for start, count in code.chunks(extent, block):
            bundle = reader.evaluate((row, start, 0), spans_along(3, count, lanes, 1), lanes)
            if rest := count % lanes:
                neutral = v.const(neutral_value(kind, dtype), dtype, lanes)
                bundle[-1] = code.let(
                    v.shuffle(
                        [bundle[-1], neutral], (i if i < rest else lanes + i for i in range(lanes))
                    )
                )
            totals.add(bundle[:-1])
            totals.add(bundle[-1:])
        total = functools.reduce(lambda a, b: code.let(combine(kind, a, b)), totals.values())
        while v.lanes_of(total) > 1:
            total = code.let(combine(kind, *map(code.let, v.split(total, v.lanes_of(total) // 2))))
        return total

    if inner > 1:
        with code.tasks([outer, -(-inner // block)]) as (_, row, chunk):
            for count in code.lengths(chunk, inner, block):
                totals = down_columns(lambda position: (row, position, chunk * block), count, 2)
                _write(writer, (row, chunk * block), count, totals)
        return
    rows = 1 if extent >= lanes and not reduction.in_order else lanes
    band = rows * max(_TASK_ELEMENTS // (extent * rows), 1)
    with code.tasks([-(-outer // band)]) as (_, chunk):
        for row, count in code.blocks(chunk, outer, band, rows):
            totals = (
                [along_row(row)]
                if rows == 1
                else down_columns(lambda position: (row, position, 0), count, 0)
            )
            _write(writer, (row, 0), count, totals, 0)


def pool(code: Code, isa: Isa, step: Step, window: Pool) -> None:
    source, writer = code.argument(step.operands[0]), epilogue_writer(code, isa, step)
    dtype = "int32" if window.kind == "sum" and source.dtype != "float32" else source.dtype
    lanes = isa.lanes * 4 // dtypes.item_size(dtype) if isa.lanes > 1 else 1
    while lanes > isa.lanes and window.channels % lanes:
        lanes //= 2
    with (
        code.tasks([window.batch, window.y.output]) as (_, image, y),
        code.loop(window.x.output) as x,
    ):
        for channel, count in code.chunks(window.channels, lanes * _VECTORS):
            offsets = range(0, count, lanes)
            totals = _Totals(code, window.kind, dtype, len(offsets), lanes)
            for _, row in taps_inside(code, window.y, y):
                for _, column in taps_inside(code, window.x, x):
                    start = code.let(
                        ((image * window.y.size + row) * window.x.size + column) * window.channels
                        + channel
                    )
                    totals.add(
                        [
                            v.cast(
                                code.load(source, start + at, min(lanes, count - at), lanes), dtype
                            )
                            for at in offsets
                        ]
                    )
            _write(writer, (image, y, x, channel), count, totals.values())
