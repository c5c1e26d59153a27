"""Folding a PAD into the filter that reads it."""

import dataclasses

from tvm_tflite_ext.ir.primitives import Filter, Pad
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses


def fold_padding(uses: Uses, step: Step) -> None:
    layer = step.primitive
    producer = uses.writer.get(step.operands[0]) if isinstance(layer, Filter) else None
    if (
        not isinstance(layer, Filter)
        or producer is None
        or not isinstance(pad := producer.primitive, Pad)
    ):
        return
    is_spatial = len(pad.shape) == 4 and not any(
        widths[axis] for widths in (pad.before, pad.after) for axis in (0, 3)
    )
    if (
        is_spatial
        and pad.value == layer.input_zero
        and producer.results[0].shape == (layer.batch, layer.y.size, layer.x.size, layer.channels)
    ):
        y, x = (
            axis._replace(size=pad.shape[i], before=axis.before + pad.before[i])
            for i, axis in ((1, layer.y), (2, layer.x))
        )
        operands, sources = (
            [producer.operands[0], *step.operands[1:]],
            (*producer.sources, *step.sources),
        )
        uses.replace(
            step,
            dataclasses.replace(
                step,
                primitive=dataclasses.replace(layer, y=y, x=x),
                operands=operands,
                sources=sources,
            ),
        )
