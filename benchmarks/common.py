"""What the benchmarks share."""

import argparse
import statistics
from pathlib import Path

import numpy as np

from tvm_tflite_ext.verification.reference import varied_input

CORE = (
    "anomaly_f32", "anomaly_int8", "kws_int8", "resnet8_f32", "resnet8_int8", "vww_f32", "vww_int8",
    "mobilenet_v2_int8", "mobilenet_v2_uint8", "face_landmark_f16", "hand_landmark_f16",
)  # fmt: skip


def model_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="a folder of .tflite files")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="NAME",
        help='some of its models; "core" stands for the core models',
    )
    return parser


def chosen_models(options):
    names = [name for word in options.only or () for name in (CORE if word == "core" else [word])]
    return [options.folder / f"{name}.tflite" for name in names] or sorted(
        options.folder.glob("*.tflite")
    )


def fed_executor(package, threads=1):
    executor, generator = package.executor(threads), np.random.default_rng(0)
    inputs = [varied_input(info, generator) for info in package.inputs]
    for index, array in enumerate(inputs):
        executor.set_input(index, array)
    return executor, inputs


def summarize(label, ratios):
    mean = statistics.geometric_mean(ratios)
    print(f"{label}: geometric mean {mean:.2f}, worst {max(ratios):.2f}, over {len(ratios)} models")
