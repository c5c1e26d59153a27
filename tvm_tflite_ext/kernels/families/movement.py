"""Kernels that only move data. All but scattering fill the result row by row, in parallel."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.sizes import Size, product, total
from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Pad, Scatter
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.blocks.totals import combine
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language.code import Code, Position
from tvm_tflite_ext.kernels.language.indices import all_of, greatest, is_below, is_less, least
from tvm_tflite_ext.kernels.language.loops import Bands, chunks
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Index
from tvm_tflite_ext.kernels.language.variables import as_index


def _shared_rows(code: Code, grid: Sequence[Size], width: Size) -> Iterator[Position]:
    """A loop over a grid of rows, shared among threads."""
    bands = Bands.for_tasks(product(grid), elements_each=width)
    with code.tasks([bands.count]) as (band,):
        rows = (row for row, _ in bands.chunks(code, band))
        yield from code.walk(rows, band * bands.per_band, grid)


def concatenate(code: Code, isa: Isa, step: Step, joining: Concatenate) -> None:
    target = code.argument(step.results[0])
    full_width = total(joining.widths)
    for row, _ in _shared_rows(code, [joining.rows], full_width):
        column: Size = 0
        for operand, width in zip(step.operands, joining.widths, strict=True):
            source = Place(code.argument(operand), row * as_index(width))
            start = row * as_index(full_width) + as_index(column)
            copy(code, isa, Place(target, start), source, width)
            column += width


class _PaddedAxis(NamedTuple):
    before: Size
    size: Size
    after: Size

    @property
    def total(self) -> Size:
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
    for row, coordinates in _shared_rows(code, [axis.total for axis in outer_axes], last.total):
        source_row: Index = 0
        is_inside = []
        for position, axis in zip(coordinates, outer_axes, strict=True):
            source_position = position - as_index(axis.before)
            source_row = source_row * as_index(axis.size) + code.let(source_position)
            if axis.before or axis.after:
                is_inside.append(is_below(source_position, axis.size))
        width = as_index(last.size)
        start = row * as_index(last.total)
        middle = start + as_index(last.before)
        with code.when(all_of(is_inside)):
            fill(code, isa, Place(target, start), last.before, padding.value)
            copy(code, isa, Place(target, middle), Place(source, source_row * width), last.size)
            fill(code, isa, Place(target, middle + width), last.after, padding.value)
        if is_inside:
            with code.otherwise():
                fill(code, isa, Place(target, start), last.total, padding.value)


def gather(code: Code, isa: Isa, step: Step, picking: Gather) -> None:
    source, indices = map(code.argument, step.operands)
    target = code.argument(step.results[0])
    width = as_index(picking.inner)
    for row, (outer, which) in _shared_rows(code, [picking.outer, picking.count], picking.inner):
        picked = Place(target, row * width)
        with code.when(is_less(0, picking.extent)):
            index = least(greatest(code.load(indices, which, 1), 0), picking.extent - 1)
            source_row = outer * as_index(picking.extent) + index
            copy(code, isa, picked, Place(source, source_row * width), picking.inner)
        # The check of the indices has failed then, but the run goes on.
        with code.otherwise():
            fill(code, isa, picked, picking.inner, 0)


def scatter(code: Code, isa: Isa, step: Step, placing: Scatter) -> None:
    """On one thread, since updates may meet in a row."""
    initial, indices, updates = map(code.argument, step.operands)
    target = code.argument(step.results[0])
    width = as_index(placing.inner)
    if target is not initial:
        copy(code, isa, Place(target), Place(initial), placing.extent * placing.inner)
    with code.loop(placing.count) as which:
        row = code.load(indices, which, 1)
        with code.when(is_below(row, placing.extent)):
            if placing.kind == "set":
                source = Place(updates, which * width)
                copy(code, isa, Place(target, row * width), source, placing.inner)
            else:
                for column, count in chunks(code, placing.inner, isa.lanes):
                    index = code.let(row * width + column)
                    so_far = code.load(target, index, count)
                    value = code.load(updates, which * width + column, count)
                    code.store(target, index, combine(placing.kind, so_far, value))
