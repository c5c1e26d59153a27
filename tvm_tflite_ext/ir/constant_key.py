"""The one meaning of "the same constant": the same type, and the same bits in the same order."""

import numpy as np

from tvm_tflite_ext.base.dtypes import Array

_SAMPLED_ELEMENTS = 251


class ConstantKey:
    """An array as a key. Its hash reads only a sample, so most arrays are never read whole."""

    def __init__(self, array: Array) -> None:
        self._array = array
        sample = array.flat[:: array.size // _SAMPLED_ELEMENTS + 1]
        self._summary = array.dtype.name, array.size, sample.tobytes()

    def __hash__(self) -> int:
        return hash(self._summary)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ConstantKey) or self._summary != other._summary:
            return False
        ours, theirs = bytes_of(self._array), bytes_of(other._array)
        is_same_memory = ours.ctypes.data == theirs.ctypes.data
        return is_same_memory or np.array_equal(ours, theirs)


def bytes_of(array: Array) -> Array:
    """The elements in their order, as flat uint8. A contiguous array is not copied."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
