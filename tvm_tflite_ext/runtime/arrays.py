"""Arrays going into and out of an executor."""

from typing import Any

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime.manifest import TensorInfo

_ALIGNMENT = 64


def aligned_zeros(shape: Shape, dtype: str) -> Array:
    size = TensorInfo("", shape, dtype).bytes
    try:
        memory = np.zeros(size + _ALIGNMENT, np.uint8)
    except MemoryError:
        raise ExecutionError(f"there is not enough memory for {size} bytes") from None
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtypes.numpy_type(dtype)).reshape(shape)


def as_input(value: Any, info: TensorInfo) -> Array:
    """`value` in the input's type, where that keeps its meaning."""
    wanted, label = dtypes.numpy_type(info.dtype), f"input {info.name!r} must be {info}"
    try:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError):
        raise ExecutionError(f"{label}, but the value is no rectangular array") from None
    if array.shape != info.shape:
        raise ExecutionError(f"{label}, but has shape {list(array.shape)}")
    if array.dtype == wanted and info.dtype not in dtypes.SUB_BYTE_BITS:
        return array
    if info.dtype == "bfloat16" and array.dtype == np.dtype("V2"):
        return array.view(wanted)  # How .npy files hold it.
    kind = "f" if array.dtype.name == "bfloat16" else array.dtype.kind
    if array.size and kind not in (
        "biufc"
        if wanted.kind == "c"
        else "biuf"
        if dtypes.is_float(info.dtype) or not info.scales
        else "biu"
    ):
        remedy = "; quantize it as round(x / scale) + zero point" if kind == "f" else ""
        raise ExecutionError(f"{label}, but is {array.dtype.name}{remedy}")
    if array.size and wanted.kind in "biu":
        low, high = dtypes.finite_range(info.dtype)
        if kind == "f" and not (np.floor(array) == array).all():
            raise ExecutionError(
                f"{label}, but holds {array.dtype.name} values that are not whole numbers"
            )
        if array.min().item() < low or array.max().item() > high:
            raise ExecutionError(
                f"{label}, within {low} to {high}, but holds {array.min()} to {array.max()}"
            )
    with np.errstate(over="ignore"):
        return array.astype(wanted)


def as_shared(value: Any, info: TensorInfo, writable: bool) -> Array:
    """The very memory of `value`."""
    array = (
        value._array
        if isinstance(value, Tensor)
        else value
        if isinstance(value, np.ndarray)
        else None
    )
    array = np.from_dlpack(value) if array is None and hasattr(value, "__dlpack__") else array
    fits = array is not None and (array.shape, array.dtype) == (
        info.shape,
        dtypes.numpy_type(info.dtype),
    )
    if array is None or not (
        fits
        and array.flags.c_contiguous
        and array.flags.aligned
        and (array.flags.writeable or not writable)
    ):
        raise ExecutionError(
            f"to share its memory, {info.name!r} must be a contiguous{', writable' * writable} array of {info}"
        )
    return array


class Tensor:
    """One of an executor's buffers, with the methods of TVM's NDArray. The next run overwrites it."""

    def __init__(self, array: Array) -> None:
        self._array, self.shape, self.dtype = array, array.shape, array.dtype.name

    def numpy(self) -> Array:
        return self._array.copy()

    asnumpy = numpy

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def copyfrom(self, source: Any) -> "Tensor":
        self._array[...] = as_input(source, TensorInfo("tensor", self.shape, self.dtype))
        return self

    def copyto(self, target: Any) -> Any:
        if tuple(getattr(target, "shape", (-1,))) != self.shape or str(target.dtype) != self.dtype:
            raise ExecutionError(f"the array to fill must be {self.dtype} {list(self.shape)}")
        if isinstance(target, np.ndarray):
            target[...] = self._array
        else:
            target.copyfrom(self._array)
        return target

    def __repr__(self) -> str:
        return f"Tensor({self._array!r})"
