"""Arguments that several commands share."""

import argparse
import re
from typing import Any

from tvm_tflite_ext.driver import ROUNDINGS

_SHAPE = re.compile(r"[\s,;]*(.+?)\s*:\s*\[([-\d\s,?]*)\][\s,;]*", re.DOTALL)
_LLVM_OPTIONS = ("mtriple", "mcpu", "mattr", "mfloat-abi", "mabi")
_RARE_LLVM_OPTIONS = (
    "device",
    "keys",
    "model",
    "tag",
    "libs",
    "cl-opt",
    "jit",
    "num-cores",
    "opt-level",
)


def positive(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is no positive whole number")
    return int(text)


def input_shapes(text: str) -> dict[str, list[int]]:
    """A name is all that stands before `:[`. A size of zero or less is left open."""
    shapes, position = {}, 0
    while match := _SHAPE.match(text, position):
        sizes = match[2].replace("?", "-1").replace(",", " ").split()
        if match[1] in shapes or not all(re.fullmatch(r"-?\d+", size) for size in sizes):
            break
        shapes[match[1]], position = (
            [int(size) if int(size) > 0 else -1 for size in sizes],
            match.end(),
        )
    if position < len(text) or not shapes:
        raise argparse.ArgumentTypeError(
            f'cannot read {text[position:]!r}; write "name:[1,224,224,3] other:[1]", each name once'
        )
    return shapes


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the .tflite file")
    parser.add_argument(
        "--input-shapes",
        type=input_shapes,
        metavar="SHAPES",
        help='such as "image:[1,224,224,3] mask:[1]"',
    )
    parser.add_argument(
        "--signature", metavar="KEY", help="which signature, in a file with several"
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("target")
    group.add_argument(
        "--target",
        help='native (the default), a preset from `targets`, "llvm -mtriple=...", JSON or a TVM tag',
    )
    for name in (*_LLVM_OPTIONS, *_RARE_LLVM_OPTIONS):
        text = f"the target's -{name}" if name in _LLVM_OPTIONS else argparse.SUPPRESS
        group.add_argument(
            f"--target-llvm-{name}", dest=f"llvm {name}", metavar=name[1:].upper(), help=text
        )
    group.add_argument(
        "--cross-compiler", metavar="PROGRAM", help="a GNU or Android NDK compiler, in place of zig"
    )
    group.add_argument(
        "--cross-compiler-options", metavar="OPTIONS", help="extra options for that compiler"
    )
    group.add_argument(
        "--rounding",
        choices=ROUNDINGS,
        default="exact",
        help="fast gives up bit-exact convolutions",
    )


def compile_options(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `compile`, from the arguments of `add_model` and `add_target`."""
    overrides = {
        key.split()[1]: value
        for key, value in vars(options).items()
        if key.startswith("llvm ") and value
    }
    return {
        "target": options.target or ("llvm" if overrides else "native"),
        "target_options": overrides,
        "input_shapes": options.input_shapes,
        "signature": options.signature,
        "cross_compiler": options.cross_compiler,
        "cross_compiler_options": options.cross_compiler_options,
        "rounding": options.rounding,
    }
