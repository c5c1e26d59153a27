"""The kernels of every row of the instruction-set table, against LiteRT."""

import re

import numpy as np
import pytest
from guarded import run_guarded
from instruction_sets import ROWS, picked_for, row_id, target_of, use_on_host
from kernel_cases import FAMILIES, extreme_model, halves_model, kernel_model, sampler_model
from settings import SWEEPS
from support import (
    ARM_TARGETS,
    I8,
    U8,
    RandomModel,
    assert_equal,
    assert_like_litert,
    litert,
    run,
)

import tvm_tflite_ext as ext
from tvm_tflite_ext.kernels.isa.neon import Neon
from tvm_tflite_ext.kernels.isa.wasm import Wasm

EMULATED_ROWS = [row for row in ROWS if isinstance(row.isa, Neon | Wasm)]
# test_microcontrollers.py runs the rest.
HOST_ROWS = [row for row in ROWS if row not in EMULATED_ROWS and "mclass" not in row.features]
# The first row, which has every feature, runs every family. So does AVX2. The plain rows take turns
# at them, except in a sweep. Between them they have each width of vector and each dot product.
PLAIN = ("portable", "scalar", "SSE2")
# In the other families, these extensions change nothing.
BYTE_EXTENSIONS = {"dotprod", "simd128"}
WITH_BYTE_PRODUCTS = ("pointwise", "spatial", "depthwise", "matmul", "computed", "narrow_weights")
# What each instruction set multiplies bytes with, and what it looks them up with.
INSTRUCTIONS = {
    "AVX-512 VNNI": ("vpdpbusd.*zmm", "vpdpbusd.*ymm", "vpshufb.*zmm|vperm[it]2b"),
    "AVX-512": ("vpmaddwd.*zmm", "vpmaddwd.*ymm", "vpshufb.*zmm"),
    "AVX-VNNI": ("vpdpbusd.*ymm", "vpshufb.*ymm"),
    "AVX2": ("vpmaddwd.*ymm", "vpshufb.*ymm"),
    "SSE2": ("pmaddwd",),
    "NEON i8mm": ("smmla", "tbx"),
    "NEON dot product": ("sdot", "tbx"),
    "NEON": ("sadalp", "tbx"),
    "ARMv7 NEON": ("vpadal",),
    "Helium": ("vmla(da)?va.s8", "vqrdmulh"),
    "DSP": ("smlad", "smmlar"),
    "Cortex-M": ("muls",),
    "scalar": ("mla",),
    "WebAssembly SIMD": ("i32x4.dot_i16x8_s", "i8x16.narrow"),
    "portable": ("vsetivli|vsetvli",),
}


def host_families(row):
    if row == ROWS[0] or row.isa.name == "AVX2" or (SWEEPS and row.isa.name in PLAIN):
        return list(FAMILIES)
    if row.isa.name in PLAIN:
        return [*list(FAMILIES)[PLAIN.index(row.isa.name) :: len(PLAIN)], "sampler"]
    return ["sampler"]


def host_cases():
    for row in HOST_ROWS:
        for family in host_families(row):
            yield pytest.param(row, family, id=f"{row_id(row)}-{family}")


def emulated_cases():
    for row in EMULATED_ROWS:
        for family in (
            WITH_BYTE_PRODUCTS if row.features & BYTE_EXTENSIONS and not SWEEPS else FAMILIES
        ):
            yield pytest.param(row, family, id=f"{row_id(row)}-{family}")


@pytest.mark.parametrize(("row", "family"), list(host_cases()))
def test_on_the_host_between_guard_pages_and_on_threads(row, family, monkeypatch, tmp_path):
    monkeypatch.setattr("tvm_tflite_ext.plan.planner._PARALLEL_CYCLES", 0)
    model = sampler_model() if family == "sampler" else kernel_model(family)
    package = ext.compile(model.content(), use_on_host(row, monkeypatch))
    assert package.manifest.instruction_set == row.isa.name

    inputs = model.feed()
    wanted = litert(model.content()).run(inputs)
    for outputs in run_guarded(package, inputs, tmp_path):
        assert_equal(outputs, wanted)
    for threads in (2, 5):
        shared = run(package.executor(threads), inputs)
        assert [array.tobytes() for array in shared] == [array.tobytes() for array in outputs]


@pytest.mark.parametrize(("row", "family"), list(emulated_cases()))
def test_under_emulation(row, family):
    package = assert_like_litert(kernel_model(family), target_of(row), runs=1)
    assert package.manifest.instruction_set == row.isa.name


@pytest.mark.parametrize("row", ROWS, ids=row_id)
def test_a_target_picks_the_row_and_builds_its_own_instructions(row):
    """No stand-ins here, so LLVM sees the intrinsics that this CPU may not run."""
    model = RandomModel()
    x = model.x((1, 2, 2, 32), U8)
    table = model.op("HARD_SWISH", [x], model.y(U8))
    model.output(model.conv(x, 32, 16), model.conv(model.x((1, 2, 2, 32), I8), 32, 8), table)
    assert picked_for(target_of(row)) == row.isa
    package = ext.compile(model.content(), target_of(row), server=False, dump_code=["asm"])
    assembly = package.code["asm"]
    for pattern in INSTRUCTIONS[row.isa.name]:
        assert re.search(pattern, assembly), pattern
    assert bool(re.search("vperm[it]2b", assembly)) == ("avx512vbmi" in row.features)


@pytest.mark.parametrize("target", ["native", *ARM_TARGETS])
def test_extreme_values_do_not_overflow(target):
    assert_like_litert(extreme_model(), target, runs=1)


@pytest.mark.parametrize("row", HOST_ROWS, ids=row_id)
def test_sums_round_as_in_litert_on_both_sides_of_a_half(row, monkeypatch):
    model, inputs = halves_model()
    package = ext.compile(model.content(), use_on_host(row, monkeypatch))
    assert_equal(run(package.executor(), inputs), litert(model.content()).run(inputs))


def test_sums_round_as_in_litert_in_webassembly():
    model, inputs = halves_model()
    package = ext.compile(model.content(), "wasm32")
    assert_equal(run(package.executor(), inputs), litert(model.content()).run(inputs))


def test_fast_rounding_stays_within_a_step():
    model = kernel_model("pointwise", [I8])
    package = ext.compile(model.content(), rounding="fast")
    inputs = model.feed()
    pairs = zip(run(package.executor(), inputs), litert(model.content()).run(inputs), strict=True)
    assert max(np.abs(ours.astype(int) - theirs).max() for ours, theirs in pairs) <= 1
    assert package.manifest.rounding == "fast"
