"""Gathering rows of a packed table: one of narrow integers, or one that a product reads too."""

from tvm_tflite_ext.ir.primitives import Gather
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, least, quotient, remainder
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.view import View
from tvm_tflite_ext.kernels.schedules import LookupSchedule


def packed_gather(code: Code, step: Step, gather: Gather, schedule: LookupSchedule) -> None:
    """Each vector is decoded whole, and the row's lane is then picked from scratch memory."""
    panels, dot = schedule.panels, schedule.panels.dot
    table, indices = map(code.argument, step.operands)
    elements = dot.depth // dot.weight_parts
    decoded_layout = Layout(part=dot.weight_parts, lane=dot.lanes, element=elements)
    decoded = View.scratch(code, decoded_layout, "int8")
    rows = Layout(row=gather.count, unit=panels.units, part=dot.weight_parts, element=elements)
    target = View(code, code.argument(step.results[0]), rows)

    with code.tasks([gather.count]) as (row,):
        index = code.let(least(greatest(code.load(indices, row, 1), 0), gather.extent - 1))
        start = code.let(panels.start(quotient(index, dot.lanes)))
        panel = View(code, table, panels.strides(1), start)
        lane = code.let(remainder(index, dot.lanes))
        for unit in code.each(0, panels.units):
            weights = v.cast(panels.load(panel, 0, unit), "int16")
            decoded.store(v.cast(tirx.Add(weights, v.like(weights, panels.excess)), "int8"))
            for part in range(dot.weight_parts):
                picked = decoded.read(elements, part=part, lane=lane)
                target.store(picked, row=row, unit=unit, part=part)
