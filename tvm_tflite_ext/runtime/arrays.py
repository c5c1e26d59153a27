"""Arrays going into and out of an executor."""

import math
from typing import Any, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.manifest import TensorInfo

# A NumPy array, a nested list, or another library's tensor.
TensorLike: TypeAlias = Any

# NumPy's letters for kinds of numbers.
_INTEGER_KINDS, _REAL_KINDS, _ALL_KINDS = "biu", "biuf", "biufc"


def aligned_zeros(shape: FixedShape, dtype: str) -> Array:
    """Large ones take memory only once they are written."""
    size = math.prod(shape) * dtypes.item_size(dtype)
    try:
        memory = dtypes.aligned_bytes(size)
    except MemoryError:
        raise ExecutionError(f"there is not enough memory for {size} bytes") from None
    return memory.view(dtypes.numpy_type(dtype)).reshape(shape)


def as_input(value: TensorLike, info: TensorInfo, role: str = "input") -> Array:
    """`value` in the type of an input or state, where that keeps its meaning."""
    wanted = dtypes.numpy_type(info.dtype)
    try:
        array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    except (ValueError, TypeError):
        raise _wrong_value(role, info, "but the value is no rectangular array") from None
    if array.shape != info.shape and not input_shapes.fits(array.shape, info):
        remedy = input_shapes.remedy(array.shape, info)
        raise _wrong_value(role, info, f"but has shape {list(array.shape)}{remedy}")
    if array.dtype == wanted and info.dtype not in dtypes.SUB_BYTE_BITS:
        return array
    if info.dtype == "bfloat16" and array.dtype == np.dtype("V2"):
        return array.view(wanted)  # How .npy files hold it.
    if array.size:
        _check_values(array, info, role)
    with np.errstate(over="ignore"):
        return array.astype(wanted)


def _check_values(array: Array, info: TensorInfo, role: str) -> None:
    kind = "f" if array.dtype.name == "bfloat16" else array.dtype.kind
    if kind not in _accepted_kinds(info):
        remedy = "; quantize it as round(x / scale) + zero point" if kind == "f" else ""
        raise _wrong_value(role, info, f"but is {array.dtype.name}{remedy}")
    if dtypes.numpy_type(info.dtype).kind not in _INTEGER_KINDS:
        return
    if kind == "f" and not (np.floor(array) == array).all():
        raise _wrong_value(
            role, info, f"but holds {array.dtype.name} values that are not whole numbers"
        )
    low, high = dtypes.finite_range(info.dtype)
    least, most = array.min(), array.max()
    if least.item() < low or most.item() > high:
        raise _wrong_value(role, info, f"within {low} to {high}, but holds {least} to {most}")


def _accepted_kinds(info: TensorInfo) -> str:
    if dtypes.numpy_type(info.dtype).kind == "c":
        return _ALL_KINDS
    is_quantized = bool(info.scales) and not dtypes.is_float(info.dtype)
    return _INTEGER_KINDS if is_quantized else _REAL_KINDS


def _wrong_value(role: str, info: TensorInfo, problem: str) -> ExecutionError:
    return ExecutionError(f"{role} {info.name!r} must be {info}, {problem}")


def as_shared(value: TensorLike, info: TensorInfo, writable: bool) -> Array:
    """The very memory of `value`."""
    array = _memory_of(value)
    if array is None or not _can_share(array, info, writable):
        needs = "contiguous, writable" if writable else "contiguous"
        form = f"a {needs} array of {info}"
        raise ExecutionError(f"to share its memory, {info.name!r} must be {form}")
    return array


def _memory_of(value: TensorLike) -> Array | None:
    if isinstance(value, Tensor):
        return value._array
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    return None


def _can_share(array: Array, info: TensorInfo, writable: bool) -> bool:
    if not input_shapes.fits(array.shape, info) or array.dtype != dtypes.numpy_type(info.dtype):
        return False
    if writable and not array.flags.writeable:
        return False
    return array.flags.c_contiguous and array.flags.aligned


class Tensor:
    """An executor's buffer, with the methods of TVM's NDArray. The next run overwrites it."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.shape = array.shape

    @property
    def dtype(self) -> str:
        return self._array.dtype.name

    def numpy(self) -> Array:
        return self._array.copy()

    asnumpy = numpy

    def view(self) -> Array:
        """The buffer itself."""
        return self._array

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype)

    def __dlpack__(self, **options: Any) -> object:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def copyfrom(self, source: TensorLike) -> "Tensor":
        self._array[...] = as_input(source, TensorInfo("tensor", self.shape, self.dtype))
        return self

    def copyto(self, target: TensorLike) -> TensorLike:
        has_shape = hasattr(target, "shape") and tuple(target.shape) == self.shape
        if not has_shape or str(target.dtype) != self.dtype:
            raise ExecutionError(f"the array to fill must be {self.dtype} {list(self.shape)}")
        if isinstance(target, np.ndarray):
            target[...] = self._array
        else:
            target.copyfrom(self._array)
        return target

    def __repr__(self) -> str:
        return f"Tensor({self._array!r})"
