"""Arguments that several commands share."""

import argparse
import re
from typing import TypedDict

from tvm_tflite_ext.driver import ROUNDINGS

_NAME_AND_SHAPE = re.compile(r"[\s,;]*(.+?)\s*:\s*\[([-\d\s,?]*)\][\s,;]*", re.DOTALL)
_SIZE = re.compile(r"-?\d+")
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
    input_shapes: dict[str, list[int]] | None
    signature: str | None
    cross_compiler: str | None
    cross_compiler_options: str | None
    rounding: str


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no positive whole number")
    return int(text)


def input_shapes(text: str) -> dict[str, list[int]]:
    """A name is all that stands before `:[`. A size of zero or less is left open."""
    shapes: dict[str, list[int]] = {}
    position = 0
    while match := _NAME_AND_SHAPE.match(text, position):
        name = match[1]
        sizes = match[2].replace("?", "-1").replace(",", " ").split()
        if name in shapes or not all(map(_SIZE.fullmatch, sizes)):
            break
        shapes[name] = [size if size > 0 else _OPEN_SIZE for size in map(int, sizes)]
        position = match.end()
    if position < len(text) or not shapes:
        raise argparse.ArgumentTypeError(
            f'cannot read {text[position:]!r}; write "name:[1,224,224,3] other:[1]", each name once'
        )
    return shapes


def add_model(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the .tflite file")
    example = 'such as "image:[1,224,224,3] mask:[1]"'
    add("--input-shapes", type=input_shapes, metavar="SHAPES", help=example)
    add("--signature", metavar="KEY", help="which signature, in a file with several")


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
    """From the arguments of `add_model` and `add_target`."""
    llvm_options = {name: getattr(options, f"llvm {name}") for name in _LLVM_OPTIONS}
    overrides = {name: value for name, value in llvm_options.items() if value}
    default_target = "llvm" if overrides else "native"
    return CompileOptions(
        target=options.target or default_target,
        target_options=overrides,
        input_shapes=options.input_shapes,
        signature=options.signature,
        cross_compiler=options.cross_compiler,
        cross_compiler_options=options.cross_compiler_options,
        rounding=options.rounding,
    )
