"""Non-maximum suppression: boxes come off a heap, and meet those that were kept before them."""

from collections.abc import Sequence
from typing import NamedTuple

from tvm_tflite_ext.ir import functions
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import SoftSuppress, Suppress
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.formulas import computed_once
from tvm_tflite_ext.kernels.blocks.heap import Heap
from tvm_tflite_ext.kernels.families.ranking import first_of_best
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import least
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

_CORNERS = 4
# The rows of a soft suppression's result.
_POSITIONS, _SCORES = range(2)


class _Box(NamedTuple):
    top: Element
    left: Element
    bottom: Element
    right: Element

    @property
    def area(self) -> Element:
        return (self.bottom - self.top) * (self.right - self.left)


def _overlap(*corners: Element) -> Element:
    """The intersection of two boxes over their union."""
    a, b = _Box(*corners[:_CORNERS]), _Box(*corners[_CORNERS:])
    height = maximum(minimum(a.bottom, b.bottom) - maximum(a.top, b.top), 0)
    width = maximum(minimum(a.right, b.right) - maximum(a.left, b.left), 0)
    intersection = height * width
    union = a.area + b.area - intersection
    return where((a.area <= 0) | (b.area <= 0), 0, intersection / union)


def _overlap_of(code: Code, isa: Isa, boxes: View, pair: Sequence[Expr]) -> Expr:
    corners = [boxes.read(1, box=box, corner=corner) for box in pair for corner in range(_CORNERS)]
    return computed_once(code, isa, _overlap, *corners)


def suppress(code: Code, isa: Isa, step: Step, ranking: Suppress) -> None:
    rows, box_count = ranking.rows, ranking.boxes
    boxes = View(code, code.argument(step.operands[0]), Layout(box=box_count, corner=_CORNERS))
    scores = View(code, code.argument(step.operands[1]), Layout(row=rows, position=box_count))
    target = View(code, code.argument(step.results[0]), Layout(row=rows, rank=ranking.count))
    lowest_score = v.const(ranking.lowest_score, "float32")
    highest_overlap = v.const(ranking.highest_overlap, "float32")
    count = as_index(ranking.count)
    with code.tasks([rows]) as (row,):
        candidates = Heap(code, box_count, first_of_best(scores.at(row=row)))
        kept = Register(code, 0)
        with code.loop(ranking.count) as rank:
            target.store(v.index_expr(-1), row=row, rank=rank)

        with code.loop(box_count) as box:
            score = scores.load(1, row=row, position=box)
            with code.when(tirx.LE(lowest_score, score)):
                candidates.append(box)
        candidates.order()

        with code.as_long_as(tirx.And(candidates.size.current > 0, kept.current < count)):
            candidate = candidates.pop()
            is_clear = Register(code, 1)
            with code.loop(kept.get()) as rank:
                better = target.read(1, row=row, rank=rank)
                overlap = _overlap_of(code, isa, boxes, (better, candidate))
                with code.when(tirx.LT(highest_overlap, overlap)):
                    is_clear.set(0)
            with code.when(is_clear.get() > 0):
                target.store(candidate, row=row, rank=kept.get())
                kept.set(kept.get() + 1)


def _steepness(sigma: Element) -> Element:
    return (-0.5 / sigma.astype("float64")).astype("float32")


def _decayed(score: Element, overlap: Element, steepness: Element) -> Element:
    return score * functions.rounded_exp(steepness * overlap * overlap)


class _SoftSuppression:
    """A box that is kept goes back on the heap too, as in LiteRT, where that moves the others."""

    def __init__(self, code: Code, isa: Isa, step: Step, ranking: SoftSuppress) -> None:
        corners, self.given_scores, limits = map(code.argument, step.operands)
        self.code = code
        self.isa = isa
        self.ranking = ranking
        self.boxes = View(code, corners, Layout(box=ranking.boxes, corner=_CORNERS))
        self.target = View(code, code.argument(step.results[0]), Layout(row=2, rank=ranking.count))
        self.overlap_limit = code.load(limits, 0, 1)
        self.score_limit = code.load(limits, 1, 1)
        self.sigma = code.load(limits, 2, 1)
        self.steepness = computed_once(code, isa, _steepness, self.sigma)
        # For each box: its score so far, and how many of the kept boxes it has met.
        self.scores = code.scratch(ranking.boxes, "float32")
        self.met = code.scratch(ranking.boxes, "int32")
        self.waiting = Heap(code, ranking.boxes, self._beats)
        self.kept = Register(code, 0)

    def write(self) -> None:
        code, waiting = self.code, self.waiting
        with code.loop(self.ranking.count) as rank:
            self.target.store(v.index_expr(-1), row=_POSITIONS, rank=rank)
            self.target.store(v.index_expr(0), row=_SCORES, rank=rank)
        with code.loop(self.ranking.boxes) as box:
            self._offer(v.index_expr(box), code.load(self.given_scores, box, 1), met=0)
        wanted = Register(code, least(waiting.size.get(), self.ranking.count)).current
        with code.as_long_as(tirx.And(waiting.size.current > 0, self.kept.current < wanted)):
            self._judge(waiting.pop())

    def _beats(self, a: Expr, b: Expr) -> Expr:
        return tirx.LT(self.code.load(self.scores, b, 1), self.code.load(self.scores, a, 1))

    def _offer(self, box: Expr, score: Expr, met: Index) -> None:
        code = self.code
        with code.when(tirx.LT(self.score_limit, score)):
            code.store(self.scores, box, score)
            code.store(self.met, box, v.index_expr(met))
            self.waiting.push(box)

    def _judge(self, box: Expr) -> None:
        """It meets the boxes that were kept since its last turn, from the latest."""
        code, kept = self.code, self.kept.get()
        old_score, met = code.load(self.scores, box, 1), code.load(self.met, box, 1)
        score, rank, is_clear = Register(code, old_score), Register(code, kept), Register(code, 1)
        is_alive = tirx.And(is_clear.current > 0, tirx.LT(self.score_limit, score.current))
        with code.as_long_as(tirx.And(rank.current > met, is_alive)):
            rank.set(rank.get() - 1)
            better = self.target.read(1, row=_POSITIONS, rank=rank.get())
            overlap = _overlap_of(code, self.isa, self.boxes, (box, better))
            with code.when(tirx.LE(self.overlap_limit, overlap)):
                is_clear.set(0)
            with code.when(tirx.LT(v.const(0, "float32"), self.sigma)):
                score.set(
                    computed_once(code, self.isa, _decayed, score.get(), overlap, self.steepness)
                )
        with code.when(is_clear.get() > 0):
            with code.when(tirx.EQ(score.get(), old_score)):
                self.target.store(box, row=_POSITIONS, rank=kept)
                self.target.store(v.bits(old_score, "int32"), row=_SCORES, rank=kept)
                self.kept.set(kept + 1)
            self._offer(box, score.get(), kept)


def suppress_softly(code: Code, isa: Isa, step: Step, ranking: SoftSuppress) -> None:
    _SoftSuppression(code, isa, step, ranking).write()
