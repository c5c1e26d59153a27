"""Letting a filter's result take the place of the input that it has finished with."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import fixed
from tvm_tflite_ext.ir.primitives import Filter, Sweep
from tvm_tflite_ext.ir.program import Step


def lead_of(step: Step, layer: Filter, tile_pixels: int, reads_first: bool) -> int | None:
    """How many bytes before the input the result has to start, if that is the same in every run.

    The kernel finishes its pixels in order, at most `tile_pixels` at a time. If it `reads_first`,
    a tile has all of its input before it writes.
    """
    if layer.symbols:
        return None
    images = np.arange(fixed(layer.batch))[:, None, None]
    rows = images * fixed(layer.y.size) + _window_starts(layer.y)[:, None]
    first_read = (rows * fixed(layer.x.size) + _window_starts(layer.x)).reshape(-1)
    # Under padding, a later window can start before an earlier one.
    first_needed = np.minimum.accumulate(first_read[::-1])[::-1]

    pixels = np.arange(len(first_needed))
    written = pixels if reads_first else np.minimum(pixels + tile_pixels, len(pixels))
    written_bytes = written * step.results[0].bytes_of(layer.output_channels)
    finished_bytes = first_needed * step.operands[0].bytes_of(layer.channels)
    return int((written_bytes - finished_bytes).max(initial=0))


def _window_starts(axis: Sweep) -> Array:
    """No window reads an input before its own of these."""
    starts = np.arange(fixed(axis.output)) * axis.stride - fixed(axis.before)
    return starts.clip(0, fixed(axis.size) - 1)
