"""The models in the folder that TFLITE_MODELS names, on each target that TFLITE_TARGETS lists."""

import itertools

import numpy as np
import pytest
from settings import MODELS, SWEEPS, TARGETS
from support import ARM_TARGETS, assert_equal, litert, run, run_on_vm

import tvm_tflite_ext as ext
from tvm_tflite_ext.verification.inputs import varied_input

pytestmark = MODELS.needed
# These take longest, and smaller models have the same kinds of layers.
SLOW = (
    *("traffic_ssd_uint8", "mobilenet_v2_uint8", "mobilenet_v2_nchw_int8"),
    *("deeplab_v3_uint8", "movenet_int8", "person_detect_int8"),
)
PATHS = [path for path in MODELS.glob("*.tflite") if SWEEPS or path.stem not in SLOW]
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


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55", "riscv64", "wasm32"])
def test_away_from_x86_and_cortex_a(target):
    content, inputs, wanted = with_inputs("kws_int8")
    assert_equal(run(ext.compile(content, target).executor(), inputs), wanted)
