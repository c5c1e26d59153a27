"""The memory of an executor's inputs and outputs."""

import math
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.runtime.arrays import aligned_zeros
from tvm_tflite_ext.runtime.manifest import TensorInfo


class Buffer:
    """A tensor whose shape varies lies at the start of `memory`, and has the shape in `sizes`.

    Any other is all of `memory`. That is `own_memory`, or else an array of the caller's.
    """

    def __init__(self, info: TensorInfo, shape: FixedShape) -> None:
        self.info = info
        self.varies = info.varies
        self.sizes = np.array(shape, np.int32)
        room = (info.bytes // dtypes.item_size(info.dtype),) if self.varies else shape
        self.memory = self.own_memory = aligned_zeros(room, info.dtype)

    @staticmethod
    def for_input(info: TensorInfo) -> "Buffer":
        return Buffer(info, info.largest_shape)

    @staticmethod
    def for_output(info: TensorInfo) -> "Buffer":
        return Buffer(info, empty_shape(info))

    @property
    def array(self) -> Array:
        if not self.varies:
            return self.memory
        return self._start_of(self.memory, tuple(self.sizes.tolist()))

    def fill_own(self, array: Array) -> None:
        own = self._start_of(self.own_memory, array.shape) if self.varies else self.own_memory
        own[...] = array

    @staticmethod
    def _start_of(memory: Array, shape: FixedShape) -> Array:
        return memory.reshape(-1)[: math.prod(shape)].reshape(shape)


class Buffers(NamedTuple):
    """The inputs and outputs of the signature with this index."""

    signature: int
    inputs: list[Buffer]
    outputs: list[Buffer]


def empty_shape(info: TensorInfo) -> FixedShape:
    """Until a run has succeeded, a size that only a run can tell is 0."""
    return tuple(max(size, 0) if isinstance(size, int) else 0 for size in info.shape)
