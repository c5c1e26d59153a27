"""The passes of a float softmax over a row, or a stretch of one."""

import functools

from tvm_tflite_ext.ir.primitives import Softmax
from tvm_tflite_ext.kernels.blocks.formulas import computed
from tvm_tflite_ext.kernels.blocks.totals import Totals, first_lanes
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.loops import chunks, unrolled
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Extent

_MAXIMA_AT_ONCE = 4


def powers(
    code: Code, isa: Isa, logits: Bundle, tops: Bundle, beta: float, is_rough: bool = False
) -> Bundle:
    """e ** (beta * (logit - top))."""
    power = functools.partial(Softmax(1, 1, beta).power, is_rough=is_rough)
    return computed(code, isa, power, logits, tops)


def largest(code: Code, isa: Isa, row: Place, count: Extent) -> Expr:
    lanes = isa.lanes
    tops = Totals(code, "max", "float32", _MAXIMA_AT_ONCE, lanes)
    for start, length in chunks(code, count, _MAXIMA_AT_ONCE * lanes):
        vectors = unrolled(length, lanes)
        tops.add([code.load(row.memory, row.start + start + at, n, lanes) for at, n in vectors])
    return tops.combined()


def store_powers(
    code: Code, isa: Isa, target: Place, row: Place, count: Extent, top: Expr, beta: float
) -> Expr:
    """Stores the powers of a row, and gives their sum."""
    lanes = isa.lanes
    tops = [code.let(v.splat(top, lanes))]
    total = Totals(code, "sum", "float32", 1, lanes)
    for start, length in chunks(code, count, lanes):
        logits = code.load(row.memory, row.start + start, length, lanes)
        (power,) = powers(code, isa, [logits], tops, beta)
        code.store(target.memory, target.start + start, v.part(power, 0, length))
        total.add([first_lanes(power, length, total.neutral)])
    return total.combined()


def inverse(total: Expr) -> Expr:
    return tirx.Div(v.like(total, 1), total)


def scale_row(code: Code, isa: Isa, target: Place, row: Place, count: Extent, factor: Expr) -> None:
    factor = code.let(factor)
    for start, length in chunks(code, count, isa.lanes):
        scaled = tirx.Mul(code.load(row.memory, row.start + start, length), v.splat(factor, length))
        code.store(target.memory, target.start + start, scaled)
