"""For converters: sizes from tensors, tensors from sizes, and what must hold of them in a run.

Each function does its work at compile time where it can, so fixed shapes take the same way.
"""

import itertools
from collections.abc import Sequence

from tvm_tflite_ext.base import dtypes, limits, sizes
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import Blame, InvalidModelError
from tvm_tflite_ext.base.sizes import Size, Symbol
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.known import known_sizes
from tvm_tflite_ext.convert.node import require
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Sizes

RAISE_LIMIT = "raise max_elements"
# What is gathered by a selection is often some times as large as the selection.
_CEILING_GROWTH = 8


def expect_at_most(
    builder: Builder, size: Size, most: Size, message: str, blame: Blame = "inputs"
) -> None:
    """An invalid model if it never holds. Or else a run in which it does not hold ends there."""
    builder.expect(size - most, message, blame)


def same_size(builder: Builder, a: Size, b: Size, message: str, blame: Blame = "inputs") -> Size:
    """Expects two sizes to be equal, and gives the one with the tighter bounds."""
    if a == b:
        return a
    require(sizes.may_be_equal(a, b), message)
    expect_at_most(builder, a, b, message, blame)
    expect_at_most(builder, b, a, message, blame)
    return min(a, b, key=lambda size: (not isinstance(size, int), sizes.highest(size), str(size)))


def same_shape(builder: Builder, a: Shape, b: Shape, message: str) -> Shape:
    require(len(a) == len(b), message)
    return tuple(same_size(builder, *pair, message) for pair in zip(a, b, strict=True))


def divided(builder: Builder, size: Size, divisor: int, message: str) -> Size:
    """Expects that nothing remains."""
    expect_at_most(builder, size % divisor, 0, message)
    return size // divisor


def broadcast_shape(builder: Builder, *shapes: Shape) -> Shape:
    """The common shape, by NumPy's rule. A size that varies is never the one that is stretched."""
    common: list[Size] = []
    for column in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = [each for each in dict.fromkeys(column) if each != 1] or [1]
        for other in others:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            rule = "be equal or 1" if sizes.are_fixed([size, other]) else "be equal where they vary"
            message = f"shapes {listed} do not broadcast: sizes must {rule}"
            has_range = any(each.ceiling is None for each in sizes.symbols_in(size, other))
            size = same_size(builder, size, other, message, "ranges" if has_range else "inputs")
        common.append(size)
    return tuple(reversed(common))


def from_sizes(builder: Builder, values: Sequence[Size], dtype: str = "int32") -> Value:
    """A vector of these sizes. One element broadcasts, so a formula can read a size from it."""
    if sizes.are_fixed(values):
        return builder.constant(list(map(sizes.fixed, values)), dtype)
    vector = builder.emit(Sizes(tuple(values)), [], (len(values),), "int32")
    return builder.map(lambda size: size.astype(dtype), vector)


def from_size(builder: Builder, size: Size, dtype: str = "int32") -> Value:
    """A scalar."""
    return builder.reshape(from_sizes(builder, [size], dtype), ())


def new_size(
    builder: Builder, number: Value, low: int, high: Size, message: str, blame: Blame = "inputs"
) -> Size:
    """One computed integer as a size. A run in which it is outside the bounds ends there."""
    most = min(sizes.highest(high), limits.TENSOR_ELEMENTS)
    require(low <= most, message)
    ceiling = max(limits.LEAST_CEILING, builder.max_elements, _CEILING_GROWTH * most)
    symbol = Symbol(builder.new_name(), low, most, min(ceiling, limits.TENSOR_ELEMENTS))
    if number.dtype != "int32":
        wide = builder.map(lambda e: e.astype("int64"), number)
        number = builder.map(lambda e: e.clamp(low - 1, most + 1).astype("int32"), wide)
    builder.set_size(symbol, builder.reshape(number, ()), message, blame)
    size = sizes.size_of(symbol)
    expect_at_most(builder, size, high, message)
    return size


def sizes_in(
    builder: Builder,
    value: Value,
    message: str,
    low: int = 0,
    high: Size | Sequence[Size] | None = None,
) -> list[Size]:
    """The elements of an integer tensor as sizes. `message` says what is wrong outside the bounds.

    `high` is one bound or one for each. Without it, `max_elements` bounds those that are computed.
    """
    require(value.dtype in dtypes.INTEGERS, f"{value.name!r} must hold integers, not {value.type}")
    found = known_sizes(value)
    highs = high if isinstance(high, Sequence) else [high] * len(found)
    require(len(highs) == len(found), f"{value.name!r} must hold {len(highs)} numbers")
    flat, result = builder.reshape(value, (-1,)), []
    for position, (size, most) in enumerate(zip(found, highs, strict=True)):
        if size is None:
            number = builder.slice(flat, slice(position, position + 1))
            result.append(_computed_size(builder, number, low, most, message))
            continue
        expect_at_most(builder, low, size, message)
        if most is not None:
            expect_at_most(builder, size, most, message)
        result.append(sizes.greatest(size, low))
    return result


def size_in(
    builder: Builder, value: Value, message: str, low: int = 0, high: Size | None = None
) -> Size:
    """Read a tensor of one element as a size, as `sizes_in` does."""
    _require_one(value)
    return sizes_in(builder, value, message, low, high)[0]


def shape_in(builder: Builder, value: Value, elements_each: Size = 1) -> Shape:
    """The shape that a tensor holds, for a result of `elements_each` times as many elements.

    If any of it is computed from data, `max_elements` bounds that result.
    """
    negative = f"{value.name!r} holds a negative size"
    found = known_sizes(value) if value.dtype in dtypes.INTEGERS else []
    if None not in found:
        return tuple(sizes_in(builder, value, negative))
    limit = builder.max_elements
    given = [size for size in (elements_each, *found) if size is not None]
    most = limit // max(sizes.lowest(sizes.product(given)), 1)
    too_large = f"its result would have more than {limit} elements; {RAISE_LIMIT}"

    def size_at(position: int, size: Size | None) -> Size:
        if size is None:
            number = builder.slice(builder.reshape(value, (-1,)), slice(position, position + 1))
            return _limited_size(builder, number, 0, most, negative, too_large)
        expect_at_most(builder, 0, size, negative)
        return sizes.greatest(size, 0)

    shape = tuple(itertools.starmap(size_at, enumerate(found)))
    expect_elements(builder, (elements_each, *shape), limit, too_large)
    return shape


def count_in(builder: Builder, value: Value, elements_each: Size = 1) -> Size:
    """Read a tensor of one element as a count, as `shape_in` does."""
    _require_one(value)
    return shape_in(builder, value, elements_each)[0]


def _require_one(value: Value) -> None:
    message = f"{value.name!r} must hold one number, but has shape {list(value.shape)}"
    require(value.size == 1, message)


def expect_elements(builder: Builder, shape: Shape, most: int, message: str) -> None:
    """Axis by axis, so that no product overflows before it is checked."""
    if most >= limits.TENSOR_ELEMENTS or 0 in shape:
        return
    count = sizes.product(size for size in shape if isinstance(size, int))
    for size in shape:
        if not isinstance(size, int):
            count *= size
            expect_at_most(builder, count, most, message, "max_elements")


def reshaped(builder: Builder, shape: Shape, wanted: Sequence[Size]) -> Shape:
    """`wanted` with its -1 resolved, expected to have as many elements as `shape`."""
    count = sizes.product(shape)
    others = sizes.product(size for size in wanted if size != -1)
    open_size = count // (others or 1)
    result = tuple(open_size if size == -1 else size for size in wanted)
    if list(wanted).count(-1) <= 1 and sizes.product(result) == count:
        return result
    message = f"{count} elements of shape {list(shape)} do not fit shape {list(wanted)}"
    if list(wanted).count(-1) > 1:
        raise InvalidModelError(message)
    same_size(builder, count, sizes.product(result), message)
    return result


def _computed_size(
    builder: Builder, number: Value, low: int, high: Size | None, message: str
) -> Size:
    if high is not None:
        return new_size(builder, number, low, high, message)
    limit = builder.max_elements
    too_large = f"a size that it computes is above {limit}; {RAISE_LIMIT}"
    return _limited_size(builder, number, low, limit, message, too_large)


def _limited_size(
    builder: Builder, number: Value, low: int, high: int, too_small: str, too_large: str
) -> Size:
    """`high` comes from `max_elements`, so passing it is no fault of the inputs."""
    builder.check(builder.map(lambda e: e >= low, number), too_small)
    return new_size(builder, number, low, high, too_large, "max_elements")
