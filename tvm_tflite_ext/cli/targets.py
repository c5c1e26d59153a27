"""List the target presets."""

import argparse

from tvm_tflite_ext.cli import output
from tvm_tflite_ext.targets.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    if options.json:
        output.as_json({name: preset._asdict() for name, preset in PRESETS.items()})
        return
    rows: list[output.Row] = [
        ("native", "This machine (the default)"),
        ("llvm", "Any CPU of this machine's architecture"),
    ]
    for name, preset in PRESETS.items():
        rows.append((name, preset.description, preset.triple, preset.cpu))
    output.table(rows, ("target", "for", "triple", "CPU"))
