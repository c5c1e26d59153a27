"""The loop nest of a gathered convolution.

Without a cache, nothing is gained by bands. So the scratch memory holds one tile's windows, and
pixels are finished in order, which lets the output take the place of the input.

    for each tile of a few pixels:
        gather each pixel's window unless it is one run, and stage it if the dot product asks
        sum what the weights' zero point adds for each pixel, if they have one
        for each panel of filters:
            sums = bias + windows * weights
            rescale the sums, apply the epilogue and store
"""

import numpy as np
from tvm import tirx

from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.kernels.blocks.channels import Channels
from tvm_tflite_ext.kernels.blocks.elements import Writer, epilogue_of, spans_along
from tvm_tflite_ext.kernels.blocks.geometry import Pixel
from tvm_tflite_ext.kernels.blocks.operands import Operand, centered_weights, constant_operand
from tvm_tflite_ext.kernels.blocks.overlap import lead_of
from tvm_tflite_ext.kernels.draft import Draft
from tvm_tflite_ext.kernels.families.gathered import packing, tiling
from tvm_tflite_ext.kernels.families.gathered.windows import Gatherer
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.window_dot import Windows
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import quotient, unravel
from tvm_tflite_ext.kernels.language.loops import Piece, chunks
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Bundle, Index


def gathered_convolution(code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> Draft:
    kernel = _Convolution(code, isa, step, layer, room)
    return Draft(code, kernel.emit, (kernel.tiling, kernel.channels.form))


class _Convolution:
    def __init__(self, code: Code, isa: Isa, step: Step, layer: Convolution, room: int) -> None:
        self.code = code
        self.step = step
        self.layer = layer
        self.source = code.argument(step.operands[0])
        self.tiling = tiling.choose_tiling(isa, layer, self.source.dtype, room)
        self.dot = self.tiling.dot

        stored = constant_operand(step, Operand.WEIGHTS).reshape(layer.filters, -1)
        self.weights = code.constant(packing.pack_weights(self.tiling, stored))
        centered = centered_weights(step, layer).reshape(stored.shape)
        self.channels = Channels(code, isa, step, centered, layer.input_zero)
        # With one axis for all pixels, a result's place takes no division.
        epilogue = epilogue_of(step)
        epilogue = epilogue.regrouped((layer.pixels, layer.filters)) or epilogue
        self.writer = Writer(code, isa, epilogue, [None, *step.extras], step.results[0])

        self.gatherer = Gatherer(code, isa, layer, self.source)
        self.gathered = code.scratch(self.tiling.gathered_elements, self.source.dtype)
        self.staged = code.scratch(self.tiling.staged_words, "int32")

    def emit(self) -> None:
        code = self.code
        is_copied = self.tiling.scratch_bytes > 0
        code.lead = lead_of(self.step, self.layer, self.dot.rows, reads_first=is_copied)
        for pixels in chunks(code, self.layer.pixels, self.dot.rows):
            windows = self._windows(pixels)
            code.finish_reading()
            excesses = self._excesses(windows) if self.layer.weight_zero else []
            for filters in chunks(code, self.layer.filters, self.dot.filters):
                code.keep_rolled()
                self._compute_tile(pixels, filters, windows, excesses)

    def _windows(self, pixels: Piece) -> Windows:
        """Those of a tile, as the dot product takes them."""
        code, length, pitch = self.code, self.tiling.length, self.tiling.pitch
        if self.dot.staged_words:
            windows = Windows(Place(self.staged), pixels.length, length, pitch=0)
            for row in code.each(0, pixels.length):
                code.keep_rolled()
                window = self._as_run(pixels.start + row, Place(self.gathered))
                self.dot.stage(code, self.staged, windows, row, window)
            return windows
        if pitch is not None:
            return Windows(Place(self.source, pixels.start * pitch), pixels.length, length, pitch)
        windows = Windows(Place(self.gathered), pixels.length, length, pitch=length)
        for row in code.each(0, pixels.length):
            code.keep_rolled()
            self._as_run(pixels.start + row, windows.row(row))
        return windows

    def _as_run(self, pixel: Index, spare: Place) -> Place:
        """Where a pixel's window is one run: in the input, or else gathered at `spare`."""
        layer = self.layer
        if self.tiling.pitch is not None:
            return Place(self.source, self.code.let(pixel * self.tiling.pitch))
        position = unravel(pixel, (layer.batch, layer.y.output, layer.x.output))
        self.gatherer.gather(spare, Pixel(*map(self.code.let, position)))
        return spare

    def _excesses(self, windows: Windows) -> Bundle:
        """What the weights' zero point adds to all sums of each pixel."""
        code, layer = self.code, self.layer
        zeros = np.full((1, layer.terms), layer.weight_zero, self.weights.dtype)
        panel = Place(code.constant(packing.pack_weights(self.tiling, zeros)))
        no_bias = v.const(0, "int32", self.dot.lanes)
        sums = self.dot.multiply(code, [no_bias], windows, panel)
        return code.let_all(v.part(total, 0, 1) for (total,) in sums)

    def _compute_tile(
        self, pixels: Piece, filters: Piece, windows: Windows, excesses: Bundle
    ) -> None:
        code, lanes = self.code, self.dot.lanes
        grid = self.writer.function.shape
        spans = spans_along(len(grid), filters.length, lanes)
        first_vector = code.let(quotient(filters.start, lanes))
        vectors = [first_vector + column for column in range(len(spans))]
        biases = [self.channels.bias(vector) for vector in vectors]
        panel = Place(self.weights, packing.panel_start(self.tiling, filters.start))
        sums = self.dot.multiply(code, biases, windows, panel)
        for row, excess in enumerate(excesses):
            sums[row] = [tirx.Sub(total, v.splat(excess, lanes)) for total in sums[row]]

        finishers = [self.channels.finisher(vector) for vector in vectors]
        for column, (finish, span) in enumerate(zip(finishers, spans, strict=True)):
            for row, totals in enumerate(sums):
                origin = (*unravel(pixels.start + row, grid[:-1]), filters.start)
                self.writer.write(origin, [span], lanes, [finish(totals[column])])
