"""Puts a product together from the parts that its schedule names."""

from tvm_tflite_ext.ir.product import Product
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.families.product import finishes, gathered, panels, sources, winograd
from tvm_tflite_ext.kernels.families.product.nest import multiply
from tvm_tflite_ext.kernels.families.product.parts import Job
from tvm_tflite_ext.kernels.families.product.rows import BandRows
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.schedules import (
    Finish,
    GatheredSchedule,
    PanelSource,
    ProductSchedule,
    RowSource,
)

_ROW_SOURCES: dict[RowSource, type[sources.Source]] = {
    RowSource.IN_PLACE: sources.Source,
    RowSource.STAGED: sources.StagedSource,
    RowSource.NONZERO: sources.NonzeroSource,
    RowSource.WINOGRAD: winograd.WinogradSource,
}
_PANEL_SOURCES: dict[PanelSource, type[panels.StoredPanels]] = {
    PanelSource.STORED: panels.StoredPanels,
    PanelSource.WIDENED: panels.WidenedPanels,
    PanelSource.IN_PLACE: panels.PanelsInPlace,
    PanelSource.BY_TERMS: panels.PackedByTerms,
    PanelSource.BY_FILTERS: panels.PackedByFilters,
}
_FINISHES: dict[Finish, type[finishes.DirectFinish]] = {
    Finish.DIRECT: finishes.DirectFinish,
    Finish.SCALED: finishes.ScaledFinish,
    Finish.KEPT: finishes.KeptFinish,
    Finish.WINOGRAD: winograd.WinogradFinish,
}


def tiled_product(code: Code, step: Step, product: Product, schedule: ProductSchedule) -> None:
    job = Job(code, step, product, schedule)
    rows = BandRows(job, _ROW_SOURCES[schedule.row_source](job))
    weights = _PANEL_SOURCES[schedule.panel_source](job)
    multiply(rows, weights, _FINISHES[schedule.finish](job, rows))


def gathered_product(code: Code, step: Step, product: Product, schedule: GatheredSchedule) -> None:
    rows = gathered.GatheredRows(code, step, product, schedule)
    weights = gathered.WindowPanels(code, step, product, schedule)
    multiply(rows, weights, gathered.GatheredFinish(code, step, schedule, rows))
