"""Show a model's parts, inputs, outputs and metadata, and who converts each operator."""

import argparse
from collections.abc import Collection, Sequence

from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.cli import arguments, interface, output
from tvm_tflite_ext.model.metadata import TEXT_FIELDS, Metadata
from tvm_tflite_ext.verification.inspection import Inspection, OperatorInfo, inspect

_CONVERTERS = {"plugin": "this plugin", "user": "your converter", "tvm": "TVM", None: "nobody"}
_LONGEST_NAME = 60
_PART_HEADER = ("part", "kind", ">bytes")
_OPERATOR_HEADER = (">index", "operator", "converted by", "output", "")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_model(parser)
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    found = inspect(
        options.model,
        options.input_shapes,
        part=options.part,
        signature=options.signature,
        signatures=options.signatures,
        max_elements=options.max_elements,
    )
    if options.json:
        output.as_json(found)
        return
    if found.parts:
        output.table(
            ((part.name, part.kind, f"{part.size:,}") for part in found.parts), _PART_HEADER
        )
        print()
    if found.selected:
        _print_model(found, options.input_shapes or {})
    for warning in found.warnings:
        output.notice(warning, "warning")
    if found.problem:
        output.notice(f"the model cannot be compiled: {found.problem}")


def _print_model(found: Inspection, shapes: Collection[str]) -> None:
    output.table(_interface_rows(found, shapes))
    if found.metadata:
        print()
        output.table(_metadata_rows(found.metadata))
    print()
    output.table(map(_operator_row, found.operators), _OPERATOR_HEADER)


def _interface_rows(found: Inspection, shapes: Collection[str]) -> list[tuple[str, str]]:
    rows = []
    if found.signatures:
        rows.append(("signatures", ", ".join(found.signatures)))
    rows += interface.signature_rows(found.selected)
    rows += interface.open_size_rows(found.selected, shapes)
    return rows


def _metadata_rows(metadata: Metadata) -> list[tuple[str, str]]:
    rows = [(field, getattr(metadata, field)) for field in TEXT_FIELDS]
    rows += [(f"tensor {index}", _summary(each)) for index, each in metadata.tensors.items()]
    rows.append(("files", ", ".join(metadata.files)))
    return [(heading, text) for heading, text in rows if text]


def _summary(tensor: TensorMetadata) -> str:
    facts = [tensor.name, tensor.description.rstrip(".")]
    if tensor.mean:
        facts.append(f"mean {_numbers(tensor.mean)} and std {_numbers(tensor.std)}")
    if tensor.labels:
        facts.append(f"{len(tensor.labels)} labels, from {tensor.labels[0]!r} on")
    return "; ".join(filter(None, facts))


def _numbers(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)


def _operator_row(operator: OperatorInfo) -> output.Row:
    place = f"{operator.subgraph}.{operator.index}" if operator.subgraph else operator.index
    converter = _CONVERTERS[operator.converter]
    outputs = ", ".join(f"{index}: {_shortened(name)}" for index, name in operator.outputs.items())
    return place, operator.name, converter, outputs, operator.problem or ""


def _shortened(name: str) -> str:
    """Converters join the names of all that they have fused."""
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 3]}..."
