"""Reading a map's operands and writing its results, a few vectors at a time.

A span says which elements a vector holds: one row per lane, with its offset along each axis from an origin.
"""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.vectors import Bundle, Expr, Index
from tvm_tflite_ext.kernels.lower import lower

# Lanes spread over at most this many vectors are loaded whole and shuffled; others are loaded one by one.
_SHUFFLED_VECTORS = 4


def span(start: Sequence[int], count: int, axis: int = -1) -> Array:
    offsets = np.tile(np.array(start, np.int64), (count, 1))
    offsets[:, axis] += np.arange(count)
    return offsets


def spans_along(rank: int, count: int, lanes: int, axis: int = -1) -> list[Array]:
    whole = span((0,) * rank, count, axis)
    return [whole[start : start + lanes] for start in range(0, count, lanes)]


def identity(shape: Shape, dtype: str) -> Map:
    return Map(shape, Formula.trace(lambda x: x, [dtype]), (Access(dense_strides(shape)),))


def natural_lanes(isa: Isa, formula: Formula) -> int:
    """As many lanes as fill a register with the widest type. 64-bit types take two."""
    types = {instruction.dtype for instruction in formula.instructions}
    is_moved = all(
        i.op in ("input", "literal", "lookup", "clamp", "select", "lt", "xor")
        for i in formula.instructions
    )
    widest = min(max(map(dtypes.item_size, types)), 4) if is_moved else 4
    return isa.lanes * 4 // widest if isa.lanes > 1 else 1


def bundle_size(isa: Isa, formula: Formula, lanes: int) -> int:
    """How many vectors fill a register with the narrowest type that is computed."""
    computed = [
        i.dtype
        for i in formula.instructions
        if i.op not in ("input", "literal") and i.dtype != "bool"
    ]
    narrowest = min(map(dtypes.item_size, (*computed, formula.dtype)))
    return max(isa.lanes * 4 // (narrowest * lanes), 1) if isa.lanes > 1 else 1


class Reader:
    """Evaluates a map. An operand that is None is handed in by the kernel."""

    def __init__(
        self, code: Code, isa: Isa, function: Map, operands: Sequence[Buffer | None]
    ) -> None:
        self.code, self.isa, self.function, self._operands = code, isa, function, operands

    def evaluate(
        self,
        origin: Sequence[Index],
        spans: Sequence[Array],
        lanes: int,
        given: Bundle | None = None,
    ) -> Bundle:
        used = self.function.formula.input_types
        inputs = [
            given
            if operand is None
            else self._read(operand, access, origin, spans, lanes)
            if position in used
            else None
            for position, (operand, access) in enumerate(
                zip(self._operands, self.function.accesses, strict=True)
            )
        ]
        return lower(self.code, self.isa, self.function.formula, inputs, len(spans), lanes)

    def _read(
        self,
        operand: Buffer,
        access: Access,
        origin: Sequence[Index],
        spans: Sequence[Array],
        lanes: int,
    ) -> Bundle:
        code, memory = self.code, self.code.argument(operand)
        strides = [stride if isinstance(stride, int) else 0 for stride in access.strides]
        tables = {
            axis: code.constant(np.array(stride, np.int32))
            for axis, stride in enumerate(access.strides)
            if isinstance(stride, tuple)
        }
        base = code.let(
            sum(
                (at * stride for at, stride in zip(origin, strides, strict=True) if stride),
                access.offset,
            )
        )
        bundle = []
        for offsets in spans:
            pieces = []
            # Lanes that differ along an axis with a table have unrelated addresses.
            for moves, rows in itertools.groupby(
                offsets.tolist(), lambda row: [row[axis] for axis in tables]
            ):
                found = (
                    table.load(origin[axis] + move)
                    for (axis, table), move in zip(tables.items(), moves, strict=True)
                )
                pieces.append(
                    self._gather(
                        memory,
                        code.let(sum(found, base)),
                        (np.array(list(rows)) @ strides).tolist(),
                    )
                )
            bundle.append(code.let(v.repeat_to(code.let(v.join(pieces)), lanes)))
        return bundle

    def _gather(self, memory: Memory, base: Index, offsets: list[int]) -> Expr:
        low, extent = min(offsets), max(offsets) - min(offsets) + 1
        if extent <= _SHUFFLED_VECTORS * len(offsets):
            return v.shuffle(
                [self.code.load(memory, base + low, extent)], (offset - low for offset in offsets)
            )
        runs = [
            list(run)
            for _, run in itertools.groupby(enumerate(offsets), lambda pair: pair[1] - pair[0])
        ]
        return v.join([memory.load(base + run[0][1], len(run)) for run in runs])


class Writer(Reader):
    """Evaluates a map and stores the results, which are dense in the map's shape."""

    def __init__(
        self, code: Code, isa: Isa, function: Map, operands: Sequence[Buffer | None], result: Buffer
    ) -> None:
        super().__init__(code, isa, function, operands)
        self._result, self._strides = code.argument(result), dense_strides(function.shape)

    def write(
        self,
        origin: Sequence[Index],
        spans: Sequence[Array],
        lanes: int,
        given: Iterable[Expr] = (),
    ) -> None:
        """`given` is drawn on one bundle at a time, so that few of its values are in registers at once."""
        remaining = iter(given)
        base = self.code.let(
            sum(at * stride for at, stride in zip(origin, self._strides, strict=True))
        )
        size = bundle_size(self.isa, self.function.formula, lanes)
        for first in range(0, len(spans), size):
            chosen = slice(first, first + size)
            results = self.evaluate(
                origin, spans[chosen], lanes, list(itertools.islice(remaining, size))
            )
            runs: list[tuple[int, Bundle]] = []
            end = None
            for offsets, result in zip(spans[chosen], results, strict=True):
                start = int(offsets[0] @ self._strides)
                if start != end:
                    runs.append((start, []))
                runs[-1][1].append(v.part(result, 0, len(offsets)))
                end = start + len(offsets)
            for start, pieces in runs:
                self.code.store(self._result, base + start, v.join(pieces))


def epilogue_of(step: Step) -> Map:
    grid = result_grid(step.primitive)
    assert grid is not None
    return step.epilogue or identity(grid, step.results[0].dtype)


def epilogue_writer(code: Code, isa: Isa, step: Step) -> Writer:
    return Writer(code, isa, epilogue_of(step), [None, *step.extras], step.results[0])
