"""Folding into a filter what is done to its sums: adding a constant, and rescaling integers."""

import dataclasses
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.sizes import are_fixed, fixed
from tvm_tflite_ext.ir.access import regroup
from tvm_tflite_ext.ir.formula import Element, Instruction
from tvm_tflite_ext.ir.patterns import Match, Pattern, matches
from tvm_tflite_ext.ir.primitives import Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses, merged_sources
from tvm_tflite_ext.passes.maps import Read, map_of


class _Finish(NamedTuple):
    """A map, which alone reads a filter's sums, at the position `sums` of its formula."""

    layer: Step
    grid: Shape
    step: Step
    function: Map
    sums: int


def fold_bias(uses: Uses, step: Step) -> None:
    """The filter's sums then start from the constant."""
    finish = _finish_of(uses, step)
    if finish is None or not _lacks_bias(finish.layer):
        return
    position, found = _only_use(finish, ("add", "sums", "bias"))
    bias = _per_channel(finish, found["bias"]) if found else None
    if bias is not None:
        x, weights, _ = finish.layer.operands
        operands = [x, weights, Buffer.constant(bias)]
        _fold(uses, finish, position, dataclasses.replace(finish.layer, operands=operands))


def fold_rescaling(uses: Uses, step: Step) -> None:
    """A filter's kernel knows the range of each sum, and so has shorter forms than a formula."""
    finish = _finish_of(uses, step)
    if finish is None:
        return
    position, found = _only_use(finish, ("rescale_sum", "sums", "multiplier", "shift"))
    if not found:
        return
    rescaling = _instruction(finish, position)
    factors = [_per_channel(finish, found[name]) for name in ("multiplier", "shift")]
    constants = [Buffer.constant(factor) for factor in factors if factor is not None]
    if len(constants) == len(factors):
        layer = finish.layer.primitive
        assert isinstance(layer, Filter)
        rescaled = dataclasses.replace(layer, rescaled=True, rectified=rescaling.params[0])
        operands = [*finish.layer.operands, *constants]
        _fold(uses, finish, position, Step(rescaled, operands, [], finish.layer.sources))


def _finish_of(uses: Uses, step: Step) -> _Finish | None:
    function = step.primitive
    if not isinstance(function, Map) or function.formula.is_copy:
        return None
    for position, instruction in enumerate(function.formula.instructions):
        if instruction.op != "input":
            continue
        (number,) = instruction.params
        sums = step.operands[number]
        layer = uses.writer.get(sums)
        if layer is None or not isinstance(layer.primitive, Filter):
            continue
        is_only_reader = uses.only_reader(sums) is step and step.operands.count(sums) == 1
        is_in_order = function.accesses[number].is_identity(function.shape, sums.size)
        if is_only_reader and is_in_order and not layer.epilogue and not layer.primitive.rescaled:
            return _Finish(layer, layer.primitive.output_shape, step, function, position)
    return None


def _lacks_bias(step: Step) -> bool:
    """Whether the filter's order of additions is free, and its bias is zero."""
    assert isinstance(step.primitive, Filter)
    bias = step.operands[2].data
    return not step.primitive.in_order and bias is not None and not bias.any()


def _instruction(finish: _Finish, position: int) -> Instruction:
    return finish.function.formula.instructions[position]


def _only_use(finish: _Finish, pattern: Pattern) -> tuple[int, Match | None]:
    """The position of the first instruction that reads the sums, and its match if no other does."""
    formula = finish.function.formula
    first, *others = (
        at for at, each in enumerate(formula.instructions) if finish.sums in each.args
    )
    fitting = (found for found in matches(formula, pattern, first) if found["sums"] == finish.sums)
    return first, None if others else next(fitting, None)


def _per_channel(finish: _Finish, position: int) -> Array | None:
    """An instruction's value in each channel, if it is a constant that depends on nothing else."""
    instruction, grid = _instruction(finish, position), finish.grid
    channels = fixed(grid[-1])
    if instruction.op == "literal":
        return np.full(channels, instruction.params[0], instruction.dtype)
    if instruction.op != "input":
        return None
    (number,) = instruction.params
    values = finish.step.operands[number].data
    access = regroup(finish.function.shape, finish.function.accesses[number], grid)
    if values is None or access is None or any(access.strides[:-1]):
        return None
    stride = access.strides[-1]
    if not are_fixed([access.offset] if isinstance(stride, tuple) else [access.offset, stride]):
        return None
    return np.broadcast_to(access.read(values, grid).reshape(-1), channels)


def _fold(uses: Uses, finish: _Finish, position: int, layer: Step) -> None:
    """`layer` takes the filter's place, and gives what the instruction at `position` did."""
    step, formula = finish.step, finish.function.formula
    if position == len(formula.instructions) - 1:
        sources = merged_sources(finish.layer, step)
        uses.replace(step, dataclasses.replace(layer, results=step.results, sources=sources))
        return
    uses.replace(finish.layer, dataclasses.replace(layer, results=finish.layer.results))
    folded = formula.instructions[position]
    (sums_number,) = _instruction(finish, finish.sums).params

    def rest(*inputs: Element) -> Element:
        def rebuild(instruction: Instruction, args: list[Element]) -> Element:
            if instruction is folded:
                return inputs[sums_number]
            return Element(instruction.op, instruction.dtype, tuple(args), instruction.params)

        return formula.run(inputs, rebuild)

    reads = list(map(Read, step.operands, finish.function.accesses))
    function, operands = map_of(finish.function.shape, rest, reads)
    uses.replace(step, Step(function, operands, step.results, step.sources))
