"""Named axes of a flat array.

One `Layout` both packs an array and gives the index of a load from it, so the two cannot disagree:

    layout = Layout(block=2, tap=3, lane=4)
    packed = layout.pack(weights, "tap", ("block", "lane"))  # weights is [3 taps, 7 channels]
    packed[layout.index(block=1, tap=2, lane=0)] == weights[2, 4]
"""

import math

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, fixed, product
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.kernels.language.types import Extent, Index
from tvm_tflite_ext.kernels.language.variables import as_index


class Strides:
    """How many elements a step along each axis moves. Axes may overlap, as windows do."""

    def __init__(self, **strides: Size) -> None:
        self.strides = strides

    def index(self, start: Extent = 0, /, **coordinates: Extent) -> Index:
        """The position that lies `coordinates` past `start`. An axis that is left out is at zero.

        All that is known at compile time is added last, where it becomes a load's displacement.
        """
        position, known = as_index(start), 0
        for axis, coordinate in coordinates.items():
            stride = self.strides[axis]
            if isinstance(coordinate, int) and isinstance(stride, int):
                known += coordinate * stride
            else:
                position = position + as_index(coordinate) * as_index(stride)
        return position + known if known else position


class Layout(Strides):
    """A dense array, given by the size of each axis from the outermost to the innermost."""

    def __init__(self, **sizes: Size) -> None:
        strides = dense_strides(list(sizes.values()))
        super().__init__(**dict(zip(sizes, strides, strict=True)))
        self.sizes = sizes
        self.size = product(sizes.values())

    def number(self, **coordinates: Extent) -> Index:
        """How many positions of the outermost axes come before these, such as a pixel's number."""
        number: Index = 0
        for axis in list(self.sizes)[: len(coordinates)]:
            number = number * as_index(self.sizes[axis]) + as_index(coordinates[axis])
        return number

    def pack(self, array: Array, *axes: str | tuple[str, ...]) -> Array:
        """`array` in this layout, filled up with zeros.

        `axes` name the last axes of `array`. One with several names is split into those, outermost
        first. Any axes before them stay, so that one call can pack a stack of arrays.
        """
        sizes = {name: fixed(size) for name, size in self.sizes.items()}
        splits = [(axis,) if isinstance(axis, str) else axis for axis in axes]
        names = [name for split in splits for name in split]
        stack = array.shape[: array.ndim - len(axes)]
        full_sizes = [math.prod(sizes[name] for name in split) for split in splits]
        array = zero_padded(array, (*stack, *full_sizes))
        array = array.reshape(-1, *(sizes[name] for name in names))
        order = [1 + names.index(name) for name in self.sizes]
        return array.transpose(0, *order).reshape(*stack, fixed(self.size))


def zero_padded(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` at the start of each axis of a larger one."""
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded
