"""Kernels that pick the best of a row: top-k and non-maximum suppression. Among equals, the first wins."""

from tvm import tirx

from tvm_tflite_ext.ir.formula import Element, Formula, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Suppress, TopK
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.isa import SCALAR
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory, Register
from tvm_tflite_ext.kernels.language.vectors import Expr, Index
from tvm_tflite_ext.kernels.lower import lower


class _Heap:
    """Positions in a row of scores, with the best on top."""

    def __init__(self, code: Code, scores: Memory, start: Index, capacity: int) -> None:
        self._code, self._scores, self._start = code, scores, code.let(start)
        self._slots = code.scratch(capacity, "int32")
        self.size = Register(code, 0)

    def append(self, position: Index) -> None:
        size = self.size.get()
        self._code.store(self._slots, size, v.index_expr(position))
        self.size.set(size + 1)

    def order(self) -> None:
        parents = self._code.let(v.quotient(self.size.get(), 2))
        with self._code.loop(parents) as done:
            self._sink(parents - 1 - done, self._code.load(self._slots, parents - 1 - done, 1))

    def pop(self) -> Expr:
        best = self._code.load(self._slots, 0, 1)
        self.size.set(self.size.get() - 1)
        self._sink(0, self._code.load(self._slots, self.size.get(), 1))
        return best

    def _beats(self, a: Expr, b: Expr) -> Expr:
        first, second = (
            self._code.load(self._scores, self._start + position, 1) for position in (a, b)
        )
        return self._code.let(
            tirx.Or(tirx.LT(second, first), tirx.And(tirx.EQ(first, second), tirx.LT(a, b)))
        )

    def _sink(self, start: Index, position: Expr) -> None:
        code, size, hole = self._code, self.size.get(), Register(self._code, start)
        next_left = Register(code, start * 2 + 1)
        with code.as_long_as(next_left.current < size):
            left = next_left.get()
            right = code.let(v.least(left + 1, size - 1))
            slot = code.let(
                tirx.Select(
                    self._beats(code.load(self._slots, right, 1), code.load(self._slots, left, 1)),
                    right,
                    left,
                )
            )
            child = code.load(self._slots, slot, 1)
            with code.when(self._beats(child, position)):
                code.store(self._slots, hole.get(), child)
                hole.set(slot)
                next_left.set(slot * 2 + 1)
            with code.otherwise():
                next_left.set(size)
        code.store(self._slots, hole.get(), position)


def top_k(code: Code, step: Step, ranking: TopK) -> None:
    scores, target = code.argument(step.operands[0]), code.argument(step.results[0])
    with code.tasks([ranking.rows]) as (_, row):
        heap = _Heap(code, scores, row * ranking.extent, ranking.extent)
        with code.loop(ranking.extent) as position:
            heap.append(position)
        heap.order()
        with code.loop(ranking.count) as rank:
            code.store(target, row * ranking.count + rank, heap.pop())


def _overlap(*corners: Element) -> Element:
    """The intersection of two boxes over their union."""
    a, b = corners[:4], corners[4:]
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (a, b)]
    height, width = (
        maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0) for axis in (0, 1)
    )
    return where(
        (areas[0] <= 0) | (areas[1] <= 0),
        0,
        height * width / (areas[0] + areas[1] - height * width),
    )


def suppress(code: Code, step: Step, ranking: Suppress) -> None:
    boxes, scores, target = map(code.argument, (*step.operands, *step.results))
    overlap = Formula.trace(_overlap, ["float32"] * 8)
    with code.tasks([ranking.rows]) as (_, row):
        heap, kept, first = (
            _Heap(code, scores, row * ranking.boxes, ranking.boxes),
            Register(code, 0),
            row * ranking.count,
        )
        with code.loop(ranking.count) as rank:
            code.store(target, first + rank, v.index_expr(-1))
        with (
            code.loop(ranking.boxes) as box,
            code.when(
                tirx.LE(
                    v.const(ranking.lowest_score, "float32"), scores.load(row * ranking.boxes + box)
                )
            ),
        ):
            heap.append(box)
        heap.order()
        with code.as_long_as(tirx.And(heap.size.current > 0, kept.current < ranking.count)):
            candidate, is_clear = heap.pop(), Register(code, 1)
            with code.loop(kept.get()) as rank:
                pair = code.load(target, first + rank, 1), candidate
                corners = [
                    [code.load(boxes, box * 4 + corner, 1)] for box in pair for corner in range(4)
                ]
                with code.when(
                    tirx.LT(
                        v.const(ranking.highest_overlap, "float32"),
                        lower(code, SCALAR, overlap, corners, 1, 1)[0],
                    )
                ):
                    is_clear.set(0)
            with code.when(is_clear.get() > 0):
                code.store(target, first + kept.get(), candidate)
                kept.set(kept.get() + 1)
