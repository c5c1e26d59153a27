"""Running the layers at the peak of memory strip by strip, so that their tensors are never whole.

A strip is some rows of a run's last result, and all that they need of the results before. Rows that
two strips need are computed twice. Cutting rows out and joining them are free in a plan.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.liveness import Liveness, live_bytes
from tvm_tflite_ext.ir.primitives import Concatenate, Filter, Map, Sweep, Window
from tvm_tflite_ext.ir.program import Buffer, Function, Program, Step, result_grid, with_bodies

_MOST_STEPS = 12
_STRIP_COUNTS = (2, 3, 4, 6, 8, 12, 16)
# Of the function's products, the share that may be computed twice.
_MOST_REPEATED = 0.1
# A share of the peak is worth half as large a share of the time. Each step adds up to two kernels.
_COST_OF_REPEATING = 2
_COST_OF_A_STEP = 0.01
_COST_OF_A_STRIP = 0.005
# The least that is worth the longer code: in bytes, and as a share of the peak.
_LEAST_SAVED_BYTES = 4096
_LEAST_GAIN = 0.1
_Y_AXIS = 1

# The rows of each step's result that one strip computes.
_Strip: TypeAlias = dict[Buffer, range]


class _Choice(NamedTuple):
    gain: float
    # Positions among the function's steps.
    run: slice
    strips: list[_Strip]


def run_in_strips(program: Program) -> None:
    for function in with_bodies(program.functions):
        _cut_best_run(function)


def _cut_best_run(function: Function) -> None:
    """Rewrites the run of steps that gains most, if any does."""
    best = max(_choices(function), key=lambda choice: choice.gain, default=None)
    if best is None or best.gain < _LEAST_GAIN:
        return
    run = function.steps[best.run]
    steps: list[Step] = []
    parts = []
    for strip in best.strips:
        steps += _StripWriter(strip).write(run)
        parts.append(steps[-1].results[0])
    joining = Concatenate(rows=1, widths=tuple(part.size for part in parts))
    function.steps[best.run] = [*steps, Step(joining, parts, run[-1].results, run[-1].sources)]


def _choices(function: Function) -> Iterator[_Choice]:
    steps = function.steps
    # The caller holds the function's results.
    sizes = {result: result.bytes for step in steps for result in step.results}
    sizes.update(dict.fromkeys(function.results, 0))
    needs = _needs(steps, sizes)
    peak = int(needs.max(initial=0))
    if peak < _LEAST_SAVED_BYTES:
        return
    products = sum(highest(step.primitive.multiply_accumulates) for step in steps)
    for run in _runs_around(function, int(needs.argmax())):
        elsewhere = np.delete(needs, run).max(initial=0)
        held = sum(sizes[buffer] for buffer in _held_during(steps, run))
        for strips in _cuts(steps[run]):
            within = max(_need_of_strip(steps[run], strip) for strip in strips)
            saved = peak - max(elsewhere, held + within)
            repeated = _repeated_products(steps[run], strips) / max(products, 1)
            if saved >= _LEAST_SAVED_BYTES and repeated <= _MOST_REPEATED:
                code = len(steps[run]) * _COST_OF_A_STEP + len(strips) * _COST_OF_A_STRIP
                yield _Choice(saved / peak - repeated * _COST_OF_REPEATING - code, run, strips)


def _needs(steps: Sequence[Step], sizes: Mapping[Buffer, int]) -> Array:
    """About how many bytes are in use at each step, of the buffers that have `sizes`."""
    liveness = Liveness(steps)
    lifetimes = (
        dataclasses.replace(life, size=sizes[each]) for each, life in liveness.lifetimes().items()
    )
    needs = live_bytes(lifetimes, len(steps))
    for time, step in enumerate(steps):
        # Such a step writes over an operand that it is the last to read.
        if isinstance(step.primitive, Filter | Map):
            spent = [sizes.get(each, 0) for each in step.reads if liveness.last_read[each] == time]
            needs[time] -= min(max(spent, default=0), sizes[step.results[0]])
    return needs


def _held_during(steps: Sequence[Step], run: slice) -> list[Buffer]:
    """The results that are whole throughout a run's strips: earlier ones, and its own last."""
    still_read = {buffer for step in steps[run.start :] for buffer in step.reads}
    earlier = (result for step in steps[: run.start] for result in step.results)
    return [*(result for result in earlier if result in still_read), *steps[run.stop - 1].results]


def _need_of_strip(run: Sequence[Step], strip: _Strip) -> int:
    sizes = {step.results[0]: _row_bytes(step) * len(strip[step.results[0]]) for step in run}
    sizes[run[-1].results[0]] = 0
    return int(_needs(run, sizes).max())


def _repeated_products(run: Sequence[Step], strips: Sequence[_Strip]) -> float:
    repeated = 0.0
    for step in run:
        layer = _layer(step)
        rows = sum(len(strip[step.results[0]]) for strip in strips)
        repeated += fixed(layer.multiply_accumulates) * (rows / fixed(layer.y.output) - 1)
    return repeated


def _runs_around(function: Function, time: int) -> Iterator[slice]:
    """Those with that step, of which only the last result is wanted elsewhere."""
    steps = function.steps
    for start in range(max(time - _MOST_STEPS + 1, 0), time + 1):
        for stop in range(max(time + 1, start + 2), min(start + _MOST_STEPS, len(steps)) + 1):
            run = steps[start:stop]
            if not all(map(_has_rows, run)) or not _passes_on_rows(run):
                break
            wanted = {
                *function.results,
                *(buffer for step in steps[stop:] for buffer in step.reads),
            }
            if not any(step.results[0] in wanted for step in run[:-1]):
                yield slice(start, stop)


def _has_rows(step: Step) -> bool:
    """Whether it can compute some rows of one image alone."""
    layer = step.primitive
    if not isinstance(layer, Window) or step.symbols or layer.batch != 1:
        return False
    accesses = step.epilogue.accesses if step.epilogue else ()
    has_strides = all(isinstance(each.strides[_Y_AXIS], int) for each in accesses)
    return has_strides and step.has_constant_weights


def _passes_on_rows(run: Sequence[Step]) -> bool:
    """Whether the steps see each other's results in the shapes that they were made in."""
    grids = {step.results[0]: result_grid(step.primitive) for step in run}
    for step in run:
        x = step.operands[0]
        if x in grids and grids[x] != _layer(step).input_shape:
            return False
        for extra, access in _extra_reads(step):
            grid = grids[step.results[0]]
            assert grid is not None
            if extra in grids and not (
                grids[extra] == grid and access.is_identity(grid, extra.size)
            ):
                return False
    return True


def _cuts(run: Sequence[Step]) -> Iterator[list[_Strip]]:
    """Each way to cut a run into strips. All but the last are equally high, to share kernels."""
    total = fixed(_layer(run[-1]).y.output)
    for height in sorted({ceil_div(total, count) for count in _STRIP_COUNTS} - {total}):
        parts = [range(top, min(top + height, total)) for top in range(0, total, height)]
        strips = [_strip_for(run, rows) for rows in parts]
        if all(strips):
            yield strips


def _strip_for(run: Sequence[Step], rows: range) -> _Strip:
    """All that these rows of the last result need. It is empty if a step would see only padding."""
    strip = {run[-1].results[0]: rows}
    for step in reversed(run):
        own_rows = strip[step.results[0]]
        input_rows = _input_rows(_layer(step).y, own_rows)
        if not input_rows:
            return {}
        wanted = [(step.operands[0], input_rows), *((extra, own_rows) for extra in step.extras)]
        for buffer, some in wanted:
            others = strip.get(buffer, some)
            strip[buffer] = range(min(some.start, others.start), max(some.stop, others.stop))
    return strip


def _top(axis: Sweep, rows: range) -> int:
    """The input row at which the windows of these output rows start. Padding lies before zero."""
    return rows.start * axis.stride - fixed(axis.before)


def _input_rows(axis: Sweep, rows: range) -> range:
    top = _top(axis, rows)
    return range(max(top, 0), min(top + fixed(axis.span(len(rows))), fixed(axis.size)))


def _layer(step: Step) -> Window:
    assert isinstance(step.primitive, Window)
    return step.primitive


def _row_bytes(step: Step) -> int:
    return step.results[0].bytes // fixed(_layer(step).y.output)


def _extra_reads(step: Step) -> list[tuple[Buffer, Access]]:
    accesses = step.epilogue.accesses[1:] if step.epilogue else ()
    return list(zip(step.extras, accesses, strict=True))


class _StripWriter:
    def __init__(self, strip: _Strip) -> None:
        self._strip = strip
        self._steps: list[Step] = []
        # For each result of the run so far, the buffer with this strip's rows of it.
        self._parts: dict[Buffer, Buffer] = {}

    def write(self, run: Sequence[Step]) -> list[Step]:
        for step in run:
            self._write_step(step)
        return self._steps

    def _write_step(self, step: Step) -> None:
        layer, (x, *constants), (result,) = _layer(step), step.operands, step.results
        rows = self._strip[result]
        input_rows = _input_rows(layer.y, rows)
        before = input_rows.start - _top(layer.y, rows)
        y = layer.y._replace(size=len(input_rows), output=len(rows), before=before)
        part = dataclasses.replace(layer, y=y)
        grid = part.output_shape

        extras, accesses = [], []
        for extra, access in _extra_reads(step):
            row_size = access.strides[_Y_AXIS]
            assert isinstance(row_size, int)
            if extra in self._parts:
                extras.append(self._rows_of(extra, rows, row_size, step))
                accesses.append(access)
            else:
                extras.append(extra)
                accesses.append(access._replace(offset=access.offset + rows.start * row_size))
        epilogue = step.epilogue
        if epilogue:
            epilogue = Map(grid, epilogue.formula, (Access(dense_strides(grid)), *accesses))

        inputs = self._rows_of(x, input_rows, fixed(layer.x.size) * layer.channels, step)
        self._parts[result] = Buffer(grid, result.dtype)
        new = Step(part, [inputs, *constants], [self._parts[result]], step.sources)
        new.epilogue, new.extras = epilogue, extras
        self._steps.append(new)

    def _rows_of(self, buffer: Buffer, rows: range, row_size: int, reader: Step) -> Buffer:
        source, first_row = buffer, 0
        if buffer in self._parts:
            source, first_row = self._parts[buffer], self._strip[buffer].start
        piece = Buffer((len(rows) * row_size,), buffer.dtype)
        if piece.size == source.size:
            return source
        access = Access((1,), offset=(rows.start - first_row) * row_size)
        cut = dataclasses.replace(Map.copy(piece.shape, piece.dtype), accesses=(access,))
        self._steps.append(Step(cut, [source], [piece], reader.sources))
        return piece
