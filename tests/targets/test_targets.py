"""Target strings, toolchains, and programs for boards."""

import importlib.util
import json
import platform
import re
import subprocess

import numpy as np
import pytest
import tvm
from kernel_cases import kernel_model
from make_model import example_model
from runtime_cases import VECTOR, unary
from support import F32, I8, RandomModel, assert_equal, assert_like_litert, litert, run
from tvm.support import cc
from tvm.target import codegen

import tvm_tflite_ext as ext
from tvm_tflite_ext.kernels.isa import table
from tvm_tflite_ext.runtime import emulator
from tvm_tflite_ext.targets import native
from tvm_tflite_ext.targets.presets import PRESETS
from tvm_tflite_ext.targets.target import resolve
from tvm_tflite_ext.targets.toolchain import find_toolchain

ARM64, ARMV7 = "aarch64-unknown-linux-gnu", "armv7-unknown-linux-gnueabihf"
PI_5 = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}


def kernels_of(target):
    return table.pick(target.architecture, target.features).name


def without_zig(monkeypatch):
    find_spec = importlib.util.find_spec

    def find_all_but_zig(name, *rest):
        return None if name == "ziglang" else find_spec(name, *rest)

    monkeypatch.setattr(importlib.util, "find_spec", find_all_but_zig)


@pytest.fixture(scope="module")
def any_manifest():
    return unary().manifest


@pytest.mark.parametrize(
    ("target", "triple", "kernels"),
    [
        (" Raspberry-Pi-3 ", ARM64, "NEON"),
        ("graviton2", ARM64, "NEON dot product"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+dotprod,+i8mm", ARM64, "NEON i8mm"),
        ("llvm -device=arm_cpu -mtriple=armv7l-linux-gnueabihf -mattr=+neon", ARMV7, "ARMv7 NEON"),
        ("llvm -mtriple=x86_64-pc-linux-gnu -mcpu=core-avx2", "x86_64-unknown-linux-gnu", "AVX2"),
        ("llvm -mtriple=aarch64-linux-android", "aarch64-unknown-linux-android", "NEON"),
        ("llvm -mtriple=arm-none-eabi -mcpu=cortex-m4", "thumbv7em-unknown-none-eabi", "DSP"),
        ("raspberry-pi/4b-aarch64", ARM64, "NEON"),
        (json.dumps(PI_5), ARM64, "NEON dot product"),
        (tvm.target.Target(PI_5), ARM64, "NEON dot product"),
        # LLVM's aliases for CPUs.
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=apple-m1", ARM64, "NEON dot product"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cobalt-100", ARM64, "NEON i8mm"),
    ],
)
def test_ways_to_name_a_target(target, triple, kernels, capfd):
    found = resolve(target)
    assert (found.triple, kernels_of(found)) == (triple, kernels)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("llvms_name", ["generic", "athlon-xp", "i686", "(unknown)", "znver4"])
@pytest.mark.parametrize(
    ("flags", "kernels"),
    [("pni", "SSE2"), ("pni ssse3 sse4_1 sse4_2 avx avx2 fma f16c", "AVX2")],
)
def test_native_on_a_virtual_cpu(llvms_name, flags, kernels, monkeypatch, tmp_path, capfd):
    (tmp_path / "cpuinfo").write_text(f"flags : sse sse2 {flags}\n")
    monkeypatch.setattr(native, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(codegen, "llvm_get_system_cpu", lambda: llvms_name)
    found = resolve("native")
    assert kernels_of(found) == kernels
    assert {feature.flag for feature in found.checked_features.values()} == set(flags.split())
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("target", "core"),
    [
        ("raspberry-pi-4", "cortex-a72"),
        ("graviton3", "max,sve=off"),
        ("raspberry-pi-armv7", "cortex-a7"),
        ("llvm -mtriple=aarch64-linux-gnu", "cortex-a53"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a55", "cortex-a76"),
        ("llvm -mtriple=armv5te-linux-gnueabi", "arm926,vfp=off"),
        ("llvm -mtriple=armv6-linux-gnueabihf", "arm1176"),
        ("llvm -mtriple=armv7-linux-gnueabihf", "cortex-a8"),
        ("llvm -mtriple=armv7-linux-gnueabihf -mattr=-neon", "cortex-a8,neon=off"),
        ("llvm -mtriple=armv7-linux-gnueabi -mcpu=cortex-a9", "cortex-a9,neon=off,vfp=off"),
        ("llvm -mtriple=armv7-linux-gnueabihf -mcpu=cortex-a17", "cortex-a7"),
        ("llvm -mtriple=armv7-linux-gnueabihf -mcpu=cortex-a53", "max"),
        ("llvm -mtriple=x86_64-linux-gnu", "qemu64"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v2", "Nehalem"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=x86-64-v3", "Haswell"),
    ],
)
def test_the_emulated_core_is_the_least_that_runs_the_target(target, core, any_manifest):
    found = resolve(target)
    manifest = any_manifest._replace(
        target=str(found),
        architecture=found.architecture,
        triple=found.triple,
        cpu=found.cpu,
        cpu_flags=tuple(feature.flag for feature in found.checked_features.values()),
    )
    assert emulator.qemu_cpu(manifest) == core


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a67", "did you mean cortex-a"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+dotproduct", "did you mean dotprod"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=pentium4", "pentium4"),
        ("llvm -mcpus=skylake", "did you mean mcpu"),
        ("llvm -mtriple=mips-linux-gnu", "not supported"),
        ("llvm -mtriple=aarch64-unknown-freebsd", "not supported"),
        ("llvm -mtriple=armv77-linux-gnueabihf", "not supported"),
        ("llvm -mtriple=thumbv6m-none-eabihf -mcpu=cortex-m0plus", "needs an FPU"),
        ("llvm -mtriple=armv7-linux-gnueabi -mfloat-abi=hardfp", "hard, softfp, soft"),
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


@pytest.mark.parametrize("target", [name for name in PRESETS if "linux" in PRESETS[name].triple])
def test_presets_ask_for_an_old_glibc_and_run(target, tmp_path):
    m = RandomModel()
    m.output(m.op("TANH", [m.x((5,))]), m.conv(m.x((1, 12, 12, 8), I8), 8, 16, (3, 3)))
    assert_like_litert(m, target, runs=1, threads=2).save(tmp_path / "model.so")
    listing = subprocess.check_output(["readelf", "-dV", tmp_path / "model.so"], text=True)
    oldest_glibc = 27 if target == "riscv64" else 17
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", listing))) <= oldest_glibc
    libraries = re.findall(r"Shared library: \[(?:lib)?([a-z]+)", listing)
    assert set(libraries) <= {"c", "m", "pthread", "ld"}


def test_on_an_arm_host_a_preset_keeps_the_old_glibc(monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert "aarch64-linux-gnu.2.17" in find_toolchain(resolve("raspberry-pi-4")).compiler
    assert "ziglang" not in find_toolchain(resolve("llvm")).compiler
    without_zig(monkeypatch)
    with pytest.warns(UserWarning, match="glibc"):
        find_toolchain(resolve("raspberry-pi-4"))


def test_android_gets_pages_of_16_kb(tmp_path):
    # Like the NDK's clang, this compiler assumes 4 KB unless it is told otherwise.
    compiler = tmp_path / "clang"
    compiler.write_text('#!/bin/sh\nexec aarch64-linux-gnu-gcc -Wl,-z,max-page-size=4096 "$@"\n')
    compiler.chmod(0o755)
    android = "llvm -mtriple=aarch64-linux-android"
    package = unary(target=android, cross_compiler=compiler, runner=True)
    for name in ("model.so", "runner"):
        (tmp_path / name).write_bytes(package.files[name])
        segments = subprocess.check_output(["readelf", "-lW", tmp_path / name], text=True)
        assert set(re.findall(r"LOAD .* (0x\w+)", segments)) == {"0x4000"}


@pytest.mark.parametrize(
    ("target", "compiler"),
    [
        ("raspberry-pi-5", "aarch64-linux-gnu-gcc"),
        ("raspberry-pi-armv7", "arm-linux-gnueabihf-gcc"),
    ],
)
def test_gnu_cross_compilers(target, compiler):
    assert_like_litert(kernel_model("fused", [I8]), target, runs=1, cross_compiler=compiler)


def test_a_link_function_of_tvms_as_the_cross_compiler(tmp_path):
    m = RandomModel()
    m.output(m.op("TANH", [m.x((5,))]))
    link = cc.cross_compiler("aarch64-linux-gnu-g++")
    options = f"-Wl,-Map={tmp_path / 'map'}"
    assert_like_litert(m, "aarch64", runs=1, cross_compiler=link, cross_compiler_options=options)
    assert "model_run" in (tmp_path / "map").read_text()
    with pytest.raises(ext.TargetError, match="wrote no library"):
        unary(cross_compiler=lambda *_, **__: None)


def test_zigs_cache_never_links_stale_weights():
    for seed in range(2):
        m = RandomModel(seed)
        m.output(m.op("ADD", [m.x((8,)), m.c((8,))]))
        assert_like_litert(m, "aarch64", runs=1)


def test_without_a_toolchain_both_remedies_are_named(monkeypatch):
    without_zig(monkeypatch)
    with pytest.raises(ext.TargetError, match=r"`cross` extra.*--cross-compiler"):
        ext.compile(example_model(), "raspberry-pi-4")


@pytest.mark.parametrize(
    ("target", "core"),
    [
        ("raspberry-pi-5", "cortex-a72"),
        ("llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76 -mattr=+bf16", "cortex-a76"),
        ("llvm -mtriple=armv7-linux-gnueabihf -mcpu=cortex-a53", "cortex-a7"),
        ("llvm -mtriple=armv8a-linux-gnueabihf -mcpu=cortex-a76", "cortex-a15"),
        ("llvm -mtriple=riscv64-linux-gnu -mattr=+v", "rv64,v=false"),
    ],
)
def test_a_library_refuses_an_older_core(target, core, monkeypatch):
    package = unary(target=target)
    if package.manifest.architecture != "riscv64":  # qemu does not report its vectors.
        assert_equal(run(package.executor(), [VECTOR]), [-VECTOR])
    monkeypatch.setattr(emulator, "qemu_cpu", lambda manifest: core)
    with pytest.raises(ext.ExecutionError, match="this CPU lacks"):
        package.executor()


@pytest.mark.parametrize("feature", ["egpr", "ndd", "avxvnniint8", "avx10.2"])
def test_the_newest_x86_features_are_checked(feature):
    package = unary(target=f"llvm -mtriple=x86_64-linux-gnu -mcpu=haswell -mattr=+{feature}")
    assert f"this CPU lacks {feature},".encode() in package.files["model.so"]


def test_what_the_system_cannot_report_is_not_used():
    features = resolve("llvm -mtriple=armv8a-linux-gnueabihf -mcpu=cortex-a76").features
    assert {"v8", "neon"} <= features
    assert not features & {"dotprod", "fullfp16", "v8.1a"}


def test_runner(tmp_path):
    package = ext.compile(example_model(), "raspberry-pi-armv7", runner=True)
    image = RandomModel().values((1, 32, 32, 3), "uint8")
    (tmp_path / "runner").write_bytes(package.files["runner"])
    (tmp_path / "runner").chmod(0o755)
    image.tofile(tmp_path / "in")
    qemu = emulator.emulator_command(package.manifest)
    command = [*qemu, "./runner", "--threads", "2", "--repeat", "2"]

    printed = subprocess.check_output([*command, "in", "out"], cwd=tmp_path, text=True)
    assert "2 runs on 2 threads: mean" in printed
    scores = np.fromfile(tmp_path / "out", F32).reshape(1, -1)
    assert_equal([scores], litert(example_model()).run([image]))

    with_wrong_input = subprocess.run([*command, "out"], cwd=tmp_path, capture_output=True)
    assert b"exactly 3072 bytes" in with_wrong_input.stderr
