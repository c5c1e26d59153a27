"""Show a model's inputs and outputs, and who converts each operator."""

import argparse
from collections.abc import Collection

from tvm_tflite_ext.cli import arguments, interface, output
from tvm_tflite_ext.verification.inspection import Inspection, OperatorInfo, inspect

_CONVERTERS = {"plugin": "this plugin", "user": "your converter", "tvm": "TVM", None: "nobody"}
_OPERATOR_HEADER = (">index", "operator", "converted by", "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    found = inspect(
        options.model,
        options.input_shapes,
        signature=options.signature,
        signatures=options.signatures,
        max_elements=options.max_elements,
    )
    if options.json:
        output.as_json(found)
        return
    output.table(_interface_rows(found, options.input_shapes or {}))
    print()
    output.table(map(_operator_row, found.operators), _OPERATOR_HEADER)
    for warning in found.warnings:
        output.notice(warning, "warning")
    if found.problem:
        output.notice(f"the model cannot be compiled: {found.problem}")


def _interface_rows(found: Inspection, shapes: Collection[str]) -> list[tuple[str, str]]:
    rows = []
    if found.signatures:
        rows.append(("signatures", ", ".join(found.signatures)))
    rows += interface.signature_rows(found.selected)
    rows += interface.open_size_rows(found.selected, shapes)
    return rows


def _operator_row(operator: OperatorInfo) -> output.Row:
    place = f"{operator.subgraph}.{operator.index}" if operator.subgraph else operator.index
    return place, operator.name, _CONVERTERS[operator.converter], operator.problem or ""
