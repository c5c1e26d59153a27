"""Compile a model, run it, and compare it with LiteRT."""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.cli import arguments, output
from tvm_tflite_ext.cli.values import positive
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.model.signatures import select
from tvm_tflite_ext.runtime import npz
from tvm_tflite_ext.verification.comparison import TensorCheck, Verification, verify

DIFFERS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    arguments.add_results(parser)
    add = parser.add_argument
    inputs = "an .npz or .npy; inputs that it lacks are random"
    add("-i", "--inputs", type=Path, metavar="FILE", help=inputs)
    runs = "how many runs in a row, of each signature at each size"
    add("--runs", type=positive, default=3, metavar="N", help=runs)
    add("--json", action="store_true")
    arguments.add_target(parser)


def execute(options: argparse.Namespace) -> int:
    model = read_model(options.model, options.part)
    default = select(model, None, options.signature, options.signatures).entries[0]
    input_count = len(default.graph.inputs)
    inputs = npz.read_inputs(options.inputs, input_count) if options.inputs else None
    keywords = arguments.compile_options(options, model)
    with output.progress() as progress:
        result = verify(model, inputs=inputs, runs=options.runs, progress=progress, **keywords)
    if options.json:
        output.as_json(result)
    else:
        _print_text(result)
    return 0 if result.equal else DIFFERS


def _print_text(result: Verification) -> None:
    has_several = len({check.signature for check in result.outputs}) > 1
    output.table(_row(check, has_several, result) for check in result.outputs)
    if result.sizes:
        print("Sizes tried: " + "; ".join(map(_sizes_text, result.sizes)) + ".")
    verdict = "Equals" if result.equal else "Differs from"
    if result.equal and result.half_type:
        verdict = "In half precision, close to"
    emulated = ", emulated" if result.emulated else ""
    print(f"{verdict} LiteRT over {result.runs} runs on {result.target}{emulated}.")
    if first := result.first_departure:
        operator = f"{first.operator} (operator {first.operator_index}, output {first.name!r})"
        if has_several:
            operator += f" of signature {first.signature!r}"
        if first.sizes:
            operator += f" at {_sizes_text(first.sizes)}"
        extent = f"{first.differing} values differ, {_describe_error(first, result)}"
        print(printable(f"The first to depart is {operator}: {extent}."))


def _row(check: TensorCheck, shows_signature: bool, result: Verification) -> output.Row:
    name = f"{check.signature}/{check.name}" if shows_signature else check.name
    agreement = "close" if result.half_type and check.error else "equal"
    verdict = agreement if check.equal else "DIFFERS"
    return name, check.dtype, verdict, _describe_error(check, result)


def _sizes_text(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes.items())


def _describe_error(check: TensorCheck, result: Verification) -> str:
    if math.isinf(check.error):
        return "another shape or type, or NaN"
    allowance = f", allowed {check.tolerance:.3g}" if check.tolerance else ""
    kind = "root mean square" if result.half_type and check.tolerance else "largest"
    return f"{kind} error {check.error:.3g}{allowance}"
