"""Arguments that several commands share."""

import argparse
from collections.abc import Sequence
from typing import TypedDict

from tvm_tflite_ext.cli.values import input_shapes, positive
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.route import PRECISIONS, ROUNDINGS
from tvm_tflite_ext.model.signatures import ALL, AUTO, Carry, Signatures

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
    outputs: list[str] | None
    cross_compiler: str | None
    cross_compiler_options: str | None
    rounding: str
    precision: str
    cache: bool


class _OneTarget(argparse.Action):
    """argparse would keep the last of several."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: object,
        flag: str | None = None,
    ) -> None:
        if namespace.target not in (None, values):
            several = "any-x86-64 and any-aarch64 each serve many CPUs"
            parser.error(f"--target is given twice, but a library has one; {several}")
        namespace.target = values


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
    add("model", metavar="MODEL", help="the .tflite, .circle, .litertlm or .task file")
    add("--part", metavar="NAME", help="which model, in a bundle with several")
    example = 'such as "image:[1,224,224,3]", or with ranges "ids:[1,n=1..512] mask:[1,n]"'
    add("--input-shapes", type=input_shapes, metavar="SHAPES", help=example)
    bound = "the most elements of a tensor that nothing else bounds"
    add("--max-elements", type=positive, metavar="N", help=bound)
    add("--signature", metavar="KEY", help="which signature, in a file with several")
    several = "all, or keys with commas between: several signatures that share weights and state"
    add("--signatures", type=signatures, metavar="KEYS", help=several)


def add_results(parser: argparse.ArgumentParser) -> None:
    tensors = "names or indices with commas between: any tensors, in place of the model's outputs"
    parser.add_argument("--output-tensors", action="append", metavar="TENSORS", help=tensors)
    pairs = 'auto, or "output=input,...": outputs that are fed back, and so become state'
    parser.add_argument("--carry", type=carry, metavar="PAIRS", help=pairs)


def add_target(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("target").add_argument
    forms = 'native (the default), a preset from `targets`, "llvm -mtriple=...", JSON or a TVM tag'
    add("--target", action=_OneTarget, help=forms)
    for name in _LLVM_OPTIONS:
        text = f"the target's -{name}" if name in _SHOWN_LLVM_OPTIONS else argparse.SUPPRESS
        add(f"--target-llvm-{name}", dest=f"llvm {name}", metavar=name[1:].upper(), help=text)
    compilers = "a GNU or Android NDK compiler, in place of zig"
    add("--cross-compiler", metavar="PROGRAM", help=compilers)
    add("--cross-compiler-options", metavar="OPTIONS", help="extra options for that compiler")
    rounding = "fast gives up bit-exact convolutions"
    add("--rounding", choices=ROUNDINGS, default="exact", help=rounding)
    precision = "half multiplies float layers in 16 bits, with errors of about 0.1%%"
    add("--precision", choices=PRECISIONS, default="full", help=precision)
    original = "the original tvmc's name for --precision half"
    add("--mixed-precision", dest="precision", action="store_const", const="half", help=original)
    add("--cache", action="store_true", help="take it from the compile cache, or keep it there")


def _tensor_keys(lists: Sequence[str], model: Model) -> list[str]:
    """A tensor's name may itself have commas."""
    names = {tensor.name for graph in model.graphs for tensor in graph.tensors}
    keys = []
    for text in lists:
        keys += [text] if text in names else [key.strip() for key in text.split(",")]
    return keys


def compile_options(options: argparse.Namespace, model: Model) -> CompileOptions:
    """Turn the flags of `add_model`, `add_results` and `add_target` into `compile`'s keywords."""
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
        outputs=options.output_tensors and _tensor_keys(options.output_tensors, model),
        cross_compiler=options.cross_compiler,
        cross_compiler_options=options.cross_compiler_options,
        rounding=options.rounding,
        precision=options.precision,
        cache=options.cache,
    )
