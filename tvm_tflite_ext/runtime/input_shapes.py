"""Whether an input can have a shape, and how to compile a model so that it can."""

import shlex

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.runtime.manifest import TensorInfo, lone_symbol


def fits(shape: FixedShape, info: TensorInfo) -> bool:
    if shape == info.shape:
        return True
    return len(shape) == len(info.shape) and all(map(_is_in_range, shape, info.shape))


def remedy(shape: FixedShape, info: TensorInfo) -> str:
    """For the end of a message. It is empty if the shape differs where the model is not open."""
    if len(shape) != len(info.shape):
        return ""
    widened: list[int | str] = []
    for axis, (given, size) in enumerate(zip(shape, info.shape, strict=True)):
        is_open = axis in info.open_axes or isinstance(size, sizes.Varying)
        if not _is_in_range(given, size) and not (is_open and given):
            return ""
        widened.append(_widened(size, given))
    argument = {info.name: tuple(widened)}
    flag = shlex.quote(f"{info.name}:[{','.join(map(str, widened))}]")
    both = f"input_shapes={argument}"
    if info.name.isprintable():
        both += f" or --input-shapes {flag}"
    return f"; to allow that, compile with {both}"


def _is_in_range(given: int, size: Size) -> bool:
    low, high = sizes.bounds(size)
    return low <= given <= high


def _widened(size: Size, given: int) -> int | str:
    """The least range that also has `given`, under the same name, since that may tie it."""
    low, high = min(sizes.lowest(size), given), max(sizes.highest(size), given)
    if low == high:
        return low
    symbol = lone_symbol(size)
    return f"{symbol.name}={low}..{high}" if symbol else f"{low}..{high}"
