"""Making convolutions equal that differ only in their numbers, so that they share a kernel.

Each layer of a quantized model has its own zero points and scales. Where layers are otherwise the
same, those numbers move out of the code and into constant operands.
"""

import collections
import dataclasses
from collections.abc import Hashable, Sequence

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.formula import Element, Formula, Instruction
from tvm_tflite_ext.ir.primitives import Convolution, Map
from tvm_tflite_ext.ir.program import Buffer, Program, Step

# With fewer products for each result, loading the epilogue's numbers would show in the time.
_FEWEST_TERMS = 128


def equalize_layers(program: Program) -> None:
    families: dict[Hashable, list[Step]] = collections.defaultdict(list)
    for step in program.walk():
        if isinstance(step.primitive, Convolution) and _is_quantized(step):
            families[_without_numbers(step, step.primitive)].append(step)
    for steps in families.values():
        if len(steps) > 1:
            _equalize(steps)


def _is_quantized(step: Step) -> bool:
    return step.operands[0].dtype in dtypes.BYTES and step.has_constant_weights


def _without_numbers(step: Step, layer: Convolution) -> Hashable:
    """Equal for steps that can be made equal."""
    is_padded = layer.y.is_padded or layer.x.is_padded
    if not is_padded:
        # The schedule then folds the zero point into the bias.
        layer = dataclasses.replace(layer, input_zero=0)
    epilogue = step.epilogue
    if epilogue and layer.terms >= _FEWEST_TERMS:
        blanked = Formula(tuple(map(_blanked, epilogue.formula.instructions)))
        epilogue = dataclasses.replace(epilogue, formula=blanked)
    types = tuple(buffer.dtype for buffer in step.reads)
    return dataclasses.replace(step, primitive=layer, epilogue=epilogue).computation, types


def _has_numbers(instruction: Instruction) -> bool:
    """Whether its parameters are numbers that operands can replace."""
    is_known_kind = instruction.op in ("literal", "clamp") and instruction.dtype == "int32"
    return is_known_kind and None not in instruction.params


def _blanked(instruction: Instruction) -> Instruction:
    return instruction._replace(params=()) if _has_numbers(instruction) else instruction


def _equalize(steps: Sequence[Step]) -> None:
    codes = [step.epilogue.formula.instructions for step in steps if step.epilogue]
    differs = [len(set(alike)) > 1 and _has_numbers(alike[0]) for alike in zip(*codes, strict=True)]
    if any(differs):
        for step in steps:
            _load_numbers(step, differs)


def _load_numbers(step: Step, differs: Sequence[bool]) -> None:
    """The epilogue's instructions that `differs` marks take their numbers from one more extra."""
    epilogue = step.epilogue
    assert epilogue is not None
    instructions = epilogue.formula.instructions
    loaded = [each for each, is_so in zip(instructions, differs, strict=True) if is_so]
    numbers = [number for instruction in loaded for number in instruction.params]
    known_inputs = len(epilogue.accesses)

    def with_operands(*elements: Element) -> Element:
        operands = iter(elements[known_inputs:])

        def execute(instruction: Instruction, args: list[Element]) -> Element:
            if instruction not in loaded:
                return Element(instruction.op, instruction.dtype, tuple(args), instruction.params)
            if instruction.op == "literal":
                return next(operands)
            return args[0].call("maximum", next(operands)).call("minimum", next(operands))

        return epilogue.formula.run(elements, execute)

    used = epilogue.formula.input_types
    types = [used.get(position, "int32") for position in range(known_inputs + len(numbers))]
    scalars = [Access((0,) * len(epilogue.shape), offset) for offset in range(len(numbers))]
    formula = Formula.trace(with_operands, types)
    step.epilogue = Map(epilogue.shape, formula, (*epilogue.accesses, *scalars))
    step.extras = [*step.extras, *[Buffer.constant(np.array(numbers, np.int32))] * len(numbers)]
