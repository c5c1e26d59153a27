"""Whether an input can have a shape, and how to compile a model so that it can."""

from collections.abc import Mapping, Sequence

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.runtime.manifest import TensorInfo, lone_symbol


def fits(shape: FixedShape, info: TensorInfo) -> bool:
    return len(shape) == len(info.shape) and all(map(_is_in_range, shape, info.shape))


def largest_sizes(infos: Sequence[TensorInfo]) -> dict[Symbol, int]:
    """Map each symbol in these inputs to its largest value."""
    symbols = sizes.symbols_in(*(size for info in infos for size in info.shape))
    return {symbol: symbol.high for symbol in symbols}


def sizes_of(infos: Sequence[TensorInfo], shapes: Mapping[int, FixedShape]) -> dict[Symbol, int]:
    """What the `shapes` of some inputs, by position, say of the symbols."""
    found = {}
    for index, shape in shapes.items():
        for size, given in zip(infos[index].shape, shape, strict=True):
            if symbol := lone_symbol(size):
                found[symbol] = given
    return found


def shape_at(info: TensorInfo, values: Mapping[Symbol, int]) -> FixedShape:
    return tuple(sizes.evaluate(size, values) for size in info.shape)


def remedy(shape: FixedShape, info: TensorInfo) -> str:
    """Word the advice that ends a message. There is none if the model fixes the wrong size."""
    if len(shape) != len(info.shape):
        return ""
    widened: list[int | str] = []
    for axis, (given, size) in enumerate(zip(shape, info.shape, strict=True)):
        is_open = axis in info.open_axes or isinstance(size, sizes.Varying)
        if not _is_in_range(given, size) and not (is_open and given):
            return ""
        widened.append(_widened(size, given))
    import shlex  # A warm start does not wait for it.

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
