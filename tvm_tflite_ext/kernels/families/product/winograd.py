"""The two ends of a float 3x3 convolution by Winograd's F(2x2, 3x3).

A patch of 2x2 outputs reads 4x4 inputs. Once those and the weights are transformed, each of the 16
positions takes one product, where the patch would otherwise take 36. In the nest, a patch is a row
and a position is a slab.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.sizes import Size, fixed, highest
from tvm_tflite_ext.ir.product import Product, Runs
from tvm_tflite_ext.kernels.blocks.elements import span
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_layout, input_number, is_output
from tvm_tflite_ext.kernels.blocks.tile import zero_sums
from tvm_tflite_ext.kernels.families.product.finishes import DirectFinish
from tvm_tflite_ext.kernels.families.product.nest import Filters, Slab
from tvm_tflite_ext.kernels.families.product.parts import Band, Job, Panel, TileRows
from tvm_tflite_ext.kernels.families.product.rows import BandRows
from tvm_tflite_ext.kernels.families.product.sources import Source
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import is_below, quotient, unravel
from tvm_tflite_ext.kernels.language.layout import Strides
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View

# The side of a patch's outputs, of the window, and of the patch's inputs.
OUTPUTS = 2
TAPS = 3
INPUTS = OUTPUTS + TAPS - 1
POSITIONS = INPUTS * INPUTS
# The steps down and across from a patch's corner.
_INPUT_OFFSETS = list(itertools.product(range(INPUTS), repeat=2))
_OUTPUT_OFFSETS = list(itertools.product(range(OUTPUTS), repeat=2))
# This position adds to all four outputs alike.
_BIAS_POSITION = _INPUT_OFFSETS.index((1, 1))
# Keeps the patches of a tile out of each other's cache sets.
_SKEW = 16


def patch_grid(product: Product) -> tuple[Size, Size, Size]:
    """How many images there are, and how many patches down and across each."""
    return product.batch, ceil_div(product.y.output, OUTPUTS), ceil_div(product.x.output, OUTPUTS)


def patch_size(channels: int) -> int:
    """The floats of scratch memory that a patch's transformed inputs or sums take."""
    return POSITIONS * channels + _SKEW


def _input_transform(a: Vector, b: Vector, c: Vector, d: Vector) -> Bundle:
    return [tirx.Sub(a, c), tirx.Add(b, c), tirx.Sub(c, b), tirx.Sub(b, d)]


def _output_transform(a: Vector, b: Vector, c: Vector, d: Vector) -> Bundle:
    return [tirx.Add(tirx.Add(a, b), c), tirx.Sub(tirx.Sub(b, c), d)]


def _on_both_axes(code: Code, transform: Callable[..., Bundle], square: Bundle) -> Bundle:
    """`square` is 4x4 and row-major. The result is row-major too."""
    columns = [code.let_all(transform(*square[column::INPUTS])) for column in range(INPUTS)]
    results = []
    for row in zip(*columns, strict=True):
        results += code.let_all(transform(*row))
    return results


def _band_scratch(job: Job, channels: int) -> View:
    """For a band's transformed inputs or sums. `x` counts its patches."""
    size = patch_size(channels)
    memory = job.code.scratch(highest(job.schedule.tiling.band_width) * size, "float32")
    axes = Strides(y=0, x=size, window_row=0, run=0, position=channels, element=1)
    return View(job.code, memory, axes)


def _first_output(code: Code, product: Product, patch: Index) -> Pixel:
    image, down, across = (code.let(each) for each in unravel(patch, patch_grid(product)))
    return Pixel(image, code.let(down * OUTPUTS), code.let(across * OUTPUTS))


class WinogradSource(Source):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._channels = fixed(job.product.channels)
        self._transformed = _band_scratch(job, self._channels)
        self.runs = Runs(rows=1, per_row=1, length=POSITIONS * self._channels)
        self.is_filled_by_slab = False

    def windows(self, band: Band, slab: Slab) -> View:
        return self._transformed.at(element=slab.start)

    def fill(self, band: Band, slab: Slab) -> None:
        for patch in self.code.each(0, band.width):
            output = _first_output(self.code, self.product, band.corner.x + patch)
            self._transform_patch(output, self._transformed.at(x=patch))

    def _transform_patch(self, output: Pixel, target: View) -> None:
        code, product = self.code, self.product
        top, left = output.y - as_index(product.y.before), output.x - as_index(product.x.before)
        corner = code.let(input_number(product, Pixel(output.image, top, left)) * self._channels)

        def pixel(down: int, across: int) -> Place:
            return Place(self.input, input_layout(product).index(corner, y=down, x=across))

        def is_inside(y: Index, x: Index, side: int = 1) -> Expr:
            """Whether a square from there lies inside the image."""
            height, width = product.y.size - (side - 1), product.x.size - (side - 1)
            return tirx.And(is_below(y, height), is_below(x, width))

        with code.when(is_inside(top, left, INPUTS)):
            self._transform_pixels([pixel(*offset) for offset in _INPUT_OFFSETS], target)
        with code.otherwise():
            blank = code.constant(np.zeros(self._channels, np.float32))
            pixels = []
            for down, across in _INPUT_OFFSETS:
                exists = is_inside(top + down, left + across)
                pixels.append(Place(code.either(exists, pixel(down, across), blank)))
            self._transform_pixels(pixels, target)

    def _transform_pixels(self, pixels: list[Place], target: View) -> None:
        code, lanes = self.code, self.schedule.dot.lanes
        for channel, count in chunks(code, self._channels, lanes):
            square = [code.load(memory, start + channel, count, lanes) for memory, start in pixels]
            for position, value in enumerate(_on_both_axes(code, _input_transform, square)):
                target.store(v.part(value, 0, count), element=channel, position=position)


class WinogradFinish(DirectFinish):
    def __init__(self, job: Job, rows: BandRows) -> None:
        super().__init__(job, rows)
        self._sums = _band_scratch(job, job.schedule.panel_filters)

    def compute(self, tile: TileRows, panel: Panel) -> None:
        zeros = zero_sums(self.dot, len(tile.offsets), panel.columns)
        sums = self.rows.multiply(tile, panel, zeros)
        target = self._sums.at(x=tile.x, position=quotient(panel.slab.start, self.schedule.slab))
        for row, totals in enumerate(sums):
            for column, total in enumerate(totals):
                target.store(total, x=row, element=column * self.dot.lanes)

    @contextmanager
    def around(self, band: Band, filters: Filters) -> Iterator[None]:
        yield
        for patch in self.code.each(0, band.width):
            output = _first_output(self.code, self.product, band.corner.x + patch)
            for first, count in chunks(self.code, filters.width, self.dot.lanes):
                sums = self._sums.at(x=patch, element=first)
                self._write_patch(sums, output, filters.start + first, count)

    def _write_patch(self, sums: View, output: Pixel, channel: Index, count: int) -> None:
        """Transforms one vector of channels back."""
        code, product, lanes = self.code, self.product, self.dot.lanes
        square = [sums.read(lanes, position=position) for position in range(POSITIONS)]
        bias = self.channels().bias(quotient(channel, lanes))
        square[_BIAS_POSITION] = code.let(tirx.Add(square[_BIAS_POSITION], bias))
        results = _on_both_axes(code, _output_transform, square)
        for (down, across), result in zip(_OUTPUT_OFFSETS, results, strict=True):
            has_row = is_output(product.y, output.y, OUTPUTS, down)
            has_column = is_output(product.x, output.x, OUTPUTS, across)
            with code.when(has_row), code.when(has_column):
                spans = [span((0, down, across, 0), count)]
                self.writer.write((*output, channel), spans, lanes, [result])
