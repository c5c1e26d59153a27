"""List the target presets."""

import argparse

from tvm_tflite_ext.cli import output
from tvm_tflite_ext.targets.presets import PRESETS, Preset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    if options.json:
        output.as_json({name: _fields(preset) for name, preset in PRESETS.items()})
        return
    rows: list[output.Row] = [
        ("native", "This machine (the default)"),
        ("llvm", "Any CPU of this machine's architecture"),
    ]
    for name, preset in PRESETS.items():
        cpu = f"{preset.cpu} and {len(preset.variants)} newer" if preset.variants else preset.cpu
        rows.append((name, preset.description, preset.triple, cpu))
    output.table(rows, ("target", "for", "triple", "CPU"))


def _fields(preset: Preset) -> dict[str, object]:
    return preset._asdict() | {"variants": [variant._asdict() for variant in preset.variants]}
