"""Keeping activations as uint8 for a CPU whose dot product takes only those.

A filter would otherwise copy its int8 input to flip the top bits. The step that writes the input
can give uint8 at no cost, since only the numbers that it saturates to change.
"""

import dataclasses
from collections.abc import Sequence

from tvm_tflite_ext.ir.formula import Element, Formula
from tvm_tflite_ext.ir.primitives import Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses

_OFFSET = 128


def make_unsigned(uses: Uses, step: Step) -> None:
    function = step.primitive if isinstance(step.primitive, Map) else step.epilogue
    if function is None or function.formula.dtype != "int8":
        return
    (signed,) = step.results
    formula = _writing_unsigned(function.formula)
    readers = uses.inner_readers(signed)
    if formula is None or not any(_is_filtered(signed, reader) for reader in readers):
        return
    if not all(_can_read_unsigned(reader, signed) for reader in readers):
        return

    for reader in readers:
        _read_unsigned(reader, signed)
    if function is step.epilogue:
        step.epilogue = dataclasses.replace(function, formula=formula)
    else:
        step.primitive = dataclasses.replace(function, formula=formula)
    signed.dtype = "uint8"


def _writing_unsigned(formula: Formula) -> Formula | None:
    """The formula with its results moved up, if its last instruction can do that."""
    *earlier, last = formula.instructions
    if last.op not in ("saturate", "lookup"):
        return None
    # These are the zero point and the bounds, or else the table.
    moved = tuple(number + _OFFSET for number in last.params)
    return Formula((*earlier, last._replace(dtype="uint8", params=moved)))


def _is_filtered(buffer: Buffer, reader: Step) -> bool:
    """Whether the buffer is the input of a filter with constant weights."""
    is_layer = isinstance(reader.primitive, Filter) and reader.has_constant_weights
    return is_layer and reader.operands[0] is buffer


def _can_read_unsigned(reader: Step, buffer: Buffer) -> bool:
    is_mapped = isinstance(reader.primitive, Map) and not reader.primitive.formula.is_copy
    return is_mapped or _is_filtered(buffer, reader) or buffer not in reader.operands


def _read_unsigned(reader: Step, buffer: Buffer) -> None:
    primitive = reader.primitive
    if isinstance(primitive, Map):
        reader.primitive = _reading_unsigned(primitive, reader.operands, buffer)
    elif isinstance(primitive, Filter) and reader.operands[0] is buffer:
        reader.primitive = dataclasses.replace(primitive, input_zero=primitive.input_zero + _OFFSET)
    if reader.epilogue and buffer in reader.extras:
        reader.epilogue = _reading_unsigned(reader.epilogue, [None, *reader.extras], buffer)


def _reading_unsigned(function: Map, operands: Sequence[Buffer | None], buffer: Buffer) -> Map:
    used = function.formula.input_types

    def flipped(*elements: Element) -> Element:
        pairs = zip(elements, operands, strict=True)
        inputs = [(x ^ _OFFSET).view("int8") if each is buffer else x for x, each in pairs]
        return function.formula(*inputs)

    types = [
        "uint8" if each is buffer else used.get(position, "int8")
        for position, each in enumerate(operands)
    ]
    return dataclasses.replace(function, formula=Formula.trace(flipped, types))
