"""Compile a model, run it, and compare it with LiteRT."""

import argparse
from pathlib import Path

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.cli import arguments, output
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.runtime import npz
from tvm_tflite_ext.verification.comparison import TensorCheck, verify

DIFFERS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument(
        "-i",
        "--inputs",
        type=Path,
        metavar="FILE",
        help="an .npz or .npy; inputs that it lacks are random",
    )
    parser.add_argument(
        "--runs", type=arguments.positive, default=3, metavar="N", help="how many runs in a row"
    )
    parser.add_argument("--json", action="store_true")
    arguments.add_target(parser)


def _size(check: TensorCheck) -> str:
    if check.error == float("inf"):
        return "another shape or type, or NaN"
    return f"largest error {check.error:.3g}" + (
        f", allowed {check.tolerance:.3g}" if check.tolerance else ""
    )


def execute(options: argparse.Namespace) -> int:
    model = read_model(options.model)
    count = len(choose_entry(model, options.signature).graph.inputs)
    inputs = npz.read_inputs(options.inputs, count) if options.inputs else None
    with output.progress() as progress:
        result = verify(
            model,
            inputs=inputs,
            runs=options.runs,
            progress=progress,
            **arguments.compile_options(options),
        )
    if options.json:
        output.as_json(result)
        return 0 if result else DIFFERS
    output.table(
        (check.name, check.dtype, "equal" if check.equal else "DIFFERS", _size(check))
        for check in result.outputs
    )
    where = f"{result.runs} runs on {result.target}{', emulated' * result.emulated}"
    print(f"{'Equals' if result else 'Differs from'} LiteRT over {where}.")
    if first := result.first_departure:
        operator = f"{first.operator} (operator {first.operator_index}, output {first.name!r})"
        print(
            printable(
                f"The first to depart is {operator}: {first.differing} values differ, {_size(first)}."
            )
        )
    return 0 if result else DIFFERS
