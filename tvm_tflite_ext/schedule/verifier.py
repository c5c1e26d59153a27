"""The rules that a schedule keeps. A broken one raises InvariantError."""

from tvm_tflite_ext.base.self_check import ensure
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    PanelSource,
    ProductSchedule,
    RowSource,
    Schedule,
)
from tvm_tflite_ext.schedule.tiles import registers_needed


def verify_schedule(step: Step, schedule: Schedule) -> None:
    ensure(schedule.lead is None or not schedule.isa.has_threads, "threads would overtake a lead")
    if not isinstance(schedule, ProductSchedule):
        return
    dot, (_, tile, _, across), weights = schedule.dot, schedule.tiling, step.operands[1]
    fits = registers_needed(dot, tile.rows, tile.columns) <= schedule.isa.registers
    ensure(fits, "a tile does not fit the registers")
    ensure(across.total == tile.widths.count, "the bands do not cover the tiles")
    ensure(schedule.panels.columns in (1, tile.columns), "a tile does not match the panels")
    ensure(schedule.block % dot.depth == schedule.slab % dot.depth == 0, "a unit is cut in two")
    ensure(bool(schedule.block) == (schedule.finish is Finish.SCALED), "only scales have blocks")
    is_stored = schedule.panel_source in (PanelSource.STORED, PanelSource.WIDENED)
    ensure(is_stored == (weights.packed is not None), "the weights are not in the expected form")
    is_winograd = schedule.row_source is RowSource.WINOGRAD
    ensure(is_winograd == (schedule.finish is Finish.WINOGRAD), "a transform is not undone")
