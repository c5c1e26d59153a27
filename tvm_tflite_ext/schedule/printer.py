"""A schedule as text: how each step runs, and why a step was not fused with those before it."""

from collections.abc import Iterator, Mapping

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Filter, ScaledProduct
from tvm_tflite_ext.ir.printer import comment
from tvm_tflite_ext.ir.program import Program, Step, with_bodies
from tvm_tflite_ext.kernels import schedules
from tvm_tflite_ext.kernels.blocks.panels import Panels
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.schedules import Schedule, Scheduled, TileShape


def schedule_text(program: Program, scheduled: Mapping[Step, Scheduled], isa: Isa) -> str:
    functions = with_bodies(program.functions)
    unfused = {step: reason for each in functions for step, reason in each.unfused.items()}
    caches = (
        f"{isa.l1_bytes >> 10} and {isa.l2_bytes >> 10} KiB of cache"
        if isa.l1_bytes
        else "no cache"
    )
    lines = [f"machine {isa.name}: {isa.registers} registers of {isa.lanes} lanes, {caches}"]
    for step, (_, schedule) in scheduled.items():
        method, *details = _lines(step, schedule)
        if step in unfused:
            details.append(f"not fused: {unfused[step]}")
        lines += ["", *comment(step.sources), f"{step.primitive.label}: {method}"]
        lines += (f"    {detail}" for detail in details)
    return "\n".join(lines) + "\n"


def _lines(step: Step, schedule: Schedule) -> Iterator[str]:
    """The first names the method."""
    match schedule:
        case schedules.ProductSchedule(tiling=tiling):
            patches = f" of {schedule.patch} x {schedule.patch} patches" if schedule.patch else ""
            yield f"tiled product{patches}"
            yield _dot(schedule.dot)
            band = f"{highest(tiling.band_height)} x {highest(tiling.band_width)}"
            yield f"{_tile(tiling.tile, schedule.dot)}, in bands of {band} pixels"
            yield f"rows: {schedule.row_source.value}"
            yield f"packing: {_panels(schedule.panels)}, {schedule.panel_source.value}"
            yield f"finish: {schedule.finish.value}"
            if schedule.first_taps:
                yield f"first tap of each panel: {list(map(tuple, schedule.first_taps))}"
        case schedules.GatheredSchedule(dot=dot):
            yield "gathered product"
            yield f"dot product: {dot.name}, {dot.unit} of {dot.input_type} at a time"
            yield f"tile: {dot.rows} pixels by {dot.filters} filters"
            yield f"rows: {'gathered' if schedule.pitch is None else 'read in place'}"
            yield f"packing: bytes in panels of {dot.filters} filters"
        case schedules.DepthwiseSchedule(dot=dot):
            yield from ("tiled depthwise", _dot(dot), _tile(schedule.tile, dot))
            yield f"packing: {dot.weight_type if schedule.is_packed else 'none, read in place'}"
        case schedules.ManyQueriesSchedule(key_dot=dot):
            yield from (f"a lane for each query, in blocks of {schedule.block} keys", _dot(dot))
            yield f"tile: {schedule.key_rows} keys by {schedule.columns * dot.lanes} queries"
        case schedules.FewQueriesSchedule():
            yield f"{schedule.group} heads at a time, in blocks of {schedule.block} keys"
        case schedules.MapSchedule():
            yield f"{schedule.walk.value}, {schedule.rows} x {schedule.columns} elements at a time"
        case schedules.LookupSchedule():
            yield from ("from a packed table", f"packing: {_panels(schedule.panels)}")
        case _:
            is_layer = isinstance(step.primitive, Filter | ScaledProduct)
            yield "plain loops, one result at a time" if is_layer else "its only kernel"
    if form := getattr(schedule, "rescaling", None):
        yield f"rescaling: {form.name}"


def _dot(dot: Dot) -> str:
    types = f"{dot.input_type} x {dot.weight_type} -> {dot.sum_type}"
    order = ", in the reference's order" if dot.in_order else ""
    return f"dot product: {dot.name}, {types}, {dot.depth} deep{order}"


def _tile(tile: TileShape, dot: Dot) -> str:
    return f"tile: {tile.height} x {tile.widths.size} pixels by {tile.columns * dot.lanes} filters"


def _panels(panels: Panels) -> str:
    storage = panels.storage
    stored = storage.dtype if storage.per_item == 1 else f"{storage.bits} bits"
    return f"{stored} in panels of {panels.columns * panels.dot.lanes} filters"
