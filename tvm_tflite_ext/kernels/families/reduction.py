"""Reductions along the middle axis of [outer, extent, inner].

Vectors lie along `inner` if there is one, so each lane has a total of its own. Otherwise they lie
along the extent, and a row's lanes are combined at its end. Rows that are shorter than a vector, or
whose terms must stay in order, get a lane each.
"""

import dataclasses
import functools

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import BYTES
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Map, Reduce
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.elements import (
    Origin,
    Reader,
    epilogue_writer,
    natural_lanes,
    spans_along,
)
from tvm_tflite_ext.kernels.blocks.totals import SIDE_BY_SIDE, Totals, first_lanes, write_totals
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import least
from tvm_tflite_ext.kernels.language.loops import Bands, chunk_pieces, chunks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Condition, Expr, Index

_RANK = 3
_OUTER, _EXTENT, _INNER = range(_RANK)
# A prologue of this many instructions keeps the CPU busy with one vector at a time.
_LONG_PROLOGUE = 12
# So many bytes of either sign add up within int16.
_BYTES_IN_A_SHORT = 128
# With fewer, widening the sums costs what the narrow ones save.
_MANY_BYTES = 16


def reduce(code: Code, isa: Isa, step: Step, reduction: Reduce) -> None:
    kernel = _Reduction(code, isa, step, reduction)
    if reduction.inner == 1:
        kernel.emit_by_rows()
    else:
        kernel.emit_by_inner()


def _choose_lanes(isa: Isa, reduction: Reduce, prologue: Formula) -> int:
    """Narrow types get their longer vectors only where there is enough to fill them."""
    neighbours = highest(reduction.extent if reduction.inner == 1 else reduction.inner)
    lanes = natural_lanes(isa, prologue)
    while lanes > isa.lanes and lanes > neighbours:
        lanes //= 2
    return lanes


class _Reduction:
    def __init__(self, code: Code, isa: Isa, step: Step, reduction: Reduce) -> None:
        self.code, self.isa, self.step = code, isa, step
        self.reduction = reduction
        shape = (reduction.outer, reduction.extent, reduction.inner)
        prologue = step.prologue or Map.copy(shape, step.operands[0].dtype)
        self.reader = Reader(code, isa, prologue, step.operands)
        self.writer = epilogue_writer(code, isa, step)
        self.dtype = prologue.formula.dtype
        self.lanes = _choose_lanes(isa, reduction, prologue.formula)
        is_short = len(prologue.formula.instructions) < _LONG_PROLOGUE
        # The elements that are read at once.
        self.block = self.lanes * (SIDE_BY_SIDE if isa.has_vectors and is_short else 1)

    def emit_by_inner(self) -> None:
        code, outer, inner = self.code, self.reduction.outer, self.reduction.inner
        reads_bytes = any(operand.dtype in BYTES for operand in self.step.operands)
        # Two blocks would both fetch the lines of the cache that they share.
        takes_whole_rows = reads_bytes and isinstance(inner, int) and inner < 2 * self.block
        block = max(highest(inner), self.block) if takes_whole_rows else self.block
        with code.tasks([outer, ceil_div(inner, block)]) as (row, chunk):
            for start, count in chunk_pieces(code, chunk, inner, block):
                if self._sums_bytes:
                    totals = self._total_of_bytes(row, start, count)
                else:
                    is_wanted = self._is_wanted((row, start), count)
                    totals = self._total_per_lane(row, start, count, _INNER, is_wanted)
                write_totals(self.writer, (row, start), count, totals, axis=1)

    def emit_by_rows(self) -> None:
        code, reduction = self.code, self.reduction
        has_lane_each = highest(reduction.extent) < self.lanes or reduction.in_order
        rows_at_once = self.lanes if has_lane_each else 1
        bands = Bands.for_tasks(reduction.outer, rows_at_once, reduction.extent)
        with code.tasks([bands.count]) as (band,):
            for row, count in bands.chunks(code, band):
                if rows_at_once == 1:
                    totals = [self._total_of_row(row)]
                else:
                    totals = self._total_per_lane(row, 0, count, _OUTER)
                write_totals(self.writer, (row, 0), count, totals, axis=0)

    def _totals(self, count: int) -> Totals:
        return Totals(self.code, self.reduction.kind, self.dtype, count, self.lanes)

    def _total_per_lane(
        self, outer: Index, inner: Index, count: int, axis: int, is_wanted: Condition = True
    ) -> Bundle:
        """The totals of `count` neighbours along an axis. Unless wanted, they stay neutral."""
        spans = spans_along(_RANK, count, self.lanes, axis)
        totals = self._totals(len(spans))
        with self.code.when(is_wanted), self.code.loop(self.reduction.extent) as position:
            totals.add(self.reader.evaluate((outer, position, inner), spans, self.lanes))
        return totals.values()

    @property
    def _sums_bytes(self) -> bool:
        """Whether there are many terms, and each is a byte that is only widened."""
        instructions = self.reader.function.formula.instructions
        is_widening = [each.op for each in instructions] == ["input", "cast"]
        has_types = instructions[0].dtype in BYTES and self.dtype == "int32"
        is_long_sum = self.reduction.kind == "sum" and highest(self.reduction.extent) >= _MANY_BYTES
        has_short_lanes = self.isa.has_vectors and not self.isa.saves_memory
        return is_widening and has_types and is_long_sum and has_short_lanes

    def _total_of_bytes(self, outer: Index, inner: Index, count: int) -> Bundle:
        """Stretches of the terms are summed in int16, of which a vector holds twice as many."""
        code, isa, extent = self.code, self.isa, self.reduction.extent
        lanes = 2 * self.lanes
        types = self.reader.function.formula.signature
        to_short = Formula.trace(lambda *inputs: inputs[-1].astype("int16"), types)
        shorts = dataclasses.replace(self.reader.function, formula=to_short)
        reader = Reader(code, isa, shorts, self.step.operands)
        spans = spans_along(_RANK, count, lanes, _INNER)
        totals = self._totals(ceil_div(count, self.lanes))
        for stretch in code.each(0, ceil_div(extent, _BYTES_IN_A_SHORT)):
            first = code.let(stretch * _BYTES_IN_A_SHORT)
            partial = Totals(code, "sum", "int16", len(spans), lanes)
            for position in code.each(first, least(first + _BYTES_IN_A_SHORT, extent)):
                partial.add(reader.evaluate((outer, position, inner), spans, lanes))
            halves = (half for each in partial.values() for half in v.split(each, self.lanes))
            totals.add([v.cast(half, "int32") for half in halves])
        return totals.values()

    def _is_wanted(self, origin: Origin, count: int) -> Condition:
        """False if the epilogue chooses something else for all these neighbours."""
        epilogue, isa = self.writer.function, self.isa
        condition = epilogue.formula.condition_for(0)
        if condition is None:
            return True
        test = dataclasses.replace(epilogue, formula=condition)
        reader = Reader(self.code, isa, test, [None, *self.step.extras])
        flags = reader.evaluate(origin, spans_along(len(origin), count, isa.lanes), isa.lanes)
        return v.in_any_lane(functools.reduce(tirx.Or, map(v.is_nonzero, flags)))

    def _total_of_row(self, row: Index) -> Expr:
        code, lanes, extent = self.code, self.lanes, self.reduction.extent
        totals = self._totals(min(self.block, highest(extent)) // lanes)
        for start, count in chunks(code, extent, self.block):
            spans = spans_along(_RANK, count, lanes, _EXTENT)
            *leading, last = self.reader.evaluate((row, start, 0), spans, lanes)
            if count % lanes:
                last = code.let(first_lanes(last, count % lanes, totals.neutral))
            totals.add(leading)
            # By itself, since a short row has no total for its partial vector.
            totals.add([last])
        return totals.combined()
