"""The `input_shapes` argument: sizes as numbers, ranges and names."""

import operator
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.sizes import Bounds, Size, Varying, symbol

# An input's name or position.
InputKey: TypeAlias = str | int
# Mapping does not let a dict with only one kind of key pass as one with both.
InputShapes: TypeAlias = Mapping[Any, Sequence[Size | str | None]]
# None keeps the file's size.
WantedShape: TypeAlias = tuple[Size | None, ...]

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_RANGE = re.compile(rf"((?P<name>{_NAME}) *= *)?(?P<low>[0-9]{{1,20}})\.\.(?P<high>[0-9]{{1,20}})")
_FORMS = "a number, a range such as '1..8', a named range such as 'n=1..8', or such a name"


def parse_shapes(input_shapes: InputShapes | None) -> dict[InputKey, WantedShape]:
    """Ranges become symbols, one for each name."""
    if input_shapes is None:
        return {}
    if not isinstance(input_shapes, Mapping):
        raise InvalidModelError("input_shapes must map input names or indices to shapes")
    written = {key: _written_sizes(key, shape) for key, shape in input_shapes.items()}
    texts = [size for shape in written.values() for size in shape if isinstance(size, str)]
    named = _named_ranges(texts)
    taken = set(named)

    def resolved(key: InputKey, axis: int, size: Size | str | None) -> Size | None:
        if not isinstance(size, str):
            return size
        match = _RANGE.fullmatch(size)
        if match and not match["name"]:
            name = _new_name(key, axis, taken)
            taken.add(name)
            return symbol(name, *_bounds(match))
        name = match["name"] if match else size
        if name not in named:
            remedy = f"write '{name}=1..8', for instance, in one place"
            raise InvalidModelError(f"the size {name!r} of input {key!r} has no range; {remedy}")
        return symbol(name, *named[name])

    return {
        key: tuple(resolved(key, axis, size) for axis, size in enumerate(shape))
        for key, shape in written.items()
    }


def _written_sizes(key: InputKey, shape: Sequence[Size | str | None]) -> list[Size | str | None]:
    """A text among them is a range or a name."""
    try:
        if isinstance(shape, str | bytes):
            raise TypeError
        return [_written_size(key, size) for size in shape]
    except TypeError:
        form = "a list of integers or ranges"
        message = f"the shape of input {key!r} must be {form}, not {shape!r}"
        raise InvalidModelError(message) from None


def _written_size(key: InputKey, size: Size | str | None) -> Size | str | None:
    if size is None or isinstance(size, Varying):
        return size
    if not isinstance(size, str):
        number = operator.index(size)
        return None if number < 0 else number
    text = size.strip()
    if not _RANGE.fullmatch(text) and not re.fullmatch(_NAME, text):
        raise InvalidModelError(f"a size of input {key!r} must be {_FORMS}, not {size!r}")
    return text


def _bounds(match: re.Match[str]) -> Bounds:
    low, high = int(match["low"]), int(match["high"])
    if low > high:
        raise InvalidModelError(f"the range {match[0]!r} is empty; its lower bound comes first")
    if high > limits.TENSOR_ELEMENTS:
        limit = f"the limit of {limits.TENSOR_ELEMENTS} elements"
        raise UnsupportedModelError(f"the range {match[0]!r} is above {limit}")
    return Bounds(low, high)


def _named_ranges(texts: Iterable[str]) -> dict[str, Bounds]:
    named: dict[str, Bounds] = {}
    for match in map(_RANGE.fullmatch, texts):
        if not match or not match["name"]:
            continue
        name, bounds = match["name"], _bounds(match)
        known = named.setdefault(name, bounds)
        if known != bounds:
            ranges = f"{known.low}..{known.high} and {bounds.low}..{bounds.high}"
            raise InvalidModelError(f"input_shapes gives {name!r} two ranges, {ranges}")
    return named


def _new_name(key: InputKey, axis: int, taken: Collection[str]) -> str:
    """Name the symbol of an axis, such as ids_1 for axis 1 of "ids"."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "_", str(key))
    if not re.fullmatch(_NAME, stem):
        stem = f"input{stem}"
    name = f"{stem}_{axis}"
    while name in taken:
        name += "_"
    return name
