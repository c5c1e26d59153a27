"""Arguments that several commands share."""

import argparse
import re
from typing import TypedDict

from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.driver import ROUNDINGS
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.signatures import ALL, AUTO, Carry, Signatures

_NAME_AND_SHAPE = re.compile(r"[\s,;]*(.+?)\s*:\s*\[([-\w\s,?=.]*)\][\s,;]*", re.DOTALL)
_NUMBER = re.compile(r"-?\d{1,20}")
_SPACED_SIGN = re.compile(r"\s*(=|\.\.)\s*")
_OPEN_SIZE = -1
_SHOWN_LLVM_OPTIONS = ("mtriple", "mcpu", "mattr", "mfloat-abi", "mabi")
_LLVM_OPTIONS = (
    *_SHOWN_LLVM_OPTIONS,
    "device", "keys", "model", "tag", "libs", "cl-opt", "jit", "num-cores", "opt-level",
)  # fmt: skip


class CompileOptions(TypedDict):
    """The keywords that `compile` and `verify` share."""

    target: str
    target_options: dict[str, str]
    input_shapes: dict[str, list[int | str]] | None
    max_elements: int | None
    signature: str | None
    signatures: Signatures | None
    carry: Carry | None
    cross_compiler: str | None
    cross_compiler_options: str | None
    rounding: str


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


def signatures(text: str) -> Signatures:
    return text if text == ALL else [key.strip() for key in text.split(",")]


def carry(text: str) -> Carry:
    if text == AUTO:
        return text
    pairs = [pair.split("=") for pair in text.split(",")]
    names = {pair[0].strip(): pair[1].strip() for pair in pairs if len(pair) == 2}
    if len(names) < len(pairs):
        form = 'auto, or "output=input,other_output=other_input" with each output once'
        raise argparse.ArgumentTypeError(f"cannot read {text!r}; write {form}")
    return names


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the .tflite file")
    example = 'such as "image:[1,224,224,3]", or with ranges "ids:[1,n=1..512] mask:[1,n]"'
    add("--input-shapes", type=input_shapes, metavar="SHAPES", help=example)
    bound = "the most elements of a tensor that nothing else bounds"
    add("--max-elements", type=positive, metavar="N", help=bound)
    add("--signature", metavar="KEY", help="which signature, in a file with several")
    several = "all, or keys with commas between: several signatures that share weights and state"
    add("--signatures", type=signatures, metavar="KEYS", help=several)


def add_carry(parser: argparse.ArgumentParser) -> None:
    pairs = 'auto, or "output=input,...": outputs that are fed back, and so become state'
    parser.add_argument("--carry", type=carry, metavar="PAIRS", help=pairs)


def add_target(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("target").add_argument
    forms = 'native (the default), a preset from `targets`, "llvm -mtriple=...", JSON or a TVM tag'
    add("--target", help=forms)
    for name in _LLVM_OPTIONS:
        text = f"the target's -{name}" if name in _SHOWN_LLVM_OPTIONS else argparse.SUPPRESS
        add(f"--target-llvm-{name}", dest=f"llvm {name}", metavar=name[1:].upper(), help=text)
    compilers = "a GNU or Android NDK compiler, in place of zig"
    add("--cross-compiler", metavar="PROGRAM", help=compilers)
    add("--cross-compiler-options", metavar="OPTIONS", help="extra options for that compiler")
    rounding = "fast gives up bit-exact convolutions"
    add("--rounding", choices=ROUNDINGS, default="exact", help=rounding)


def compile_options(options: argparse.Namespace) -> CompileOptions:
    """From the arguments of `add_model`, `add_carry` and `add_target`."""
    llvm_options = {name: getattr(options, f"llvm {name}") for name in _LLVM_OPTIONS}
    overrides = {name: value for name, value in llvm_options.items() if value}
    default_target = "llvm" if overrides else "native"
    return CompileOptions(
        target=options.target or default_target,
        target_options=overrides,
        input_shapes=options.input_shapes,
        max_elements=options.max_elements,
        signature=options.signature,
        signatures=options.signatures,
        carry=options.carry,
        cross_compiler=options.cross_compiler,
        cross_compiler_options=options.cross_compiler_options,
        rounding=options.rounding,
    )
