"""The time and peak memory of `tvm-tflite compile`, as operators and weights grow tenfold."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_header, print_row

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "examples"))

from model_writer import RELU, ModelWriter

SCALE = 0.02
WEIGHT_SCALE = 0.001


def chain(widths, side):
    """int8 pointwise convolutions. Layers of different widths cannot share a kernel."""
    w = ModelWriter()
    rng = np.random.default_rng(0)
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": RELU}
    x = w.input((1, side, side, widths[0]), "int8", (SCALE, 0))
    for before, after in itertools.pairwise(widths):
        values = rng.integers(-127, 128, (after, 1, 1, before), np.int8)
        weights = w.constant(values, "int8", (WEIGHT_SCALE, 0))
        bias = w.constant(np.zeros(after), "int32", (WEIGHT_SCALE * SCALE, 0))
        x = w.op("CONV_2D", [x, weights, bias], **options)
    return w.output(x).content()


def many_operators(count):
    return chain(np.random.default_rng(0).integers(16, 200, count + 1).tolist(), 14)


def many_weights(megabytes):
    layers = 4
    width = int(np.sqrt(megabytes * 1e6 / layers))
    return chain([width] * (layers + 1), 1)


GRAPHS = [
    ("1 operator", many_operators, 1),
    ("30 operators", many_operators, 30),
    ("300 operators", many_operators, 300),
    ("10 MB of weights", many_weights, 10),
    ("100 MB of weights", many_weights, 100),
]


def compile_cost(path, folder):
    start = time.perf_counter()
    command = [sys.executable, "-m", "tvm_tflite_ext", "compile", path, "-o", folder / "model.tar"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"{path} did not compile")
    return f"{time.perf_counter() - start:.1f}", f"{usage.ru_maxrss / 1024:,.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="real models to measure too")
    models = parser.parse_args().models
    print_header("Model", "Compile (s)", "Peak memory (MiB)")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        # A child's peak starts from this process's, so the largest models are built last.
        for path in models:
            print_row(path.stem, *compile_cost(path, folder))
        for label, build, size in GRAPHS:
            path = folder / "model.tflite"
            path.write_bytes(build(size))
            print_row(label, *compile_cost(path, folder))


if __name__ == "__main__":
    main()
