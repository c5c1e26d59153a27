"""Turning a costly map from one byte to another into a table."""

import dataclasses

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.byte_lines import as_lines
from tvm_tflite_ext.ir.evaluate import evaluate, every_value
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses

_LOOKUP_COST = 14
# That of a table whose entries lie on one or two lines.
_LINE_COST = 5
# Every other instruction costs one.
_COSTS = {
    "input": 0,
    "literal": 0,
    "multiply_high": 6,
    "div": 8,
    "rescale": 9,
    "lookup": _LOOKUP_COST,
}


def tabulate(uses: Uses, step: Step) -> None:
    function = step.primitive
    if not isinstance(function, Map) or len(step.operands) != 1:
        return
    dtype, formula = step.operands[0].dtype, function.formula
    if dtype not in dtypes.BYTES or formula.dtype not in dtypes.BYTES:
        return
    cost = sum(_COSTS.get(instruction.op, 1) for instruction in formula.instructions)
    if cost <= _LINE_COST:
        return
    table = evaluate(formula, every_value(dtype))
    entries = tuple(table.tolist())
    is_straight = uses.machine.computes_lines and as_lines(entries, dtype, formula.dtype)
    if is_straight or cost > _LOOKUP_COST:
        lookup = Formula.trace(lambda x: x.lookup(table), [dtype])
        step.primitive = dataclasses.replace(function, formula=lookup)
