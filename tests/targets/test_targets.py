"""Target strings, toolchains, and programs for boards."""

import importlib.util
import json
import re
import subprocess

import numpy as np
import pytest
import tvm
from bare_metal import run_on_cortex_m
from founding_cases import casts
from kernel_cases import kernel_model
from make_model import example_model
from support import F32, I8, RandomModel, assert_equal, assert_like_litert, litert

import tvm_tflite_ext as ext
from tvm_tflite_ext.runtime import emulator
from tvm_tflite_ext.stages import instruction_set, resolve
from tvm_tflite_ext.targets.presets import PRESETS

PI_5 = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}


@pytest.mark.parametrize(
    ("target", "triple", "kernels"),
    [
        (" Raspberry-Pi-3 ", "aarch64-unknown-linux-gnu", "NEON"),
        ("graviton2", "aarch64-unknown-linux-gnu", "NEON dot product"),
        (
            "llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+dotprod,+i8mm",
            "aarch64-unknown-linux-gnu",
            "NEON i8mm",
        ),
        (
            "llvm -device=arm_cpu -mtriple=armv7l-linux-gnueabihf -mattr=+neon",
            "armv7-unknown-linux-gnueabihf",
            "ARMv7 NEON",
        ),
        ("llvm -mtriple=x86_64-pc-linux-gnu -mcpu=core-avx2", "x86_64-unknown-linux-gnu", "AVX2"),
        ("llvm -mtriple=aarch64-linux-android", "aarch64-unknown-linux-android", "NEON"),
        (
            "llvm -mtriple=thumbv7em-none-eabi -mcpu=cortex-m4",
            "thumbv7em-unknown-none-eabi",
            "scalar",
        ),
        ("raspberry-pi/4b-aarch64", "aarch64-unknown-linux-gnu", "NEON"),
        (json.dumps(PI_5), "aarch64-unknown-linux-gnu", "NEON dot product"),
        (tvm.target.Target(PI_5), "aarch64-unknown-linux-gnu", "NEON dot product"),
    ],
)
def test_ways_to_name_a_target(target, triple, kernels, capfd):
    found = resolve(target)
    assert (found.triple, instruction_set(found).name, capfd.readouterr().err) == (
        triple,
        kernels,
        "",
    )


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a67", "did you mean cortex-a"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+dotproduct", "did you mean dotprod"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=pentium4", "pentium4"),
        ("llvm -mcpus=skylake", "did you mean mcpu"),
        ("llvm -mtriple=mips-linux-gnu", "not supported"),
        ("llvm -mtriple=aarch64-apple-darwin", "not supported"),
        ("{not json", "cannot read"),
        ("graviton", "graviton2|graviton3"),
        ("", "unknown target"),
        (7, "not int"),
    ],
)
def test_a_wrong_target_is_never_a_silent_fallback(target, message, capfd):
    with pytest.raises(ext.TargetError, match=message):
        ext.compile(example_model(), target)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("target", [name for name in PRESETS if not name.startswith("cortex-m")])
def test_presets_ask_for_an_old_glibc_and_run(target, tmp_path):
    package = assert_like_litert(kernel_model("fused", [I8]), target, runs=1, threads=2)
    package.save(tmp_path / "model.so")
    listing = subprocess.check_output(["readelf", "-dV", tmp_path / "model.so"], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= 17
    assert set(re.findall(r"Shared library: \[(?:lib)?([a-z]+)", listing)) <= {
        "c",
        "m",
        "pthread",
        "ld",
    }


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("raspberry-pi-5", "aarch64-linux-gnu-gcc"),
        ("raspberry-pi-armv7", "arm-linux-gnueabihf-gcc"),
    ],
)
def test_gnu_cross_compilers(target, compiler):
    assert_like_litert(kernel_model("fused"), target, runs=1, cross_compiler=compiler)


def test_zigs_cache_never_links_stale_weights():
    for seed in range(2):
        model = RandomModel(seed)
        assert_like_litert(
            model.output(model.op("ADD", [model.x((8,)), model.c((8,))])), "aarch64", runs=1
        )


def test_without_a_toolchain_both_remedies_are_named(monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "ziglang" else find(name, *rest),
    )
    with pytest.raises(ext.TargetError, match=r"`cross` extra.*--cross-compiler"):
        ext.compile(example_model(), "raspberry-pi-4")


def test_a_library_refuses_an_older_core(monkeypatch):
    monkeypatch.setattr(emulator, "qemu_cpu", lambda manifest: "cortex-a72")
    with pytest.raises(ext.ExecutionError, match="this CPU lacks"):
        ext.compile(example_model(), "raspberry-pi-5").executor()


def test_runner(tmp_path):
    package = ext.compile(example_model(), "raspberry-pi-armv7", runner=True)
    image = RandomModel().values((1, 32, 32, 3), "uint8")
    (tmp_path / "runner").write_bytes(package.files["runner"])
    (tmp_path / "runner").chmod(0o755)
    image.tofile(tmp_path / "in")
    line = [
        *emulator.emulator_command(package.manifest),
        "./runner",
        "--threads",
        "2",
        "--repeat",
        "2",
    ]
    assert "2 runs on 2 threads: mean" in subprocess.check_output(
        [*line, "in", "out"], cwd=tmp_path, text=True
    )
    assert_equal([np.fromfile(tmp_path / "out", F32)[None]], litert(example_model()).run([image]))
    assert (
        b"exactly 3072 bytes"
        in subprocess.run([*line, "out"], cwd=tmp_path, capture_output=True).stderr
    )


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize(
    "model",
    [
        *(casts(dtype, (I8, F32, "complex64")) for dtype in (I8, F32, "complex64")),
        kernel_model("fused"),
        kernel_model("reductions", [I8]),
    ],
)
def test_bare_metal(model, target, tmp_path):
    package, inputs = ext.compile(model.content(), target), model.feed()
    assert_equal(run_on_cortex_m(package, inputs, tmp_path), litert(model.content()).run(inputs))
    assert package.manifest.flash_bytes > 0
    with pytest.raises(ext.PackageError, match="firmware"):
        package.executor()
