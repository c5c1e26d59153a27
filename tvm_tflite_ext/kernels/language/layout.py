"""Named axes of a flat array.

One `Layout` both packs an array and gives the index of a load from it, so the two cannot disagree:

    layout = Layout(block=2, tap=3, lane=4)
    packed = layout.pack(weights, "tap", ("block", "lane"))  # weights is [3 taps, 7 channels]
    packed[layout.index(block=1, tap=2, lane=0)] == weights[2, 4]
"""

import math

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.kernels.language.types import Index


class Strides:
    """How many elements a step along each axis moves. Axes may overlap, as windows do."""

    def __init__(self, **strides: int) -> None:
        self.strides = strides

    def index(self, start: Index = 0, /, **coordinates: Index) -> Index:
        """The position that lies `coordinates` past `start`. An axis that is left out is at zero.

        All that is known at compile time is added last, where it becomes a load's displacement.
        """
        known = 0
        for axis, coordinate in coordinates.items():
            if isinstance(coordinate, int):
                known += coordinate * self.strides[axis]
            else:
                start = start + coordinate * self.strides[axis]
        return start + known if known else start


class Layout(Strides):
    """A dense array, given by the size of each axis from the outermost to the innermost."""

    def __init__(self, **sizes: int) -> None:
        strides = dense_strides(list(sizes.values()))
        super().__init__(**dict(zip(sizes, strides, strict=True)))
        self.sizes = sizes
        self.size = math.prod(sizes.values())

    def number(self, **coordinates: Index) -> Index:
        """How many positions of the outermost axes come before these, such as a pixel's number."""
        number: Index = 0
        for axis in list(self.sizes)[: len(coordinates)]:
            number = number * self.sizes[axis] + coordinates[axis]
        return number

    def pack(self, array: Array, *axes: str | tuple[str, ...]) -> Array:
        """`array` in this layout, filled up with zeros.

        `axes` name the last axes of `array`. One with several names is split into those, outermost
        first. Any axes before them stay, so that one call can pack a stack of arrays.
        """
        splits = [(axis,) if isinstance(axis, str) else axis for axis in axes]
        names = [name for split in splits for name in split]
        stack = array.shape[: array.ndim - len(axes)]
        full_sizes = [math.prod(self.sizes[name] for name in split) for split in splits]
        array = zero_padded(array, (*stack, *full_sizes))
        array = array.reshape(-1, *(self.sizes[name] for name in names))
        order = [1 + names.index(name) for name in self.sizes]
        return array.transpose(0, *order).reshape(*stack, self.size)


def zero_padded(array: Array, shape: tuple[int, ...]) -> Array:
    """`array` at the start of each axis of a larger one."""
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(slice(size) for size in array.shape)] = array
    return padded
