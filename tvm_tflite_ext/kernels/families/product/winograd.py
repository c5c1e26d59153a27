"""The two ends of a 3x3 convolution by Winograd's method.

A patch of 2x2 outputs reads 4x4 inputs. Once those and the weights are transformed, each of the 16
positions takes one product, where the patch would otherwise take 36. A patch of 4x4 outputs takes
36 in place of 144. In the nest, a patch is a row and a position is a slab.

The small patch needs only sums and differences, so it is exact in integers. Its weights are then
doubled along each axis to be whole, and its results are four times too large.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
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

TAPS = 3
# The large patch interpolates at zero, at plus and minus these two points, and at infinity.
# Their product is one, which keeps the error near that of the small patch.
NEAR, FAR = 0.5**0.5, 2**0.5
# Keeps the patches of a tile out of each other's cache sets.
_SKEW = 16


def positions_of(patch: int) -> int:
    """How many inputs a patch with that side reads."""
    return (patch + TAPS - 1) ** 2


def patch_grid(product: Product, patch: int) -> tuple[Size, Size, Size]:
    """How many images there are, and how many patches down and across each."""
    return product.batch, ceil_div(product.y.output, patch), ceil_div(product.x.output, patch)


def patch_size(patch: int, channels: int) -> int:
    """The elements of scratch memory that a patch's transformed inputs or sums take."""
    return positions_of(patch) * channels + _SKEW


def _plus(a: Vector, factor: float, b: Vector) -> Vector:
    return v.add_product(a, v.like(b, factor), b, in_order=False)


def _input_transform(code: Code, inputs: Sequence[Vector]) -> Bundle:
    if len(inputs) == 4:
        a, b, c, d = inputs
        return [tirx.Sub(a, c), tirx.Add(b, c), tirx.Sub(c, b), tirx.Sub(b, d)]
    ends = [
        _plus(tirx.Add(a, c), -(NEAR**2 + FAR**2), b) for a, b, c in (inputs[::2], inputs[1::2])
    ]
    middles = []
    for point, other in ((NEAR, FAR), (FAR, NEAR)):
        even, odd = (code.let(_plus(inputs[at + 2], -(other**2), inputs[at])) for at in (2, 1))
        middles += [_plus(even, point, odd), _plus(even, -point, odd)]
    return [ends[0], *middles, ends[1]]


def _output_transform(code: Code, sums: Sequence[Vector]) -> Bundle:
    first, *middles, last = sums
    evens = code.let_all(map(tirx.Add, middles[::2], middles[1::2]))
    odds = code.let_all(map(tirx.Sub, middles[::2], middles[1::2]))
    if len(sums) == 4:
        return [tirx.Add(first, evens[0]), tirx.Sub(odds[0], last)]

    def weighted(power: int, near: Vector, far: Vector) -> Vector:
        return _plus(tirx.Mul(near, v.like(near, NEAR**power)), FAR**power, far)

    total = tirx.Add(tirx.Add(first, evens[0]), evens[1])
    return [total, weighted(1, *odds), weighted(2, *evens), tirx.Add(weighted(3, *odds), last)]


def _on_both_axes(
    code: Code, transform: Callable[[Code, Sequence[Vector]], Bundle], square: Bundle
) -> Bundle:
    """`square` is row-major, and so is the result."""
    side = math.isqrt(len(square))
    columns = [code.let_all(transform(code, square[column::side])) for column in range(side)]
    results = []
    for row in zip(*columns, strict=True):
        results += code.let_all(transform(code, row))
    return results


def _band_scratch(job: Job, channels: int, dtype: str) -> View:
    """For a band's transformed inputs or sums. `x` counts its patches."""
    size = patch_size(job.schedule.patch, channels)
    memory = job.code.scratch(highest(job.schedule.tiling.band_width) * size, dtype)
    axes = Strides(y=0, x=size, window_row=0, run=0, position=channels, element=1)
    return View(job.code, memory, axes)


def _first_output(job: Job, number: Index) -> Pixel:
    code, product, side = job.code, job.product, job.schedule.patch
    image, down, across = (code.let(each) for each in unravel(number, patch_grid(product, side)))
    return Pixel(image, code.let(down * side), code.let(across * side))


class WinogradSource(Source):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._job, self._channels = job, fixed(job.product.channels)
        self._transformed = _band_scratch(job, self._channels, job.schedule.dot.input_type)
        terms = positions_of(job.schedule.patch) * self._channels
        self.runs = Runs(rows=1, per_row=1, length=terms)
        self.is_filled_by_slab = False

    def windows(self, band: Band, slab: Slab) -> View:
        return self._transformed.at(element=slab.start)

    def fill(self, band: Band, slab: Slab) -> None:
        for patch in self.code.each(0, band.width):
            output = _first_output(self._job, band.corner.x + patch)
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

        side = self.schedule.patch + TAPS - 1
        offsets = list(itertools.product(range(side), repeat=2))
        with code.when(is_inside(top, left, side)):
            self._transform_pixels([pixel(*offset) for offset in offsets], target)
        with code.otherwise():
            blank = code.constant(np.full(self._channels, product.input_zero, self.input.dtype))
            pixels = []
            for down, across in offsets:
                exists = is_inside(top + down, left + across)
                pixels.append(Place(code.either(exists, pixel(down, across), blank)))
            self._transform_pixels(pixels, target)

    def _transform_pixels(self, pixels: list[Place], target: View) -> None:
        code, dot = self.code, self.schedule.dot
        lanes = dot.operand_size
        for channel, count in chunks(code, self._channels, lanes):
            square = [code.load(memory, start + channel, count, lanes) for memory, start in pixels]
            square = [v.cast(vector, dot.input_type) for vector in square]
            for position, value in enumerate(_on_both_axes(code, _input_transform, square)):
                target.store(v.part(value, 0, count), element=channel, position=position)


class WinogradFinish(DirectFinish):
    def __init__(self, job: Job, rows: BandRows) -> None:
        super().__init__(job, rows)
        self._job = job
        self._sums = _band_scratch(job, job.schedule.panel_filters, self.dot.sum_type)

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
            output = _first_output(self._job, band.corner.x + patch)
            for first, count in chunks(self.code, filters.width, self.dot.lanes):
                sums = self._sums.at(x=patch, element=first)
                self._write_patch(sums, output, filters.start + first, count)

    def _write_patch(self, sums: View, output: Pixel, channel: Index, count: int) -> None:
        """Transforms one vector of channels back."""
        code, product, lanes, side = self.code, self.product, self.dot.lanes, self.schedule.patch
        square = [sums.read(lanes, position=position) for position in range(positions_of(side))]
        totals = _on_both_axes(code, _output_transform, square)
        if self.dot.sum_type == "int32":
            totals = [tirx.RShift(total, v.like(total, 2)) for total in totals]
        channels, vector = self.channels(), quotient(channel, lanes)
        bias, finish = channels.bias(vector), channels.finisher(vector)
        results = [finish(tirx.Add(total, bias)) for total in totals]
        offsets = list(itertools.product(range(side), repeat=2))
        spans = [span((0, down, across, 0), count) for down, across in offsets]
        if not product.y.output % side and not product.x.output % side:
            self.writer.write((*output, channel), spans, lanes, results)
            return
        for (down, across), place, result in zip(offsets, spans, results, strict=True):
            has_row = is_output(product.y, output.y, side, down)
            with code.when(has_row), code.when(is_output(product.x, output.x, side, across)):
                self.writer.write((*output, channel), [place], lanes, [result])
