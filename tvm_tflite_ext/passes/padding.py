"""Folding a PAD into the filter that reads it."""

import dataclasses

from tvm_tflite_ext.base.sizes import lowest
from tvm_tflite_ext.ir.primitives import Filter, Pad
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses, merged_sources


def fold_padding(uses: Uses, step: Step) -> None:
    layer = step.primitive
    if not isinstance(layer, Filter):
        return
    producer = uses.writer.get(step.operands[0])
    if producer is None or not isinstance(producer.primitive, Pad):
        return
    pad = producer.primitive
    # A reshape may lie between the two.
    if pad.padded_shape != layer.input_shape or pad.value != layer.input_zero:
        return
    batch, height, width, channels = pad.shape
    if (batch, channels) != (layer.batch, layer.channels):
        return
    # A filter's kernel may count on a pixel to read whenever it has a result.
    if lowest(height * width) <= 0:
        return
    _, top, left, _ = pad.before
    y = layer.y._replace(size=height, before=layer.y.before + top)
    x = layer.x._replace(size=width, before=layer.x.before + left)
    folded = dataclasses.replace(
        step,
        primitive=dataclasses.replace(layer, y=y, x=x),
        operands=[producer.operands[0], *step.operands[1:]],
        sources=merged_sources(producer, step),
    )
    uses.replace(step, folded)
