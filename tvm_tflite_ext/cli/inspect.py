"""Show a model's inputs and outputs, and who converts each operator."""

import argparse

from tvm_tflite_ext.cli import arguments, output
from tvm_tflite_ext.verification.inspection import inspect

_CONVERTERS = {"plugin": "this plugin", "user": "your converter", "tvm": "TVM", None: "nobody"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    found = inspect(options.model, options.input_shapes, signature=options.signature)
    if options.json:
        return output.as_json(found)
    signatures = [("signatures", ", ".join(found.signatures))] if found.signatures else []
    output.table(
        [
            *signatures,
            *output.tensor_rows("input", found.inputs),
            *output.tensor_rows("output", found.outputs),
        ]
    )
    print()
    output.table(
        (
            (
                f"{op.subgraph}.{op.index}" if op.subgraph else op.index,
                op.name,
                _CONVERTERS[op.converter],
                op.problem or "",
            )
            for op in found.operators
        ),
        (">index", "operator", "converted by", ""),
    )
    for warning in found.warnings:
        output.notice(warning, "warning")
    if found.problem:
        output.notice(f"the model cannot be compiled: {found.problem}")
