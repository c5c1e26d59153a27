"""List the target presets."""

import argparse

from tvm_tflite_ext.cli import output
from tvm_tflite_ext.targets.presets import PRESETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    if options.json:
        return output.as_json({name: preset._asdict() for name, preset in PRESETS.items()})
    host = [
        ("native", "This machine (the default)"),
        ("llvm", "Any CPU of this machine's architecture"),
    ]
    output.table(
        [*host, *((name, *preset[:3]) for name, preset in PRESETS.items())],
        ("target", "for", "triple", "CPU"),
    )
