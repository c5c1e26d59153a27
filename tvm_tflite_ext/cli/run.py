"""Run a compiled package, under qemu if it is for another CPU."""

import argparse
import dataclasses
import sys
from pathlib import Path
from typing import Any

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.cli.arguments import positive
from tvm_tflite_ext.cli.retired import add_retired
from tvm_tflite_ext.compat import tvmc
from tvm_tflite_ext.runtime import npz
from tvm_tflite_ext.runtime.package import load
from tvm_tflite_ext.runtime.timing import KernelTime

_BAR_WIDTH = 20
_PROFILE_RUNS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("package", metavar="PACKAGE", help="the .tar from `compile`")
    parser.add_argument(
        "-i",
        "--inputs",
        type=Path,
        metavar="FILE",
        help="an .npz by input name, or an .npy for a single input",
    )
    parser.add_argument(
        "-o",
        "--outputs",
        type=Path,
        metavar="FILE",
        help="an .npz to write, with keys output_0, output_1, ...",
    )
    parser.add_argument(
        "--fill-mode",
        choices=npz.FILL_MODES,
        default="random",
        help="for inputs that are not given",
    )
    parser.add_argument("--threads", type=positive, default=1, metavar="N")
    parser.add_argument(
        "--print-top",
        type=positive,
        metavar="N",
        help="the positions and values of the first output's N largest",
    )
    parser.add_argument(
        "--print-time", action="store_true", help="time REPEAT means of NUMBER runs"
    )
    parser.add_argument("--repeat", type=positive, default=1)
    parser.add_argument("--number", type=positive, default=1)
    parser.add_argument(
        "--end-to-end", action="store_true", help="time the copying of inputs and outputs too"
    )
    parser.add_argument("--profile", action="store_true", help="time each kernel")
    parser.add_argument(
        "--json", action="store_true", help="print the top, times and profile as JSON"
    )
    parser.add_argument("--device", default="cpu", help=argparse.SUPPRESS)
    add_retired(parser, "run")


def execute(options: argparse.Namespace) -> None:
    tvmc.require_cpu(options.device)
    package = load(options.package)
    given = npz.read_inputs(options.inputs, len(package.inputs)) if options.inputs else {}
    executor = package.executor(options.threads)
    for name in npz.set_inputs(executor, package.inputs, given, options.fill_mode):
        output.notice(
            f"input {name!r} was not given, so it is filled with {options.fill_mode} values"
        )
    executor.run()
    outputs = npz.named_outputs(executor)
    if options.outputs:
        npz.write_outputs(options.outputs, outputs)
    top = _top(outputs["output_0"], options.print_top) if options.print_top else None
    times = (
        executor.benchmark(
            repeat=options.repeat, number=options.number, end_to_end=options.end_to_end
        )
        if options.print_time
        else None
    )
    kernels = (
        executor.profile(max(options.repeat * options.number, _PROFILE_RUNS))
        if options.profile
        else None
    )
    if options.json:
        report: dict[str, Any] = {"emulated": executor.is_emulated}
        report.update(
            {}
            if top is None
            else {"top": {"indices": top[0].astype(int).tolist(), "values": top[1].tolist()}}
        )
        report.update({"seconds": vars(times)} if times else {})
        report.update(
            {
                "kernels": [
                    {**dataclasses.asdict(k), "gmacs_per_second": k.gmacs_per_second}
                    for k in kernels
                ]
            }
            if kernels
            else {}
        )
        return output.as_json(report)
    if kernels:
        _print_profile(kernels, executor.is_emulated)
    if times:
        print(times)
    if top is not None:
        print(
            np.array2string(
                top, max_line_width=sys.maxsize, threshold=sys.maxsize, suppress_small=True
            )
        )


def _top(values: Array, count: int) -> Array:
    """Positions, then values, in the first row. Among equals the first comes first."""
    row = (values[0] if values.ndim > 1 and values.size else values).reshape(-1).real
    row = row if row.dtype.kind in "iu" else row.astype(np.float64)
    order = np.argsort(-row.astype(np.float64), kind="stable")[:count]
    return np.array([order, row[order]])


def _print_profile(kernels: list[KernelTime], is_emulated: bool) -> None:
    longest = max(kernel.share for kernel in kernels) or 1
    rows = [
        (
            k.kernel,
            " ".join(k.operators),
            f"{k.seconds * 1e6:.1f}",
            f"{k.share:.1%}",
            f"{k.gmacs_per_second:.1f}" if k.macs else "",
            "#" * round(_BAR_WIDTH * k.share / longest),
        )
        for k in kernels
    ]
    total = (
        "total",
        "emulated, so no guide to a real board" * is_emulated,
        f"{sum(k.seconds for k in kernels) * 1e6:.1f}",
    )
    output.table([*rows, total], ("kernel", "operators", ">time (us)", ">share", ">GMAC/s", ""))
