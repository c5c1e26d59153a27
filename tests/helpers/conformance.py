"""The cases in the folder that TFLITE_CONFORMANCE names."""

import json

import numpy as np
from settings import CONFORMANCE

ROWS = [row for path in CONFORMANCE.glob("cases.json") for row in json.loads(path.read_text())]
CASES = {row["name"]: row for row in ROWS}


def content(name):
    return (CONFORMANCE / f"{name}.tflite").read_bytes()


def input_shapes(name):
    return dict(enumerate(CASES[name].get("input_shapes") or ()))


def inputs(name):
    with np.load(CONFORMANCE / f"{name}.npz") as arrays:
        return [arrays[key] for key in ("in0", "in1") if key in arrays]


def check(name, outputs):
    with np.load(CONFORMANCE / f"{name}.npz") as arrays:
        wanted = arrays["out0"]
    (found,) = outputs
    if wanted.dtype.kind == "c" and found.dtype.kind == "f":
        found = found.view(wanted.dtype)[..., 0]
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind in "iub":
        np.testing.assert_array_equal(found, wanted)
    else:
        tolerance = {"rtol": 0} | (CASES[name].get("tolerance") or {})
        np.testing.assert_allclose(found, wanted, **tolerance)
