"""A band of a window's input, copied to scratch memory with its padding and in the type that a dot product takes."""

from tvm_tflite_ext.ir.primitives import Filter
from tvm_tflite_ext.kernels.blocks.channels import as_input, input_offset
from tvm_tflite_ext.kernels.blocks.copies import copy, fill
from tvm_tflite_ext.kernels.isa.base import Dot, Isa
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Memory
from tvm_tflite_ext.kernels.language.vectors import Index


class Stage:
    """Holds `height` by `width` padded pixels."""

    def __init__(
        self, code: Code, isa: Isa, dot: Dot, layer: Filter, source: Memory, height: int, width: int
    ) -> None:
        self._code, self._isa, self._dot, self._layer, self._source = code, isa, dot, layer, source
        self._height, self._width = height, width
        self.row_stride = width * layer.channels
        # The last unit of a run may reach past its end, where it meets zero weights.
        self.memory = code.scratch(height * self.row_stride + dot.depth - 1, dot.input_type)

    def load(self, image: Index, top: Index, left: Index) -> None:
        """`top` and `left` count from the corner of the padding."""
        code, isa, layer, channels = self._code, self._isa, self._layer, self._layer.channels
        blank = layer.input_zero + input_offset(self._source.dtype, self._dot)
        start = left - layer.x.before
        before = v.least(v.greatest(-start, 0), self._width) if layer.x.before else 0
        stop = code.let(v.greatest(v.least(layer.x.size - start, self._width), before))
        for row in code.each(0, self._height):
            y, to = code.let(top + row - layer.y.before), code.let(row * self.row_stride)
            with code.when(v.is_below(y, layer.y.size)):
                origin = ((image * layer.y.size + y) * layer.x.size + start + before) * channels
                fill(code, isa, (self.memory, to), before * channels, blank)
                target, count = (self.memory, to + before * channels), (stop - before) * channels
                copy(
                    code,
                    isa,
                    target,
                    (self._source, origin),
                    count,
                    lambda vector: as_input(vector, self._dot),
                )
                if layer.x.is_padded:
                    fill(
                        code,
                        isa,
                        (self.memory, to + stop * channels),
                        (self._width - stop) * channels,
                        blank,
                    )
            if layer.y.is_padded:
                with code.otherwise():
                    fill(code, isa, (self.memory, to), self.row_stride, blank)
