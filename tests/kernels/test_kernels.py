"""Every kernel family on every instruction set."""

import platform

import numpy as np
import pytest
from guarded import run_guarded
from kernel_cases import FAMILIES, kernel_model
from support import (
    ARM_TARGETS,
    F32,
    I8,
    I32,
    RandomModel,
    assert_equal,
    assert_like_litert,
    litert,
    run,
)
from tvm import tirx

import tvm_tflite_ext as ext
from tvm_tflite_ext import stages
from tvm_tflite_ext.kernels import isa
from tvm_tflite_ext.kernels.isa import x86
from tvm_tflite_ext.kernels.language import vectors as v

IS_X86 = platform.machine() == "x86_64"
BY_NAME = {row[2].name: row for row in reversed(isa.TABLE)}
HOST_SETS = ["portable", "scalar", *(("SSE2", "AVX2", "AVX-512 VNNI") if IS_X86 else ())]


def in_plain_operations(name, dtype, *args, real=x86.instruction):
    """An instruction of AVX-512 for a CPU without it: by halves, or from its definition."""
    if name == "vpdpbusd":
        total, products = args[0], tirx.Mul(*(v.cast(arg, "int32") for arg in args[1:]))
        for first in range(4):
            total = tirx.Add(total, v.shuffle([products], range(first, v.lanes_of(products), 4)))
        return total
    if v.lanes_of(v.bits(args[0], "int32")) < 16:
        return real(name, dtype, *args)
    halves = zip(*(v.split(arg, v.lanes_of(arg) // 2) for arg in args), strict=True)
    return v.join([real(name, dtype, *half) for half in halves])


def use(name, monkeypatch):
    _, needs, chosen = BY_NAME.get(name, ("", set(), isa.PORTABLE))
    monkeypatch.setattr(stages, "instruction_set", lambda *_: chosen)
    if not needs <= stages.resolve("native").features:
        monkeypatch.setattr(x86, "instruction", in_plain_operations)
        monkeypatch.setattr(x86, "_permute", x86._look_up)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", HOST_SETS)
def test_on_the_host_between_guard_pages(name, family, monkeypatch, tmp_path):
    use(name, monkeypatch)
    model = kernel_model(family)
    package, inputs = (
        ext.compile(model.content(), "llvm" if name == "SSE2" else "native"),
        model.feed(),
    )
    wanted = litert(model.content()).run(inputs)
    assert package.manifest.instruction_set == name
    for outputs in run_guarded(package, inputs, tmp_path):
        assert_equal(outputs, wanted)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("target", ARM_TARGETS)
def test_on_arm(target, family):
    assert_like_litert(kernel_model(family), target, runs=1)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=znver4", "vpdpbusd"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512", "vpmaddwd"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=alderlake", "vpdpbusd"),
        ("raspberry-pi-4", "sadalp"),
        ("raspberry-pi-5", "sdot"),
        ("graviton3", "smmla"),
        ("raspberry-pi-armv7", "vpadal"),
    ],
)
def test_uint8_models_use_the_targets_dot_product(target, instruction):
    model = RandomModel()
    model.output(model.conv(model.x((1, 4, 4, 32), "uint8"), 32, 16))
    package = ext.compile(model.content(), target, dump_code=["asm"])
    assert instruction in package.code["asm"]


@pytest.mark.parametrize("target", ["native", *ARM_TARGETS])
def test_extreme_values_do_not_overflow(target):
    model = RandomModel()
    x = model.x((1, 3, 5, 64), I8, (1, 127), (-128, -128))
    for value, scale in ((-128, 2e4), (127, 2e4), (-128, 1e12)):
        weights = model.constant(np.full((5, 1, 1, 64), value), I8, (1, 0))
        bias = model.constant([0, 1, -1, 2**30, -(2**30)], I32, (1, 0))
        model.output(
            model.op("CONV_2D", [x, weights, bias], model.y(I8, (scale, 0)), stride_h=1, stride_w=1)
        )
    assert_like_litert(model, target, runs=1)


@pytest.mark.parametrize("family", FAMILIES)
def test_results_do_not_depend_on_the_threads(family, monkeypatch):
    monkeypatch.setattr("tvm_tflite_ext.plan.schedule._PARALLEL_CYCLES", 0)
    model = kernel_model(family, (F32, "uint8"))
    package, inputs = ext.compile(model.content()), model.feed()
    results = [
        [output.tobytes() for output in run(package.executor(threads), inputs)]
        for threads in (1, 2, 5)
    ]
    assert results[0] == results[1] == results[2]


def test_fast_rounding_stays_within_a_step():
    model = kernel_model("pointwise", [I8])
    package, inputs = ext.compile(model.content(), rounding="fast"), model.feed()
    pairs = zip(run(package.executor(), inputs), litert(model.content()).run(inputs), strict=True)
    assert max(np.abs(ours.astype(int) - theirs).max() for ours, theirs in pairs) <= 1
    assert package.manifest.rounding == "fast"
