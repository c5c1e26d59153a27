"""Time models against LiteRT with XNNPACK, in one process and in alternating bursts."""

import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import (
    CORE,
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
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification.reference import Reference

COLUMNS = (
    "Model", "Ours (µs)", "LiteRT (µs)", "Ratio", "Stock TVM (µs)",
    "Compile (s)", "Workspace (KB)", "Over live",
)  # fmt: skip
STOCK_SECONDS = 0.2


class Result(NamedTuple):
    """In seconds and bytes."""

    model: str
    ours: float
    litert: float
    stock: float | None
    compile: float
    workspace: int
    live: int

    @property
    def ratio(self):
        return self.ours / self.litert


def stock_seconds(path, inputs):
    """TVM without the plugin, right or wrong, or None if it refuses the model."""
    import tflite
    import tvm
    from tvm import relax
    from tvm.relax.frontend.tflite import from_tflite

    try:
        module = from_tflite(tflite.Model.GetRootAs(path.read_bytes(), 0))
        target = tvm.target.Target.from_device(tvm.cpu())
        main = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
        arguments = [tvm.runtime.tensor(np.ascontiguousarray(array)) for array in inputs]
        return least_times([lambda: main(*arguments)], STOCK_SECONDS)[0]
    except Exception:
        return None


def measure(path, options):
    start = time.perf_counter()
    package = ext.compile(
        path, options.target, rounding=options.rounding, precision=options.precision
    )
    compile_seconds = time.perf_counter() - start
    executor, inputs = fed_executor(package, options.threads)
    reference = Reference(choose_entry(read_model(path)), "default", options.threads)
    reference.run(inputs)
    sides = [executor.run, reference.interpreter.invoke]
    ours, litert = least_times(sides, options.seconds, options.threads)
    return Result(
        model=path.stem,
        ours=ours,
        litert=litert,
        stock=stock_seconds(path, inputs) if options.stock else None,
        compile=compile_seconds,
        workspace=package.workspace_bytes,
        live=package.manifest.live_tensor_bytes,
    )


def print_result(result, has_stock):
    stock = ""
    if has_stock:
        stock = f"{result.stock * 1e6:,.0f}" if result.stock else "refused"
    print_row(
        result.model,
        microseconds(result.ours),
        microseconds(result.litert),
        f"{result.ratio:.2f}",
        stock,
        f"{result.compile:.1f}",
        f"{result.workspace / 1024:,.1f}",
        f"{result.workspace / result.live:.2f}",
    )


def draw(results, path):
    from matplotlib.figure import Figure

    results = sorted(results, key=lambda result: -result.ratio)
    ratios = [result.ratio for result in results]
    colors = ["#c8553d" if ratio > 1 else "#2a7f9e" for ratio in ratios]
    figure = Figure(figsize=(7, 1 + 0.22 * len(results)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([result.model for result in results], ratios, color=colors)
    axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("our time over LiteRT's (lower is better)")
    axes.set_xlim(0, max(1, *ratios) + 0.1)
    axes.set_ylim(-0.7, len(results) - 0.3)
    axes.tick_params(axis="y", labelsize=8)
    figure.savefig(path, dpi=110)


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounding", default="exact")
    parser.add_argument("--precision", default="full")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each model")
    parser.add_argument("--stock", action="store_true", help="also time TVM without the plugin")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    print_header(*COLUMNS)
    results = []
    for path in chosen_models(options):
        results.append(measure(path, options))
        print_result(results[-1], options.stock)
    if core_ratios := [result.ratio for result in results if result.model in CORE]:
        summarize("Core models", core_ratios)
    summarize("All", [result.ratio for result in results])
    if options.chart:
        draw(results, options.chart)
    if options.json:
        options.json.write_text(json.dumps([result._asdict() for result in results], indent=1))


if __name__ == "__main__":
    main()
