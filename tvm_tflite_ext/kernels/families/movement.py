"""Kernels that only move data: concatenation, padding, gathering and scattering."""

import functools
import itertools
import math
from collections.abc import Iterator

from tvm import tirx

from tvm_tflite_ext.ir.primitives import Concatenate, Gather, Pad, Scatter
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.families.reduction import combine
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.vectors import Index

_TASK_ELEMENTS = 4096


def _rows(code: Code, count: int, width: int) -> Iterator[Index]:
    """A loop over rows, shared among threads."""
    band = max(_TASK_ELEMENTS // width, 1)
    with code.tasks([-(-count // band)]) as (_, chunk):
        yield from (row for row, _ in code.blocks(chunk, count, band, 1))


def concatenate(code: Code, isa: Isa, step: Step, layout: Concatenate) -> None:
    target, total = code.argument(step.results[0]), sum(layout.widths)
    for row in _rows(code, layout.rows, total):
        for operand, width, start in zip(
            step.operands,
            layout.widths,
            itertools.accumulate(layout.widths, initial=0),
            strict=False,
        ):
            copy(
                code,
                isa,
                (target, row * total + start),
                (code.argument(operand), row * width),
                width,
            )


def pad(code: Code, isa: Isa, step: Step, padding: Pad) -> None:
    source, target = code.argument(step.operands[0]), code.argument(step.results[0])
    # An axis without padding merges into the one before it.
    axes = [(0, 1, 0)]
    for before, size, after in zip(padding.before, padding.shape, padding.after, strict=True):
        if before or after:
            axes.append((before, size, after))
        else:
            axes[-1] = (axes[-1][0] * size, axes[-1][1] * size, axes[-1][2] * size)
    *outer, (before, size, after) = axes
    width = before + size + after
    for row in _rows(code, math.prod(map(sum, outer)), width):
        start, conditions = 0, []
        for position, axis in zip(v.unravel(row, list(map(sum, outer))), outer, strict=True):
            start = start * axis[1] + code.let(position - axis[0])
            conditions += [v.is_below(position - axis[0], axis[1])] if axis[0] or axis[2] else []
        with code.when(functools.reduce(tirx.And, conditions) if conditions else True):
            fill(code, isa, (target, row * width), before, padding.value)
            copy(code, isa, (target, row * width + before), (source, start * size), size)
            fill(code, isa, (target, row * width + before + size), after, padding.value)
        if conditions:
            with code.otherwise():
                fill(code, isa, (target, row * width), width, padding.value)


def gather(code: Code, isa: Isa, step: Step, layout: Gather) -> None:
    source, indices, target = map(code.argument, (*step.operands, *step.results))
    for row in _rows(code, layout.outer * layout.count, layout.inner):
        outer, which = v.unravel(row, (layout.outer, layout.count))
        index = v.least(v.greatest(code.load(indices, which, 1), 0), layout.extent - 1)
        copy(
            code,
            isa,
            (target, row * layout.inner),
            (source, (outer * layout.extent + index) * layout.inner),
            layout.inner,
        )


def scatter(code: Code, isa: Isa, step: Step, layout: Scatter) -> None:
    initial, indices, updates, target = map(code.argument, (*step.operands, *step.results))
    if target is not initial:
        copy(code, isa, (target, 0), (initial, 0), layout.extent * layout.inner)
    with code.loop(layout.count) as which:
        index = code.load(indices, which, 1)
        with code.when(v.is_below(index, layout.extent)), code.loop(layout.inner) as offset:
            at, update = (
                code.let(index * layout.inner + offset),
                code.load(updates, which * layout.inner + offset, 1),
            )
            code.store(
                target,
                at,
                update
                if layout.kind == "set"
                else combine(layout.kind, code.load(target, at, 1), update),
            )
