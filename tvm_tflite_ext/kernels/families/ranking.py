"""Kernels that pick the best of each row: top-k and non-maximum suppression.

A task puts one row's positions on a heap, and takes off as many as it needs. Among equal scores,
the first wins.
"""

from collections.abc import Sequence
from typing import NamedTuple

from tvm import tirx

from tvm_tflite_ext.ir.formula import Element, Formula, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Suppress, TopK
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.formulas import lower_scalar
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import least, quotient
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.types import Expr, Index
from tvm_tflite_ext.kernels.language.view import View

_CORNERS = 4


class _Heap:
    """Positions in one row of [row, position] scores, with the best on top."""

    def __init__(self, code: Code, scores: View, row: Index, capacity: int) -> None:
        self._code = code
        self._scores = scores.at(row=row)
        self._slots = code.scratch(capacity, "int32")
        self.size = Register(code, 0)

    def append(self, position: Index) -> None:
        """At the end. `order` must follow before the next `pop`."""
        size = self.size.get()
        self._put(size, position)
        self.size.set(size + 1)

    def order(self) -> None:
        parents = self._code.let(quotient(self.size.get(), 2))
        with self._code.loop(parents) as done:
            slot = parents - 1 - done
            self._sink(slot, self._at(slot))

    def pop(self) -> Expr:
        best = self._at(0)
        self.size.set(self.size.get() - 1)
        self._sink(0, self._at(self.size.get()))
        return best

    def _at(self, slot: Index) -> Expr:
        return self._code.load(self._slots, slot, 1)

    def _put(self, slot: Index, position: Index) -> None:
        self._code.store(self._slots, slot, v.index_expr(position))

    def _beats(self, a: Expr, b: Expr) -> Expr:
        score_a = self._scores.read(1, position=a)
        score_b = self._scores.read(1, position=b)
        wins_tie = tirx.And(tirx.EQ(score_a, score_b), tirx.LT(a, b))
        return tirx.Or(tirx.LT(score_b, score_a), wins_tie)

    def _sink(self, slot: Index, position: Expr) -> None:
        """Put `position` at `slot`, or below it after moving better children up."""
        code = self._code
        size = self.size.get()
        hole = Register(code, slot)
        next_left = Register(code, slot * 2 + 1)
        with code.as_long_as(next_left.current < size):
            left = next_left.get()
            right = code.let(least(left + 1, size - 1))
            is_right_better = self._beats(self._at(right), self._at(left))
            child_slot = code.let(tirx.Select(is_right_better, right, left))
            child = self._at(child_slot)
            with code.when(self._beats(child, position)):
                self._put(hole.get(), child)
                hole.set(child_slot)
                next_left.set(child_slot * 2 + 1)
            with code.otherwise():
                next_left.set(size)
        self._put(hole.get(), position)


def top_k(code: Code, _: Isa, step: Step, ranking: TopK) -> None:
    rows, extent = ranking.rows, ranking.extent
    scores = View(code, code.argument(step.operands[0]), Layout(row=rows, position=extent))
    target = View(code, code.argument(step.results[0]), Layout(row=rows, rank=ranking.count))
    with code.tasks([rows]) as (row,):
        heap = _Heap(code, scores, row, extent)
        with code.loop(extent) as position:
            heap.append(position)
        heap.order()
        with code.loop(ranking.count) as rank:
            target.store(heap.pop(), row=row, rank=rank)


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


def _overlap_of(code: Code, boxes: View, pair: Sequence[Expr]) -> Expr:
    corners = [boxes.read(1, box=box, corner=corner) for box in pair for corner in range(_CORNERS)]
    return lower_scalar(code, Formula.trace(_overlap, ["float32"] * len(corners)), corners)


def suppress(code: Code, _: Isa, step: Step, ranking: Suppress) -> None:
    rows, box_count = ranking.rows, ranking.boxes
    boxes = View(code, code.argument(step.operands[0]), Layout(box=box_count, corner=_CORNERS))
    scores = View(code, code.argument(step.operands[1]), Layout(row=rows, position=box_count))
    target = View(code, code.argument(step.results[0]), Layout(row=rows, rank=ranking.count))
    lowest_score = v.const(ranking.lowest_score, "float32")
    highest_overlap = v.const(ranking.highest_overlap, "float32")
    with code.tasks([rows]) as (row,):
        candidates = _Heap(code, scores, row, box_count)
        kept = Register(code, 0)
        with code.loop(ranking.count) as rank:
            target.store(v.index_expr(-1), row=row, rank=rank)

        with code.loop(box_count) as box:
            score = scores.load(1, row=row, position=box)
            with code.when(tirx.LE(lowest_score, score)):
                candidates.append(box)
        candidates.order()

        with code.as_long_as(tirx.And(candidates.size.current > 0, kept.current < ranking.count)):
            candidate = candidates.pop()
            is_clear = Register(code, 1)
            with code.loop(kept.get()) as rank:
                better = target.read(1, row=row, rank=rank)
                overlap = _overlap_of(code, boxes, (better, candidate))
                with code.when(tirx.LT(highest_overlap, overlap)):
                    is_clear.set(0)
            with code.when(is_clear.get() > 0):
                target.store(candidate, row=row, rank=kept.get())
                kept.set(kept.get() + 1)
