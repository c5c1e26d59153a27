"""Time models against LiteRT with XNNPACK: in one process, in alternating bursts, taking each side's least time."""

import json
import time
from pathlib import Path

import numpy as np
from common import CORE, chosen_models, fed_executor, model_parser, summarize

import tvm_tflite_ext as ext
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification.reference import Reference

COLUMNS = (
    "Model",
    "Ours (µs)",
    "LiteRT (µs)",
    "Ratio",
    "Stock TVM (µs)",
    "Compile (s)",
    "Workspace (KB)",
    "Over live",
)
BURST_SECONDS = 0.02
# A burst of LiteRT's threads leaves them spinning for a while, as does one of ours.
SETTLE_SECONDS = 0.03


def least_times(functions, seconds, pause=0):
    least, end = [float("inf")] * len(functions), time.perf_counter() + seconds
    while time.perf_counter() < end:
        for side, function in enumerate(functions):
            time.sleep(pause)
            runs, burst_end = 0, time.perf_counter() + BURST_SECONDS
            while runs < 2 or time.perf_counter() < burst_end:
                start = time.perf_counter()
                function()
                least[side], runs = min(least[side], time.perf_counter() - start), runs + 1
    return least


def stock_seconds(path, inputs):
    """TVM without the plugin, right or wrong, or None if it refuses the model."""
    import tflite
    import tvm
    from tvm import relax
    from tvm.relax.frontend.tflite import from_tflite

    try:
        module, target = (
            from_tflite(tflite.Model.GetRootAs(path.read_bytes(), 0)),
            tvm.target.Target.from_device(tvm.cpu()),
        )
        main = relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())["main"]
        arguments = [tvm.runtime.tensor(np.ascontiguousarray(array)) for array in inputs]
        return least_times([lambda: main(*arguments)], 0.2)[0]
    except Exception:
        return None


def measure(path, options):
    start = time.perf_counter()
    package = ext.compile(path, options.target, rounding=options.rounding)
    compile_seconds = time.perf_counter() - start
    executor, inputs = fed_executor(package, options.threads)
    reference = Reference(choose_entry(read_model(path)), "default", options.threads)
    reference.run(inputs)
    ours, litert = least_times(
        [executor.run, reference.interpreter.invoke],
        options.seconds,
        SETTLE_SECONDS * (options.threads > 1),
    )
    return {
        "model": path.stem,
        "ours": ours,
        "litert": litert,
        "stock": stock_seconds(path, inputs) if options.stock else None,
        "compile": compile_seconds,
        "workspace": package.workspace_bytes,
        "live": package.manifest.live_tensor_bytes,
    }


def draw(rows, path):
    from matplotlib.figure import Figure

    rows = sorted(rows, key=lambda row: -row["ours"] / row["litert"])
    ratios = [row["ours"] / row["litert"] for row in rows]
    figure = Figure(figsize=(7, 1 + 0.22 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [row["model"] for row in rows],
        ratios,
        color=["#c8553d" if r > 1 else "#2a7f9e" for r in ratios],
    )
    axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(
        xlabel="our time over LiteRT's (lower is better)",
        ylim=(-0.7, len(rows) - 0.3),
        xlim=(0, max(1, *ratios) + 0.1),
    )
    axes.tick_params(axis="y", labelsize=8)
    figure.savefig(path, dpi=110)


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--target", default="native")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounding", default="exact")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each model")
    parser.add_argument("--stock", action="store_true", help="also time TVM without the plugin")
    parser.add_argument("--chart", type=Path)
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), []
    print(f"| {' | '.join(COLUMNS)} |\n|---|{'--:|' * (len(COLUMNS) - 1)}")
    for path in chosen_models(options):
        rows.append(row := measure(path, options))
        cells = (
            row["model"],
            f"{row['ours'] * 1e6:,.1f}",
            f"{row['litert'] * 1e6:,.1f}",
            f"{row['ours'] / row['litert']:.2f}",
            f"{row['stock'] * 1e6:,.0f}" if row["stock"] else "refused" * options.stock,
            f"{row['compile']:.1f}",
            f"{row['workspace'] / 1024:,.1f}",
            f"{row['workspace'] / row['live']:.2f}",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
    for label, chosen in (
        ("Core models", [row for row in rows if row["model"] in CORE]),
        ("All", rows),
    ):
        if chosen:
            summarize(label, [row["ours"] / row["litert"] for row in chosen])
    if options.chart:
        draw(rows, options.chart)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
