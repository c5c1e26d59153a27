"""Kernels that pick the best of each row. A task is one row."""

from collections.abc import Callable

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.primitives import PartialSort, TopK
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.heap import Heap
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import is_less, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

_TESTED_VECTORS = 2


def first_of_best(scores: View) -> Callable[[Expr, Expr], Expr]:
    """The order of a heap in which the higher score wins, and among equal ones the first."""

    def beats(a: Expr, b: Expr) -> Expr:
        score_a, score_b = scores.read(1, position=a), scores.read(1, position=b)
        wins_tie = tirx.And(tirx.EQ(score_a, score_b), tirx.LT(a, b))
        return tirx.Or(tirx.LT(score_b, score_a), wins_tie)

    return beats


def top_k(code: Code, isa: Isa, step: Step, ranking: TopK) -> None:
    """The heap holds the best so far, with the worst of them on top.

    Most scores are below that one, so a few vectors are tested before any of their elements is.
    """
    rows, count = ranking.rows, as_index(ranking.count)
    scores = View(code, code.argument(step.operands[0]), Layout(row=rows, position=ranking.extent))
    target = View(code, code.argument(step.results[0]), Layout(row=rows, rank=ranking.count))
    lanes = isa.lanes_for(dtypes.item_size(scores.memory.dtype))
    stretch = _TESTED_VECTORS * lanes if isa.has_vectors else 1
    with code.tasks([rows]) as (row,), code.when(is_less(0, ranking.count)):
        own = scores.at(row=row)

        def is_lower(a: Expr, b: Expr) -> Expr:
            return tirx.LT(own.read(1, position=a), own.read(1, position=b))

        def is_worse(a: Expr, b: Expr) -> Expr:
            return is_lower(a, b) if isinstance(ranking, PartialSort) else first_of_best(own)(b, a)

        best = Heap(code, ranking.count, is_worse)
        with code.loop(count) as position:
            best.append(position)
        best.order()

        def offer(first: Index, stop: Index) -> None:
            for position in code.each(first, stop):
                with code.when(is_lower(best.top(), v.index_expr(position))):
                    best.replace_top(position)

        stretches = code.let(quotient(ranking.extent - ranking.count, stretch))
        for number in code.each(0, stretches):
            first = code.let(count + number * stretch)
            worst = v.splat(own.read(1, position=best.top()), stretch)
            with code.when(v.in_any_lane(tirx.LT(worst, own.read(stretch, position=first)))):
                offer(first, first + stretch)
        offer(count + stretches * stretch, as_index(ranking.extent))
        with code.loop(count) as done:
            target.store(best.pop(), row=row, rank=count - 1 - done)
