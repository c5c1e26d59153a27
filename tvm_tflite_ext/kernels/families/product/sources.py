"""Where a band's inputs come from. A producer that fills the band would be one more source."""

import functools

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.product import Runs
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_layout, input_number
from tvm_tflite_ext.kernels.blocks.storage import converted
from tvm_tflite_ext.kernels.families.product.nest import Slab
from tvm_tflite_ext.kernels.families.product.parts import Band, Job
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Register
from tvm_tflite_ext.kernels.language.indices import greatest, is_below, least
from tvm_tflite_ext.kernels.language.layout import Layout, Strides
from tvm_tflite_ext.kernels.language.memory import Place
from tvm_tflite_ext.kernels.language.types import Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View


class Source:
    """This one reads the input where it lies."""

    def __init__(self, job: Job) -> None:
        self.code, step, self.product, self.schedule = job
        self.input = job.code.argument(step.operands[0])
        self.runs: Runs = job.product.runs
        # Whether a band is filled again for each slab.
        self.is_filled_by_slab = bool(job.schedule.slab)

    def fill(self, band: Band, slab: Slab) -> None:
        """Makes the band's inputs ready."""

    def terms(self) -> Extent:
        """How many each run of the band that was filled has."""
        return self.runs.length

    def weights_unit(self, unit: Index) -> Index:
        """Which of the weights a unit of the inputs meets."""
        return unit

    def windows(self, band: Band, slab: Slab) -> View:
        """The inputs by pixel of the band, and by place in its window: row, run and element."""
        windows = View(self.code, self.input, self._axes(input_layout(self.product)))
        image, y, x = band.corner
        return windows.at(image=image, y=y, x=x, group=band.group, element=slab.start)

    def _axes(self, layout: Layout) -> Strides:
        product, row, pixel = self.product, layout.strides["y"], layout.strides["x"]
        return Strides(
            image=layout.strides["image"],
            y=product.y.stride * row,
            x=product.x.stride * pixel,
            group=product.group_channels,
            window_row=product.y.dilation * row,
            run=product.x.dilation * pixel,
            element=1,
        )


class NonzeroSource(Source):
    """Lists the inputs of a single pixel that are not zero, so that fewer weights are read."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._values = job.code.scratch(self.runs.length, "float32")
        self._places = job.code.scratch(self.runs.length, "int32")
        self._count = Register(job.code, 0)

    def fill(self, band: Band, slab: Slab) -> None:
        """A zero is overwritten by the next input, so no branch depends on the data."""
        self._count.set(0)
        for place in self.code.each(0, slab.length):
            value, count = self.code.load(self.input, place, 1), self._count.get()
            self.code.store(self._values, count, value)
            self.code.store(self._places, count, v.index_expr(place))
            self._count.set(count + v.cast(v.is_nonzero(v.bits(value, "int32")), "int32"))

    def terms(self) -> Extent:
        return self._count.get()

    def weights_unit(self, unit: Index) -> Index:
        return self._places.load(unit)

    def windows(self, band: Band, slab: Slab) -> View:
        return View(self.code, self._values, self._axes(input_layout(self.product)))


class StagedSource(Source):
    """Copies a band's input to scratch memory, with its padding and in the dot product's type."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        product, schedule, dot = job.product, job.schedule, job.schedule.dot
        height = product.y.span(schedule.tiling.band_height)
        width = product.x.span(schedule.tiling.band_width)
        self._height, self._width = as_index(height), as_index(width)
        channels = schedule.slab or product.channels
        self._layout = Layout(image=1, y=highest(height), x=highest(width), channel=channels)
        # The last unit of a run may reach past its end, where it meets zero weights.
        self._stage = job.code.scratch(self._layout.size + dot.depth - 1, dot.input_type)

    def windows(self, band: Band, slab: Slab) -> View:
        return View(self.code, self._stage, self._axes(self._layout)).at(group=band.group)

    def fill(self, band: Band, slab: Slab) -> None:
        code, product = self.code, self.product
        top = band.corner.y * product.y.stride - as_index(product.y.before)
        left = band.corner.x * product.x.stride - as_index(product.x.before)
        # The columns of the stage that lie inside the input.
        first = least(greatest(-left, 0), self._width) if product.x.before else 0
        stop = code.let(greatest(least(as_index(product.x.size) - left, self._width), first))
        for row in code.each(0, self._height):
            y = code.let(top + row)
            staged = View(code, self._stage, self._layout).at(y=row)
            with code.when(is_below(y, product.y.size)):
                self._pad(staged, 0, first)
                self._copy(staged, Pixel(band.corner.image, y, left), first, stop, slab)
                if product.x.is_padded:
                    self._pad(staged, stop, self._width - stop)
            if product.y.is_padded:
                with code.otherwise():
                    self._pad(staged, 0, self._width)

    def _copy(self, row: View, leftmost: Pixel, first: Index, stop: Index, slab: Slab) -> None:
        """Copies columns `first` to `stop - 1` of a row, whose column zero is `leftmost`."""
        code, isa, channels = self.code, self.schedule.isa, as_index(self.product.channels)
        offset = self.schedule.input_offset
        convert = functools.partial(converted, dtype=self._stage.dtype, offset=offset)

        def source(column: Index) -> Place:
            pixel = input_number(self.product, leftmost) + column
            return Place(self.input, pixel * channels + slab.start)

        if not self.schedule.slab:
            copy(code, isa, row.place(x=first), source(first), (stop - first) * channels, convert)
            return
        for column in code.each(first, stop):
            copy(code, isa, row.place(x=column), source(column), slab.length, convert)

    def _pad(self, row: View, first: Index, pixels: Index) -> None:
        count = pixels * as_index(self.product.channels)
        blank = self.product.input_zero + self.schedule.input_offset
        fill(self.code, self.schedule.isa, row.place(x=first), count, blank)
