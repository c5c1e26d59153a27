"""Compare this checkout with another, side by side. A ratio is this one's figure over the other's.

Each compiles in a process of its own. Then both packages run in this process, in alternating
bursts. For another CPU, instructions are counted under qemu in place of time.
"""

import hashlib
import json
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from arm_instructions import count_instructions
from common import (
    chosen_models,
    fed_executor,
    least_times,
    microseconds,
    model_parser,
    print_header,
    print_row,
    summarize,
)

import tvm_tflite_ext as ext

HERE = Path(__file__).resolve().parent
COLUMNS = (
    "Model", "Run (µs or instructions)", "Ratio", "Compile (CPU s)", "Ratio",
    "Peak memory (MB)", "Ratio", "Workspace (KB)", "Ratio", "Kernels' code", "Weights",
)  # fmt: skip


class Build(NamedTuple):
    """`kernels` and `weights` are digests."""

    package: ext.Package
    seconds: float
    peak_bytes: int
    kernels: str
    weights: str


def cache_key(checkout, model, target):
    """It follows the source itself, so that uncommitted changes count."""
    digest = hashlib.sha256(target.encode())
    sources = sorted((checkout / "tvm_tflite_ext").rglob("*"))
    for path in (model, HERE / "measured_compile.py", *sources):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def build(checkout, model, options):
    path = options.cache / f"{model.stem}-{cache_key(checkout, model, options.target)}.tar"
    facts = path.with_suffix(".json")
    if not facts.exists():
        script = HERE / "measured_compile.py"
        command = [sys.executable, script, checkout, model, options.target, path]
        if subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}).returncode:
            sys.exit(f"{checkout} did not compile {model}")
    return Build(ext.load(path), **json.loads(facts.read_text()))


def run_costs(packages, options):
    """Each package's time or instructions, and the first one's as text."""
    architecture = packages[0].manifest.architecture
    if platform.machine().startswith(architecture):
        loads = packages * options.loads
        executors = [fed_executor(package, options.threads)[0] for package in loads]
        runs = [executor.run for executor in executors]
        by_load = least_times(runs, options.seconds, options.threads)
        times = [statistics.mean(by_load[side :: len(packages)]) for side in range(len(packages))]
        return times, microseconds(times[0])
    if architecture != "aarch64":
        sys.exit(f"instructions are counted for aarch64 only, not for {architecture}")
    counts = [count_instructions(package) for package in packages]
    return counts, f"{counts[0]:,}"


def compare(model, options):
    """Prints the model's row, and gives its ratios."""
    ours = build(HERE.parent, model, options)
    theirs = build(options.other.resolve(), model, options)
    (our_cost, their_cost), cost_text = run_costs([ours.package, theirs.package], options)
    ratios = {
        "Run": our_cost / their_cost,
        "Compile time": ours.seconds / theirs.seconds,
        "Peak memory": ours.peak_bytes / theirs.peak_bytes,
        "Workspace": ours.package.workspace_bytes / theirs.package.workspace_bytes,
    }
    figures = [
        cost_text,
        f"{ours.seconds:.1f}",
        f"{ours.peak_bytes / 2**20:,.0f}",
        f"{ours.package.workspace_bytes / 1024:,.1f}",
    ]
    cells = []
    for figure, ratio in zip(figures, ratios.values(), strict=True):
        cells += [figure, f"{ratio:.3f}"]
    cells.append("same" if ours.kernels == theirs.kernels else "differs")
    cells.append("same" if ours.weights == theirs.weights else "differ")
    print_row(model.stem, *cells)
    return ratios


def main():
    parser = model_parser(__doc__)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each model")
    averaged = "how many loads to average: where weights nearly fill a cache, their pages matter"
    parser.add_argument("--loads", type=int, default=1, help=averaged)
    kept = "where packages are kept with the cost of compiling them; empty it to measure that again"
    parser.add_argument("--cache", type=Path, default=HERE.parent / "build" / "packages", help=kept)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    print_header(*COLUMNS)
    rows = [compare(model, options) for model in chosen_models(options)]
    for label in rows[0]:
        summarize(label, [ratios[label] for ratios in rows], digits=3)


if __name__ == "__main__":
    main()
