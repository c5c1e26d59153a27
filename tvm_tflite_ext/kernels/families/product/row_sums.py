"""The sum of each row's inputs, for what all weights have in common: an excess, or a zero point."""

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.sizes import fixed, highest
from tvm_tflite_ext.ir.product import Runs
from tvm_tflite_ext.kernels.blocks.storage import converted
from tvm_tflite_ext.kernels.blocks.totals import Totals, first_lanes
from tvm_tflite_ext.kernels.families.product.nest import Slab
from tvm_tflite_ext.kernels.families.product.parts import Band, Job, TileRows
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Register
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Extent, Index
from tvm_tflite_ext.kernels.language.view import View

_SUMMED_AT_ONCE = 32


class RowSums:
    """If they are needed, they are kept for each pixel of a band and each block."""

    def __init__(self, job: Job, runs: Runs) -> None:
        self._code, self._schedule = job.code, job.schedule
        self._runs = runs
        tiling, dot, block = job.schedule.tiling, job.schedule.dot, job.schedule.block
        self._blocks = fixed(runs.length) // block if block else 1
        height, width = highest(tiling.band_height), highest(tiling.band_width)
        layout = Layout(y=height, x=width, block=self._blocks)
        self._starts = self._totals = None
        if job.schedule.panels.excess:
            self._starts = View.scratch(job.code, layout, dot.sum_type)
        if job.schedule.has_zeros:
            self._totals = View.scratch(job.code, layout, dot.sum_type)

    def fill(self, band: Band, windows: View, slab: Slab) -> None:
        code, dot, size = self._code, self._schedule.dot, self._schedule.block
        if not self._starts and not self._totals:
            return
        with code.loop(band.height) as y, code.loop(band.width) as x:
            for block in code.each(0, self._blocks):
                total = self._sum(windows.at(y=y, x=x, element=block * size), size or slab.length)
                if self._totals:
                    self._totals.store(total, y=y, x=x, block=block)
                if self._starts:
                    # Each part of a sum takes an equal share.
                    share = total * (self._schedule.panels.excess // dot.sum_parts)
                    parts = v.splat(v.cast(share, dot.part_type), dot.sum_parts)
                    self._starts.store(v.bits(parts, dot.sum_type), y=y, x=x, block=block)

    def _sum(self, window: View, length: Extent) -> Expr:
        code, dot = self._code, self._schedule.dot
        if dtypes.is_float(dot.sum_type):
            totals = Totals(code, "sum", dot.sum_type, 1, _SUMMED_AT_ONCE)
            for start, count in chunks(code, length, _SUMMED_AT_ONCE):
                terms = window.read(count, _SUMMED_AT_ONCE, element=start)
                totals.add([first_lanes(terms, count, totals.neutral)])
            return totals.combined()
        # Most CPUs add up a vector of bytes in one instruction.
        total = Register(code, v.const(0, dot.sum_type))
        with code.loop(self._runs.rows) as window_row, code.loop(self._runs.per_row) as run:
            for start, count in chunks(code, length, _SUMMED_AT_ONCE):
                loaded = window.load(count, window_row=window_row, run=run, element=start)
                terms = converted(loaded, dot.input_type, self._schedule.input_offset)
                total.set(total.get() + v.sum_of_lanes(v.cast(terms, dot.sum_type)))
        return total.get()

    def added_to(self, initial: Sums, tile: TileRows, block: Index) -> Sums:
        """The sums, with what the weights' excess adds to each row."""
        if not self._starts:
            return initial
        dot, starts = self._schedule.dot, self._starts.at(y=tile.y, x=tile.x, block=block)
        started = []
        for row, (down, across) in zip(initial, tile.offsets, strict=True):
            start = v.bits(v.splat(starts.read(1, y=down, x=across), dot.lanes), dot.part_type)
            started.append([tirx.Add(total, start) for total in row])
        return started

    def total(self, tile: TileRows, row: int, block: Index) -> Expr:
        assert self._totals
        down, across = tile.offsets[row]
        return self._totals.read(1, y=tile.y + down, x=tile.x + across, block=block)
