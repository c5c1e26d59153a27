"""Run a compiled package, under an emulator if it is for another machine."""

import argparse
import dataclasses
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.cli.retired import add_retired
from tvm_tflite_ext.cli.values import fixed_shapes, positive, reals
from tvm_tflite_ext.compat.retired import require_cpu
from tvm_tflite_ext.runtime import images, npz
from tvm_tflite_ext.runtime.executor import Executor, Key
from tvm_tflite_ext.runtime.manifest import SignatureInfo
from tvm_tflite_ext.runtime.origin import FileTensor
from tvm_tflite_ext.runtime.package import load
from tvm_tflite_ext.runtime.timing import BenchmarkResult, KernelTime

_BAR_WIDTH = 20
_MOST_NOTICES = 8
_PROFILE_RUNS = 10
_PROFILE_HEADER = ("kernel", "operators", ">time (us)", ">share", ">GMAC/s", "")
_COUNTS_HEADER = ("kernel", "operators", ">instructions", ">share", ">per MAC", "")
_LABEL_HEADER = (">index", ">value", "label")


class _Top(NamedTuple):
    indices: Array
    values: Array


@dataclasses.dataclass
class _Report:
    """What was not asked for is None."""

    is_emulated: bool
    top: _Top | None = None
    labels: list[str] | None = None
    times: BenchmarkResult | None = None
    kernels: list[KernelTime] | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("package", metavar="PACKAGE", help="the .tar from `compile`")
    add("--signature", metavar="KEY", help="which signature, in a package with several")
    inputs = "an .npz by input name; or for a single input, an .npy or a picture"
    add("-i", "--inputs", type=Path, metavar="FILE", help=inputs)
    pixels = "a picture's pixels become (pixel - MEAN) / STD; by default as the metadata says"
    add("--input-mean", type=reals, metavar="MEAN", help=pixels)
    add("--input-std", type=reals, metavar="STD", help="one number, or one for each channel")
    outputs = "an .npz to write, with keys output_0, output_1, ..."
    add("-o", "--outputs", type=Path, metavar="FILE", help=outputs)
    filling = "for inputs that are not given"
    add("--fill-mode", choices=npz.FILL_MODES, default="random", help=filling)
    shapes = 'of the inputs to fill, such as "ids:[1,20]"; by default the largest'
    add("--input-shapes", type=fixed_shapes, metavar="SHAPES", help=shapes)
    add("--threads", type=positive, default=1, metavar="N")
    top = "the positions, values and labels of the first output's N largest"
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
    origins = dict(zip(package.signatures, package.manifest.origins, strict=True))
    origin = origins.get(executor.info)
    given = _given_inputs(options, executor.info, _first_metadata(origin.inputs if origin else ()))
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
        report.labels = _labels(report.top, _first_metadata(origin.outputs if origin else ()))
    if options.print_time:
        end_to_end = options.end_to_end
        report.times = executor.benchmark(repeat=repeat, number=number, end_to_end=end_to_end)
    if options.profile:
        report.kernels = executor.profile(max(repeat * number, _PROFILE_RUNS))
    if options.json:
        _print_json(report)
    else:
        _print_text(report)


def _first_metadata(tensors: Sequence[FileTensor]) -> TensorMetadata | None:
    return tensors[0].metadata if tensors else None


def _given_inputs(
    options: argparse.Namespace, signature: SignatureInfo, metadata: TensorMetadata | None
) -> Mapping[Key, Array]:
    path, count = options.inputs, len(signature.inputs)
    chosen = None
    if options.input_mean or options.input_std:
        chosen = images.Normalization(options.input_mean or (0,), options.input_std or (1,))
    if path is None or not images.is_image(path):
        if chosen:
            raise ExecutionError("--input-mean and --input-std need a picture as --inputs")
        return npz.read_inputs(path, count) if path else {}
    if count != 1:
        raise ExecutionError(f"a picture is one input, but the model has {count}; use an .npz")
    return {0: images.read_image(path, signature.inputs[0], metadata, chosen)}


def _labels(top: _Top, metadata: TensorMetadata | None) -> list[str] | None:
    if metadata is None or not metadata.labels:
        return None
    labels = dict(enumerate(metadata.labels))
    keys = top.values if metadata.labels_values else top.indices
    return [labels.get(key, "") for key in keys.tolist()]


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
        top = {name: array.tolist() for name, array in report.top._asdict().items()}
        fields["top"] = top | {"labels": report.labels} if report.labels else top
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
    if report.top and report.labels:
        values = (f"{value:g}" for value in report.top.values)
        output.table(zip(report.top.indices, values, report.labels, strict=True), _LABEL_HEADER)


def _print_profile(kernels: list[KernelTime], is_emulated: bool) -> None:
    largest_share = max(kernel.share for kernel in kernels) or 1
    rows: list[output.Row] = []
    for kernel in kernels:
        cost, rate = _cost_and_rate(kernel)
        bar = "#" * round(_BAR_WIDTH * kernel.share / largest_share)
        share, operators = f"{kernel.share:.1%}", " ".join(kernel.operators)
        rows.append((kernel.kernel, operators, cost, share, rate if kernel.macs else "", bar))
    if kernels[0].instructions is None:
        caveat = "emulated, so no guide to a real board" if is_emulated else ""
        rows.append(("total", caveat, _microseconds(sum(kernel.seconds for kernel in kernels))))
        output.table(rows, _PROFILE_HEADER)
    else:
        total = sum(kernel.instructions or 0 for kernel in kernels)
        rows.append(("total", "emulated; instructions are not cycles", f"{total:,}"))
        output.table(rows, _COUNTS_HEADER)


def _cost_and_rate(kernel: KernelTime) -> tuple[str, str]:
    if kernel.instructions is None:
        return _microseconds(kernel.seconds), f"{kernel.gmacs_per_second:.1f}"
    return f"{kernel.instructions:,}", f"{kernel.instructions / max(kernel.macs, 1):.2f}"


def _microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}"
