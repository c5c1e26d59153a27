"""Kernels that only move data. All but scattering fill the result row by row, in parallel."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Pad, Primitive, Scatter
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.blocks.totals import combine
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import all_of, greatest, is_below, least, unravel
from tvm_tflite_ext.kernels.language.loops import Bands
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Index


def _shared_rows(code: Code, count: int, width: int) -> Iterator[Index]:
    """A loop over rows, shared among threads."""
    bands = Bands.for_tasks(count, elements_each=width)
    with code.tasks([bands.count]) as (band,):
        for row, _ in bands.chunks(code, band):
            yield row


def copy_whole(code: Code, isa: Isa, step: Step, _: Primitive) -> None:
    target = code.argument(step.results[0])
    source = code.argument(step.operands[0])
    copy(code, isa, Place(target), Place(source), step.operands[0].size)


def concatenate(code: Code, isa: Isa, step: Step, joining: Concatenate) -> None:
    target = code.argument(step.results[0])
    full_width = sum(joining.widths)
    for row in _shared_rows(code, joining.rows, full_width):
        column = 0
        for operand, width in zip(step.operands, joining.widths, strict=True):
            source = Place(code.argument(operand), row * width)
            copy(code, isa, Place(target, row * full_width + column), source, width)
            column += width


class _PaddedAxis(NamedTuple):
    before: int
    size: int
    after: int

    @property
    def total(self) -> int:
        return self.before + self.size + self.after


def _merged_axes(padding: Pad) -> list[_PaddedAxis]:
    """An axis without padding merges into the one before it."""
    axes = [_PaddedAxis(0, 1, 0)]
    for before, size, after in zip(padding.before, padding.shape, padding.after, strict=True):
        if before or after:
            axes.append(_PaddedAxis(before, size, after))
        else:
            axes[-1] = _PaddedAxis(*(length * size for length in axes[-1]))
    return axes


def pad(code: Code, isa: Isa, step: Step, padding: Pad) -> None:
    source = code.argument(step.operands[0])
    target = code.argument(step.results[0])
    *outer_axes, last = _merged_axes(padding)
    outer_sizes = [axis.total for axis in outer_axes]
    for row in _shared_rows(code, math.prod(outer_sizes), last.total):
        source_row: Index = 0
        is_inside = []
        for position, axis in zip(unravel(row, outer_sizes), outer_axes, strict=True):
            source_position = position - axis.before
            source_row = source_row * axis.size + code.let(source_position)
            if axis.before or axis.after:
                is_inside.append(is_below(source_position, axis.size))
        start = row * last.total
        middle = start + last.before
        with code.when(all_of(is_inside)):
            fill(code, isa, Place(target, start), last.before, padding.value)
            copy(code, isa, Place(target, middle), Place(source, source_row * last.size), last.size)
            fill(code, isa, Place(target, middle + last.size), last.after, padding.value)
        if is_inside:
            with code.otherwise():
                fill(code, isa, Place(target, start), last.total, padding.value)


def gather(code: Code, isa: Isa, step: Step, picking: Gather) -> None:
    source, indices = map(code.argument, step.operands)
    target = code.argument(step.results[0])
    width = picking.inner
    for row in _shared_rows(code, picking.outer * picking.count, width):
        outer, which = unravel(row, (picking.outer, picking.count))
        index = least(greatest(code.load(indices, which, 1), 0), picking.extent - 1)
        source_row = outer * picking.extent + index
        copy(code, isa, Place(target, row * width), Place(source, source_row * width), width)


def scatter(code: Code, isa: Isa, step: Step, placing: Scatter) -> None:
    """On one thread, since updates may meet in a row."""
    initial, indices, updates = map(code.argument, step.operands)
    target = code.argument(step.results[0])
    width = placing.inner
    if target is not initial:
        copy(code, isa, Place(target), Place(initial), placing.extent * width)
    with code.loop(placing.count) as which:
        row = code.load(indices, which, 1)
        with code.when(is_below(row, placing.extent)), code.loop(width) as column:
            index = code.let(row * width + column)
            value = code.load(updates, which * width + column, 1)
            if placing.kind != "set":
                value = combine(placing.kind, code.load(target, index, 1), value)
            code.store(target, index, value)
