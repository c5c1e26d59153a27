"""LiteRT's `TensorBuffer`, in the host's memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.dtypes import Array, FixedShape, aligned_bytes

# What LiteRT reads and writes.
_TYPES = {
    *("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"),
    *("int64", "int32", "int8", "uint8", "bool"),
}


class TensorBuffer:
    """As in LiteRT, reads and writes copy bytes, whatever the buffer's own type is."""

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def of_zeros(cls, shape: FixedShape, dtype: np.dtype[Any]) -> "TensorBuffer":
        return cls(aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape))

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> "TensorBuffer":
        """The buffer has one axis. It shares the array's memory only if that is aligned."""
        _check_array(data_array)
        if not data_array.flags.c_contiguous:
            raise ValueError("data_array must be C-contiguous for zero-copy host-memory binding")
        if data_array.ctypes.data % ALIGNMENT == 0:
            return cls(data_array.reshape(-1))
        copy = cls.of_zeros((data_array.size,), data_array.dtype)
        copy.write(data_array)
        return copy

    @property
    def array(self) -> Array:
        if self._array is None:
            raise ValueError("TensorBuffer has been destroyed")
        return self._array

    def write(self, data_array: Array) -> None:
        _check_array(data_array)
        self._first_bytes(data_array.nbytes, "source")[:] = _bytes_of(data_array)

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        values = np.empty(num_elements, _checked_type(output_dtype))
        _bytes_of(values)[:] = self._first_bytes(values.nbytes, "destination")
        return values

    def _first_bytes(self, count: int, other: str) -> Array:
        if self._array is None:
            raise RuntimeError("TensorBuffer has been destroyed")
        if count > self._array.nbytes:
            sizes = f"{count} bytes and {self._array.nbytes}"
            raise RuntimeError(f"{other} buffer is larger than the tensor buffer: {sizes}")
        return _bytes_of(self._array)[:count]

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}

    def destroy(self) -> None:
        self._array = None


def _bytes_of(array: Array) -> Array:
    return array.ravel().view(np.uint8)


def _check_array(data_array: object) -> None:
    if not isinstance(data_array, np.ndarray):
        raise ValueError("data_array must be a NumPy array")
    _checked_type(data_array.dtype)


def _checked_type(given: DTypeLike) -> np.dtype[Any]:
    try:
        dtype = np.dtype(given)
    except TypeError:
        raise ValueError(f"Unsupported dtype: {given}") from None
    if dtype.name not in _TYPES or not dtype.isnative:
        raise ValueError(f"Unsupported dtype: {dtype}")
    return dtype
