"""Count the instructions of a second inference under qemu-aarch64, against XNNPACK's. They are not cycles."""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import chosen_models, model_parser, summarize

import tvm_tflite_ext as ext
from tvm_tflite_ext.runtime.emulator import emulator_command
from tvm_tflite_ext.verification.reference import varied_input

HERE = Path(__file__).resolve().parent


def count(package, folder):
    package.save(folder / "model.so")
    subprocess.run(
        ["aarch64-linux-gnu-gcc", "-I.", HERE / "two_runs.c", "./model.so", "-o", "two_runs"],
        cwd=folder,
        check=True,
    )
    inputs = b"".join(
        varied_input(info, np.random.default_rng(0)).tobytes() for info in package.inputs
    )
    command = [*emulator_command(package.manifest), "-plugin", "./counter.so", "./two_runs"]
    return int(
        subprocess.run(
            command, cwd=folder, input=inputs, capture_output=True, check=True
        ).stderr.split()[-1]
    )


def main():
    parser = model_parser(__doc__)
    parser.add_argument(
        "--xnnpack", type=Path, required=True, help="JSON: XNNPACK's counts by CPU, then by model"
    )
    parser.add_argument("--targets", nargs="+", default=["raspberry-pi-4", "raspberry-pi-5"])
    options = parser.parse_args()
    theirs, ratios = (
        json.loads(options.xnnpack.read_text()),
        {target: [] for target in options.targets},
    )
    print(
        "| Model | " + " | ".join(f"{target} | Over XNNPACK" for target in options.targets) + " |"
    )
    print("|---|" + "--:|--:|" * len(options.targets))
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["cc", "-shared", "-fPIC", HERE / "qemu_counter.c", "-o", "counter.so"],
            cwd=folder,
            check=True,
        )
        for path in chosen_models(options):
            cells = [path.stem]
            for target in options.targets:
                package = ext.compile(path, target)
                ours, baseline = (
                    count(package, Path(folder)),
                    theirs.get(package.manifest.cpu, {}).get(path.stem),
                )
                ratios[target] += [ours / baseline] if baseline else []
                cells += [f"{ours:,}", f"{ours / baseline:.2f}" if baseline else ""]
            print(f"| {' | '.join(cells)} |", flush=True)
    for target, found in ratios.items():
        if found:
            summarize(target, found)


if __name__ == "__main__":
    main()
