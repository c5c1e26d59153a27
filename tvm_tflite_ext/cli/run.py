"""Run a compiled package, under qemu if it is for another CPU."""

import argparse
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.base.retired import require_cpu
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.cli.arguments import fixed_shapes, positive
from tvm_tflite_ext.cli.retired import add_retired
from tvm_tflite_ext.runtime import npz
from tvm_tflite_ext.runtime.executor import Executor, Key
from tvm_tflite_ext.runtime.manifest import SignatureInfo
from tvm_tflite_ext.runtime.package import load
from tvm_tflite_ext.runtime.timing import BenchmarkResult, KernelTime

_BAR_WIDTH = 20
_MOST_NOTICES = 8
_PROFILE_RUNS = 10
_PROFILE_HEADER = ("kernel", "operators", ">time (us)", ">share", ">GMAC/s", "")


class _Top(NamedTuple):
    indices: Array
    values: Array


@dataclasses.dataclass
class _Report:
    """What was not asked for is None."""

    is_emulated: bool
    top: _Top | None = None
    times: BenchmarkResult | None = None
    kernels: list[KernelTime] | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="the .tar from `compile`")
    add("--signature", metavar="KEY", help="which signature, in a package with several")
    inputs = "an .npz by input name, or an .npy for a single input"
    add("-i", "--inputs", type=Path, metavar="FILE", help=inputs)
    outputs = "an .npz to write, with keys output_0, output_1, ..."
    add("-o", "--outputs", type=Path, metavar="FILE", help=outputs)
    filling = "for inputs that are not given"
    add("--fill-mode", choices=npz.FILL_MODES, default="random", help=filling)
    shapes = 'of the inputs to fill, such as "ids:[1,20]"; by default the largest'
    add("--input-shapes", type=fixed_shapes, metavar="SHAPES", help=shapes)
    add("--threads", type=positive, default=1, metavar="N")
    top = "the positions and values of the first output's N largest"
    add("--print-top", type=positive, metavar="N", help=top)
    add("--print-time", action="store_true", help="time REPEAT means of NUMBER runs")
    add("--repeat", type=positive, default=1)
    add("--number", type=positive, default=1)
    add("--end-to-end", action="store_true", help="time the copying of inputs and outputs too")
    add("--profile", action="store_true", help="time each kernel")
    add("--json", action="store_true", help="print the top, times and profile as JSON")
    add("--device", default="cpu", help=argparse.SUPPRESS)
    add_retired(parser, "run")


def execute(options: argparse.Namespace) -> None:
    require_cpu(options.device)
    package = load(options.package)
    executor = package.executor(options.threads)
    if options.signature is not None:
        executor = executor.signature(options.signature)
    given = npz.read_inputs(options.inputs, executor.get_num_inputs()) if options.inputs else {}
    given = _for_signature(given, executor, package.signatures)
    fill = options.fill_mode
    filled = npz.set_inputs(executor, given, fill, options.input_shapes)
    for name in filled[:_MOST_NOTICES]:
        output.notice(f"input {name!r} was not given, so it is filled with {fill} values")
    if filled[_MOST_NOTICES:]:
        output.notice(f"so are {len(filled) - _MOST_NOTICES} more inputs")
    executor.run()
    outputs = npz.named_outputs(executor)
    if options.outputs:
        npz.write_outputs(options.outputs, outputs)

    report = _Report(executor.is_emulated)
    repeat, number = options.repeat, options.number
    if options.print_top:
        if not outputs:
            raise ExecutionError("this signature has no output, so there is no top to print")
        report.top = _top(outputs["output_0"], options.print_top)
    if options.print_time:
        end_to_end = options.end_to_end
        report.times = executor.benchmark(repeat=repeat, number=number, end_to_end=end_to_end)
    if options.profile:
        report.kernels = executor.profile(max(repeat * number, _PROFILE_RUNS))
    if options.json:
        _print_json(report)
    else:
        _print_text(report)


def _for_signature(
    given: Mapping[Key, Array], executor: Executor, signatures: Sequence[SignatureInfo]
) -> dict[Key, Array]:
    """One file may serve all signatures, with arrays named KEY/NAME."""
    own: dict[Key, Array] = {}
    own_prefix = f"{executor.info.key}/"
    prefixes = tuple(f"{signature.key}/" for signature in signatures)
    for name, array in given.items():
        if isinstance(name, int) or executor.get_input_index(name) >= 0:
            own.setdefault(name, array)
        elif name.startswith(own_prefix) or not name.startswith(prefixes):
            own[name.removeprefix(own_prefix)] = array
    return own


def _top(values: Array, count: int) -> _Top:
    """The largest of the first row. Among equals the first comes first."""
    if values.ndim > 1 and values.size:
        values = values[0]
    row = values.reshape(-1).real
    if row.dtype.kind not in "iu":
        row = row.astype(np.float64)
    order = np.argsort(-row.astype(np.float64), kind="stable")[:count]
    return _Top(order, row[order])


def _print_json(report: _Report) -> None:
    fields: dict[str, object] = {"emulated": report.is_emulated}
    if report.top:
        fields["top"] = {name: array.tolist() for name, array in report.top._asdict().items()}
    if report.times:
        fields["seconds"] = vars(report.times)
    if report.kernels:
        fields["kernels"] = [
            dataclasses.asdict(kernel) | {"gmacs_per_second": kernel.gmacs_per_second}
            for kernel in report.kernels
        ]
    output.as_json(fields)


def _print_text(report: _Report) -> None:
    if report.kernels:
        _print_profile(report.kernels, report.is_emulated)
    if report.times:
        print(report.times)
    if report.top:
        with np.printoptions(linewidth=sys.maxsize, threshold=sys.maxsize, suppress=True):
            print(np.array(report.top))


def _print_profile(kernels: list[KernelTime], is_emulated: bool) -> None:
    largest_share = max(kernel.share for kernel in kernels) or 1
    rows: list[output.Row] = []
    for kernel in kernels:
        operators = " ".join(kernel.operators)
        time = _microseconds(kernel.seconds)
        rate = f"{kernel.gmacs_per_second:.1f}" if kernel.macs else ""
        bar = "#" * round(_BAR_WIDTH * kernel.share / largest_share)
        rows.append((kernel.kernel, operators, time, f"{kernel.share:.1%}", rate, bar))
    caveat = "emulated, so no guide to a real board" if is_emulated else ""
    total = sum(kernel.seconds for kernel in kernels)
    rows.append(("total", caveat, _microseconds(total)))
    output.table(rows, _PROFILE_HEADER)


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"
