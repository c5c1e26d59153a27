"""The time and peak memory of `tvm-tflite compile`, as a graph's operators and its weights grow tenfold."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

from model_writer import RELU, ModelWriter

SCALE = (0.02, 0)


def chain(widths, side):
    """int8 pointwise convolutions. Layers of different widths cannot share a kernel."""
    w, rng = ModelWriter(), np.random.default_rng(0)
    x = w.input((1, side, side, widths[0]), "int8", SCALE)
    for before, after in itertools.pairwise(widths):
        weights = w.constant(
            rng.integers(-127, 128, (after, 1, 1, before), np.int8), "int8", (0.001, 0)
        )
        bias = w.constant(np.zeros(after), "int32", (0.001 * SCALE[0], 0))
        x = w.op(
            "CONV_2D", [x, weights, bias], stride_h=1, stride_w=1, fused_activation_function=RELU
        )
    return w.output(x).content()


def many_operators(count):
    return chain(np.random.default_rng(0).integers(16, 200, count + 1).tolist(), 14)


def many_weights(megabytes):
    return chain([int(np.sqrt(megabytes * 1e6 / 4))] * 5, 1)


def compile_cost(path, folder):
    start = time.perf_counter()
    command = [sys.executable, "-m", "tvm_tflite_ext", "compile", path, "-o", folder / "model.tar"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{path} did not compile")
    return f"{time.perf_counter() - start:.1f} | {usage.ru_maxrss / 1024:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="real models to measure too")
    models = parser.parse_args().models
    graphs = [
        (f"{count} operator{'s' * (count > 1)}", many_operators, count) for count in (1, 30, 300)
    ]
    graphs += [(f"{size} MB of weights", many_weights, size) for size in (10, 100)]
    print("| Model | Compile (s) | Peak memory (MB) |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # A child's peak starts from this process's, so the largest models are built last.
        for path in models:
            print(f"| {path.stem} | {compile_cost(path, folder)} |", flush=True)
        for label, build, size in graphs:
            (folder / "model.tflite").write_bytes(build(size))
            print(f"| {label} | {compile_cost(folder / 'model.tflite', folder)} |", flush=True)


if __name__ == "__main__":
    main()
