"""Leaving out the channels that add nothing to a convolution's sums.

Training lets many channels of a small network die, and quantizing makes their weights exactly zero.
In floats they are only tiny. Such a channel goes if no finite input could make it count.
"""

import dataclasses

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.evaluate import evaluate
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses

# Dot products take this many bytes at a time.
_FEWEST_CHANNELS = 4
# Thousands of such shares together stay below the last bit of a float32.
_NEGLIGIBLE_SHARE = 2.0**-36


def drop_dead_channels(uses: Uses, step: Step) -> None:
    """The layers that compute them lose them too. The channels that stay fill whole vectors."""
    layer = step.primitive
    if not isinstance(layer, Convolution) or layer.groups > 1 or not step.has_constant_weights:
        return
    weights, sources = step.operands[1].elements.reshape(-1, layer.channels), _sources(uses, step)
    if sources and weights.dtype.name in dtypes.BYTES:
        is_alive = (weights != layer.weight_zero).any(0)
    elif sources and weights.dtype == np.float32 and not layer.in_order:
        is_alive = _counts_in_floats(step, layer, _largest_results(sources))
    else:
        return
    kept = _kept_channels(is_alive, max(uses.machine.lanes, _FEWEST_CHANNELS))
    # A float layer that loses only a few would stop sharing its kernel, for little gain.
    most_kept = layer.channels * 3 // 4 if weights.dtype == np.float32 else layer.channels - 1
    if len(kept) > most_kept:
        return
    x = sources[0].operands[0]
    for source in sources:
        narrowed = _with_outputs(source, x, kept)
        uses.insert_before(step, narrowed)
        (x,) = narrowed.results
    operands = [x, Buffer.constant(weights[:, kept]), *step.operands[2:]]
    narrow_layer = dataclasses.replace(layer, channels=len(kept))
    uses.replace(step, dataclasses.replace(step, primitive=narrow_layer, operands=operands))


def _largest_results(layers: list[Step]) -> Array:
    """The magnitude that each channel can reach after these layers. It may be infinite."""
    largest = np.array(np.finfo(np.float32).max)
    for step in layers:
        formula = step.epilogue and step.epilogue.formula
        weights, bias = (abs(operand.elements) for operand in step.operands[1:3])
        if formula and any(each.op not in ("input", "clamp") for each in formula.instructions):
            return np.array(np.inf)
        assert isinstance(step.primitive, Filter)
        channels = step.primitive.output_channels
        is_depthwise = isinstance(step.primitive, Depthwise)
        shape, terms = ((-1, channels), 0) if is_depthwise else ((channels, -1), 1)
        with np.errstate(all="ignore"):
            largest = weights.reshape(shape).sum(terms) * largest + bias
        if formula:
            largest = np.maximum(abs(evaluate(formula, largest)), abs(evaluate(formula, -largest)))
    return largest


def _counts_in_floats(step: Step, layer: Convolution, largest: Array) -> Array:
    """Whether each channel can change some filter's sum by more than its bias is rounded."""
    weights = step.operands[1].elements.reshape(layer.filters, -1, layer.channels)
    negligible = abs(step.operands[2].elements.reshape(-1, 1)) * _NEGLIGIBLE_SHARE
    with np.errstate(all="ignore"):
        return ~(abs(weights).sum(1) * largest <= negligible).all(0)


def _kept_channels(is_alive: Array, multiple: int) -> Array:
    count = max(ceil_div(int(is_alive.sum()), multiple), 1) * multiple
    return np.sort(np.argsort(~is_alive, kind="stable")[:count])


def _sources(uses: Uses, step: Step) -> list[Step]:
    """The convolution that computes the step's channels for it alone, and any depthwise between."""
    sources: list[Step] = []
    while isinstance(reader := step.primitive, Filter):
        x = step.operands[0]
        source = uses.writer.get(x)
        if source is None or uses.only_reader(x) is not step or x in step.extras or source.extras:
            break
        layer = source.primitive
        if not isinstance(layer, Filter) or not source.has_constant_weights:
            break
        if layer.output_channels != reader.channels:
            break
        sources.insert(0, source)
        if isinstance(layer, Convolution):
            return sources if layer.groups == 1 else []
        step = source
    return []


def _with_outputs(step: Step, x: Buffer, kept: Array) -> Step:
    """The layer on `x`, with only some of its output channels."""
    layer = step.primitive
    if isinstance(layer, Depthwise):
        weights = step.operands[1].elements.reshape(-1, layer.channels)[:, kept]
        layer = dataclasses.replace(layer, channels=len(kept))
    else:
        assert isinstance(layer, Convolution)
        weights = step.operands[1].elements.reshape(layer.filters, -1)[kept]
        layer = dataclasses.replace(layer, filters=len(kept))
    vectors = (operand.elements for operand in step.operands[2:])
    constants = [weights, *(each if each.size == 1 else each[kept] for each in vectors)]
    grid = layer.output_shape
    epilogue = step.epilogue and Map(grid, step.epilogue.formula, (Access(dense_strides(grid)),))
    operands = [x, *map(Buffer.constant, constants)]
    result = Buffer(grid, step.results[0].dtype)
    return Step(layer, operands, [result], step.sources, epilogue=epilogue)
