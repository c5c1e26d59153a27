"""The models in the folder that TFLITE_MODELS names, on each target that TFLITE_TARGETS lists."""

import itertools

import numpy as np
import pytest
from bare_metal import run_on_cortex_m
from settings import MODELS, TARGETS
from support import ARM_TARGETS, assert_equal, litert, run_on_vm

import tvm_tflite_ext as ext
from tvm_tflite_ext.verification.reference import varied_input

pytestmark = MODELS.needed
PATHS = MODELS.glob("*.tflite")
SMALL = [path for path in PATHS if path.stat().st_size < 100_000]
BUILDS = [*itertools.product(PATHS, TARGETS), *zip(SMALL, itertools.cycle(ARM_TARGETS))]


def with_inputs(name):
    content = (MODELS / f"{name}.tflite").read_bytes()
    infos = ext.inspect(content).inputs
    inputs = [varied_input(info, np.random.default_rng(0), run=1) for info in infos]
    return content, inputs, litert(content).run(inputs)


@pytest.mark.filterwarnings("error::UserWarning")  # Such as a fall back to the VM.
@pytest.mark.parametrize(("path", "target"), BUILDS, ids=lambda x: getattr(x, "stem", x))
def test_equals_litert(path, target):
    result = ext.verify(path, target, runs=2)
    assert result, result.first_departure


@pytest.mark.parametrize("name", ["kws_int8", "resnet8_f32"])
def test_on_tvms_vm(name):
    content, inputs, wanted = with_inputs(name)
    for options in ({}, {"relax_pipeline": ext.get_pipeline("llvm")}):
        assert_equal(run_on_vm(ext.from_tflite(content), inputs, **options), wanted)


@pytest.mark.parametrize("name", ["sine_int8", "kws_int8"])
def test_on_a_cortex_m4(name, tmp_path):
    content, inputs, wanted = with_inputs(name)
    assert_equal(run_on_cortex_m(ext.compile(content, "cortex-m4"), inputs, tmp_path), wanted)
