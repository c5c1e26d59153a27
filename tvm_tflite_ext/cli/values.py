"""Numbers and shapes as a command line gives them."""

import argparse
import re

from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.model.check import check_shape

_NAME_AND_SHAPE = re.compile(r"[\s,;]*(.+?)\s*:\s*\[([-\w\s,?=.]*)\][\s,;]*", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,20}")
_SPACED_SIGN = re.compile(r"\s*(=|\.\.)\s*")
_OPEN_SIZE = -1


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no positive whole number")
    return int(text)


def input_shapes(text: str) -> dict[str, list[int | str]]:
    """A name is all that stands before `:[`. Ranges stay text."""
    shapes: dict[str, list[int | str]] = {}
    position = 0
    while (match := _NAME_AND_SHAPE.match(text, position)) and match[1] not in shapes:
        sizes = _SPACED_SIGN.sub(r"\1", match[2]).replace(",", " ").split()
        shapes[match[1]] = list(map(_size, sizes))
        position = match.end()
    if position < len(text) or not shapes:
        form = '"name:[1,224,224,3] other:[1,1..8]"'
        message = f"cannot read {text[position:]!r}; write {form}, each name once"
        raise argparse.ArgumentTypeError(message)
    return shapes


def _size(text: str) -> int | str:
    """A question mark, or a number below one, leaves it open."""
    if text == "?":
        return _OPEN_SIZE
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if int(text) > 0 else _OPEN_SIZE


def fixed_shapes(text: str) -> dict[str, FixedShape]:
    shapes = {}
    for name, sizes in input_shapes(text).items():
        shape = tuple(size for size in sizes if isinstance(size, int) and size > 0)
        if len(shape) < len(sizes):
            raise argparse.ArgumentTypeError(f"each size of {name!r} must be a positive number")
        try:
            check_shape(shape)
        except Error as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        shapes[name] = shape
    return shapes


def reals(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.replace(",", " ").split() or [text]))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number, or list of numbers") from None
