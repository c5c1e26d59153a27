"""Leaving out the channels that a convolution multiplies only by zeros.

Training lets many channels of a small network die, and quantizing makes their weights exactly zero.
In floats, a dead channel could still pass on a NaN.
"""

import dataclasses

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.access import Access, dense_strides
from tvm_tflite_ext.ir.primitives import Convolution, Depthwise, Filter, Map
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.passes.graph import Uses

# Dot products take this many bytes at a time.
_FEWEST_CHANNELS = 4


def drop_dead_channels(uses: Uses, step: Step) -> None:
    """The layers that compute them lose them too. The channels that stay fill whole vectors."""
    layer = step.primitive
    if not isinstance(layer, Convolution) or layer.groups > 1 or not step.has_constant_weights:
        return
    weights = step.operands[1].elements.reshape(-1, layer.channels)
    if weights.dtype.name not in dtypes.BYTES:
        return
    is_alive = (weights != layer.weight_zero).any(0)
    kept = _kept_channels(is_alive, max(uses.machine.lanes, _FEWEST_CHANNELS))
    sources = _sources(uses, step) if len(kept) < layer.channels else []
    if not sources:
        return
    x = sources[0].operands[0]
    for source in sources:
        narrowed = _with_outputs(source, x, kept)
        uses.insert_before(step, narrowed)
        (x,) = narrowed.results
    operands = [x, Buffer.constant(weights[:, kept]), *step.operands[2:]]
    narrow_layer = dataclasses.replace(layer, channels=len(kept))
    uses.replace(step, dataclasses.replace(step, primitive=narrow_layer, operands=operands))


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
    grid = result_grid(layer)
    assert grid is not None
    epilogue = step.epilogue and Map(grid, step.epilogue.formula, (Access(dense_strides(grid)),))
    operands = [x, *map(Buffer.constant, constants)]
    result = Buffer(grid, step.results[0].dtype)
    return Step(layer, operands, [result], step.sources, epilogue=epilogue)
