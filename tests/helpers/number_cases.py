"""The cases in the `numbers` folder of TFLITE_CASES."""

import json

import numpy as np
import pytest
from settings import CASES
from support import assert_equal

import tvm_tflite_ext as ext

ROWS = [row for path in CASES.glob("numbers/cases.json") for row in json.loads(path.read_text())]


def arrays(row, run, side):
    with np.load(CASES / "numbers" / f"{row['name']}.npz") as stored:
        count = sum(key.startswith(f"run{run}_{side}") for key in stored)
        return [stored[f"run{run}_{side}{index}"] for index in range(count)]


def check(row, load):
    """`load` takes the model's bytes, and gives a function from inputs to outputs."""
    content = (CASES / "numbers" / f"{row['name']}.tflite").read_bytes()
    try:
        run_model = load(content)
    except ext.Error as error:
        if row["expect"] == "match":
            raise
        assert row.get("names", "") in str(error)
        return
    if row["expect"] == "error":
        pytest.fail("the model must be refused")
    for run in range(len(row["runs"])):
        assert_equal(run_model(arrays(row, run, "in")), arrays(row, run, "out"))
