"""Set one library for many CPUs against a build for each: time here, instructions for Arm."""

import os
import time
from collections import defaultdict
from unittest import mock

from arm_instructions import count_instructions
from common import (
    chosen_models,
    fed_executor,
    least_times,
    model_parser,
    print_header,
    print_row,
    summarize,
)

import tvm_tflite_ext as ext

BOARDS = ("raspberry-pi-3", "raspberry-pi-4", "raspberry-pi-5")


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def size_ratio(package, other):
    return len(package.files["model.so"]) / len(other.files["model.so"])


def on_this_cpu(path, seconds):
    native, native_seconds = timed(ext.compile, path, "native")
    shared, shared_seconds = timed(ext.compile, path, "any-x86-64")
    (shared_executor, _), start_seconds = timed(fed_executor, shared)
    native_executor, _ = fed_executor(native)
    shared_time, native_time = least_times([shared_executor.run, native_executor.run], seconds)
    return {
        "Time": shared_time / native_time,
        "Size": size_ratio(shared, native),
        "Compile time": shared_seconds / native_seconds,
        "Loading (ms)": 1000 * start_seconds,
    }


def on_boards(path):
    shared = ext.compile(path, "any-aarch64")
    ratios = {}
    for board in BOARDS:
        own = ext.compile(path, board)
        with mock.patch.dict(os.environ, QEMU_CPU=own.manifest.cpu):
            ratios[board] = count_instructions(shared) / count_instructions(own)
    return {**ratios, "Size": size_ratio(shared, own)}


def main():
    parser = model_parser(__doc__)
    parser.add_argument("--arm", action="store_true", help="any-aarch64, in place of any-x86-64")
    parser.add_argument("--seconds", type=float, default=2, help="how long to time each model")
    options = parser.parse_args()

    columns = defaultdict(list)
    for path in chosen_models(options):
        figures = on_boards(path) if options.arm else on_this_cpu(path, options.seconds)
        if not columns:
            print_header("Model", *figures)
        print_row(path.stem, *(f"{figure:.3f}" for figure in figures.values()))
        for name, figure in figures.items():
            columns[name].append(figure)
    for name, figures in columns.items():
        summarize(name, figures, digits=3)


if __name__ == "__main__":
    main()
