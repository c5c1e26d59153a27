"""A band's input, copied to scratch memory with its padding and in the dot product's type."""

import functools

from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.ir.primitives import Convolution
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.blocks.geometry import Pixel, input_number
from tvm_tflite_ext.kernels.blocks.operands import as_input, converted_zero
from tvm_tflite_ext.kernels.families.convolution.tiling import Band
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.dot import Dot
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, is_below, least
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.types import Index
from tvm_tflite_ext.kernels.language.variables import as_index
from tvm_tflite_ext.kernels.language.view import View


class Stage:
    def __init__(
        self, code: Code, isa: Isa, dot: Dot, layer: Convolution, source: Memory, band: Band
    ) -> None:
        self._code = code
        self._isa = isa
        self._layer = layer
        self._source = source
        self._convert = functools.partial(as_input, dot=dot)
        self._blank = converted_zero(layer, source.dtype, dot)
        height, width = layer.y.span(band.height), layer.x.span(band.width)
        self._height, self._width = as_index(height), as_index(width)
        self.layout = Layout(y=highest(height), x=highest(width), channel=layer.channels)
        # The last unit of a run may reach past its end, where it meets zero weights.
        self.memory = code.scratch(self.layout.size + dot.depth - 1, dot.input_type)

    def load(self, corner: Pixel) -> None:
        """Stage the input of the band whose first output is `corner`."""
        code, layer = self._code, self._layer
        top = corner.y * layer.y.stride
        left = corner.x * layer.x.stride - as_index(layer.x.before)
        # The columns of the stage that lie inside the input.
        first = least(greatest(-left, 0), self._width) if layer.x.before else 0
        stop = code.let(greatest(least(as_index(layer.x.size) - left, self._width), first))
        for row in code.each(0, self._height):
            y = code.let(top + row - as_index(layer.y.before))
            staged = View(code, self.memory, self.layout).at(y=row)
            with code.when(is_below(y, layer.y.size)):
                self._pad(staged, 0, first)
                self._copy(staged, Pixel(corner.image, y, left), first, stop)
                if layer.x.is_padded:
                    self._pad(staged, stop, self._width - stop)
            if layer.y.is_padded:
                with code.otherwise():
                    self._pad(staged, 0, self._width)

    def _copy(self, row: View, leftmost: Pixel, first: Index, stop: Index) -> None:
        """Columns `first` to `stop - 1` of a row, whose column zero stands for `leftmost`."""
        channels = self._layer.channels
        target = Place(self.memory, row.index(x=first))
        source = Place(self._source, (input_number(self._layer, leftmost) + first) * channels)
        copy(self._code, self._isa, target, source, (stop - first) * channels, self._convert)

    def _pad(self, row: View, first: Index, pixels: Index) -> None:
        target = Place(self.memory, row.index(x=first))
        fill(self._code, self._isa, target, pixels * self._layer.channels, self._blank)
