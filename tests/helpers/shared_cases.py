"""The cases in the folders of TFLITE_CASES."""

import json

import numpy as np
import pytest
from settings import CASES
from support import assert_equal

import tvm_tflite_ext as ext


def rows(folder):
    """Each with its `folder`."""
    tables = CASES.glob(f"{folder}/cases.json")
    return [row | {"folder": folder} for each in tables for row in json.loads(each.read_text())]


def path(row):
    suffix = "circle" if row["folder"] == "circle" else "tflite"
    return CASES / row["folder"] / f"{row['name']}.{suffix}"


def content(row):
    return path(row).read_bytes()


def arrays(row, run, side):
    with np.load(CASES / row["folder"] / f"{row['name']}.npz") as stored:
        count = sum(key.startswith(f"run{run}_{side}") for key in stored)
        return [stored[f"run{run}_{side}{index}"] for index in range(count)]


def check(row, load):
    """`load` takes the model's bytes, and gives a function from inputs to outputs."""
    try:
        run_model = load(content(row))
    except ext.Error as error:
        if row["expect"] in ("match", "last_run_fails"):
            raise
        assert row.get("names", "") in str(error)
        return
    if row["expect"] == "error":
        pytest.fail("the model must be refused")
    runs = list(range(len(row["runs"])))
    failing = runs.pop() if row["expect"] == "last_run_fails" else None
    for run in runs:
        assert_equal(run_model(arrays(row, run, "in")), arrays(row, run, "out"))
    if failing is not None:
        with pytest.raises(Exception, match=r"\(operator \d"):
            run_model(arrays(row, failing, "in"))
