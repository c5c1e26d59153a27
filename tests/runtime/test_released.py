"""Packages that the first release saved. They are for baseline CPUs, so any x86-64 runs them."""

import numpy as np
import pytest
from settings import RELEASED
from support import assert_equal, run

import tvm_tflite_ext as ext

pytestmark = RELEASED.needed


@pytest.mark.parametrize("name", ["static", "state", "vm", "aarch64"])
def test_version_1_runs(name):
    package = ext.load(RELEASED / "v1" / f"{name}.tar")
    assert package.manifest.cpu_flags == ()
    executor = package.executor(threads=2)
    assert executor.is_emulated == (name == "aarch64")
    with np.load(RELEASED / "v1" / f"{name}.npz") as arrays:
        inputs, of_second_run = [arrays["in0"]], [arrays["out0"]]
    for _ in range(2):
        run(executor, inputs)
        assert_equal(run(executor, inputs), of_second_run)
        executor.reset()


def test_version_1_is_saved_as_it_was(tmp_path):
    package = ext.load(RELEASED / "v1" / "static.tar")
    package.save(tmp_path / "other.so")
    assert (tmp_path / "other.so").read_bytes() == package.files["model.so"]
    assert package.archive() == (RELEASED / "v1" / "static.tar").read_bytes()
