"""Weights in other files, and that reading weights copies nothing."""

import os

import numpy as np
import pytest
import shared_cases
from settings import CASES
from support import F32, RandomModel, assert_equal, run
from weight_formats import EXTERNAL_OFFSET, EXTERNAL_WEIGHTS, adding

import tvm_tflite_ext as ext
from tvm_tflite_ext import stages
from tvm_tflite_ext.model.reader import read_model


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "models"
    (folder / "inner").mkdir(parents=True)
    for path in (tmp_path / "outside.bin", folder / "inner" / "weights.bin"):
        path.write_bytes(bytes(EXTERNAL_OFFSET) + EXTERNAL_WEIGHTS.tobytes())
    (folder / "link_in").symlink_to("inner/weights.bin")
    (folder / "link_out").symlink_to("../outside.bin")
    (folder / "up").symlink_to("..")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    return folder


def written(folder, name, **changes):
    (folder / "model.tflite").write_bytes(adding(name, **changes))
    return folder / "model.tflite"


@CASES.needed
def test_the_shared_case_matches():
    (row,) = [row for row in shared_cases.rows("files") if row["name"] == "external_weights"]
    executor = ext.compile(CASES / "files" / "external_weights.tflite").executor()
    assert_equal(
        run(executor, shared_cases.arrays(row, 0, "in")), shared_cases.arrays(row, 0, "out")
    )


def test_it_is_verified_and_the_cache_sees_the_weights_change(folder):
    model = written(folder, "link_in")
    assert ext.verify(model, runs=1)
    for weights in (EXTERNAL_WEIGHTS, -EXTERNAL_WEIGHTS):
        (folder / "inner" / "weights.bin").write_bytes(bytes(EXTERNAL_OFFSET) + weights.tobytes())
        assert_equal(run(ext.compile(model, cache=True).executor(), [0 * weights]), [weights])


@pytest.mark.parametrize(
    "name",
    ["../outside.bin", "inner/../../outside.bin", "link_out", "up/outside.bin", "{}/link_in"],
)
def test_a_path_cannot_lead_out_of_the_folder(name, folder):
    with pytest.raises(ext.InvalidModelError, match="must stay inside the model's folder"):
        read_model(written(folder, name.format(folder)))


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("absent", {}, "'absent': No such file"),
        ("", {}, "not a regular file"),
        ("pipe", {}, "not a regular file"),
        ("loop", {}, "symbolic links"),
        ("a\0b", {}, "null"),
        ("link_in", {"offset": 2**64 - 1}, "cut short"),
        ("link_in", {"length": 4}, "holds 4 bytes"),
        ("link_in", {"length": 0}, "holds 0 bytes"),
        ("link_in", {"id": 8}, "external buffer 7"),
        ("link_in", {"group": 1}, "weight file 1"),
        ("link_in", {"packing": "tiled"}, "unknown packing 'tiled'"),
    ],
)
def test_a_wrong_reference_is_named(name, changes, message, folder):
    with pytest.raises(ext.Error, match=message):
        ext.compile(written(folder, name, **changes))


def test_a_model_in_bytes_has_no_folder():
    with pytest.raises(ext.InvalidModelError, match="give the model by its path"):
        read_model(adding("weights.bin"))


class PlanningStarts(BaseException):
    pass


@pytest.mark.parametrize("dtype", ["int8", "int4", "float16"])
def test_no_stage_before_packing_keeps_a_copy(dtype, tmp_path, monkeypatch):
    """Weights that have to be unpacked or widened lie in a temporary file."""
    m, width = RandomModel(), 2048
    weights = m.constant(np.ones((width, width)), dtype, None if dtype == "float16" else (0.1, 0))
    if dtype == "float16":
        weights = m.op("DEQUANTIZE", [weights], m.tensor(F32, (width, width)))
    m.output(m.op("FULLY_CONNECTED", [m.x((1, width)), weights, -1]))
    (tmp_path / "model.tflite").write_bytes(m.content())
    mapped_files = []

    def optimize(program, *_):
        steps = program.functions[0].steps
        arrays = [each.data for step in steps for each in step.operands if each.data is not None]
        address = max(arrays, key=np.size).ctypes.data
        mapped_files.append(file_mapped_at(address))
        raise PlanningStarts

    monkeypatch.setattr(stages, "optimize", optimize)
    with pytest.raises(PlanningStarts):
        ext.compile(tmp_path / "model.tflite")
    assert mapped_files[0].endswith("model.tflite" if dtype == "int8" else "(deleted)")


def file_mapped_at(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, stop = (int(each, 16) for each in line.split()[0].split("-"))
            if start <= address < stop:
                return line.strip()
