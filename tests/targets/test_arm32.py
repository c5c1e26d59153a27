"""32-bit Arm: nothing in a library may be newer than its target."""

import re
import subprocess

import pytest
from founding_cases import WithEdges
from kernel_cases import kernel_model
from runtime_cases import unary
from settings import SWEEPS
from support import F32, I8, RandomModel, assert_like_litert

import tvm_tflite_ext as ext
from tvm_tflite_ext.runtime.emulator import emulator_command
from tvm_tflite_ext.targets.presets import PRESETS
from tvm_tflite_ext.targets.target import resolve

PI_ZERO = "llvm -mtriple=arm-linux-gnueabihf -mcpu=arm1176jzf-s"


def binutil(tool, flags, path):
    return subprocess.check_output([f"arm-linux-gnueabihf-{tool}", flags, path], text=True)


def layers():
    m = RandomModel()
    floats = m.op("TANH", [m.conv(m.x((1, 12, 12, 8)), 8, 16, (3, 3))])
    return m.output(floats, m.conv(m.x((1, 5, 5, 3), I8), 3, 5, (3, 3)))


def casts():
    m, types = WithEdges("casts"), (I8, F32, "complex64")
    for x in [m.x((43,), source, None) for source in types]:
        m.output(*(m.op("CAST", [x], m.y(target, None), table=False) for target in types))
    return m


FIRMWARE_MODELS = [casts(), kernel_model("fused"), kernel_model("reductions", [I8])]


@pytest.mark.parametrize(
    ("flags", "version", "has", "lacks"),
    [
        ("arm-linux-gnueabihf -mcpu=arm1176jzf-s", "armv6kz", "vfp2", "v7"),
        ("armv7-linux-gnueabihf -mcpu=arm1176jzf-s", "armv6kz", "vfp2", "neon"),
        ("armv6l-linux-gnueabihf", "armv6", "vfp2", "v7"),
        ("armv5te-linux-gnueabi", "armv5te", "strict-align", "fpregs"),
        ("arm-none-eabi -mcpu=cortex-m4", "armv7e-m", "mclass", "fpregs"),
        ("thumbv7em-none-eabihf", "armv7e-m", "vfp4d16sp", "fp64"),
        ("thumbv7em-none-eabi -mcpu=cortex-m4 -mfloat-abi=softfp", "armv7e-m", "fpregs", "fp64"),
        ("armv7-linux-gnueabihf -mcpu=cortex-a7 -mfloat-abi=soft", "armv7-a", "v7", "fpregs"),
        ("armv7-linux-gnueabi -mattr=+neon", "armv7-a", "neon", "soft-float"),
        ("armv7-linux-androideabi", "armv7-a", "neon", "soft-float"),
    ],
)
def test_the_triple_the_cpu_and_the_float_abi_agree(flags, version, has, lacks):
    target = resolve(f"llvm -mtriple={flags}")
    assert has in target.features
    assert lacks not in target.features
    assert target.arm32.version == version
    assert resolve(str(target)).features == target.features


def test_armv6_suits_an_armv6_core(tmp_path):
    # To run it, zig first builds a C library, which takes over a minute.
    if SWEEPS:
        package = assert_like_litert(layers(), PI_ZERO, runs=1, threads=2)
        _, *options = emulator_command(package.manifest, package.files["server"])
        assert options == ["-cpu", "arm1176"]
    else:
        package = ext.compile(layers().content(), PI_ZERO, server=False)
    package.save(tmp_path / "model.so")
    attributes = binutil("readelf", "-A", tmp_path / "model.so")
    assert re.search(r"Tag_CPU_arch: v6(K|KZ)?\n", attributes)
    assert "Tag_FP_arch: VFPv2" in attributes


def test_a_compiler_whose_own_code_is_too_new_is_refused():
    with pytest.raises(ext.TargetError, match="ARMv7 code"):
        unary(target=PI_ZERO, cross_compiler="arm-linux-gnueabihf-gcc")


@pytest.mark.parametrize(
    "flags",
    [
        "thumbv6m-none-eabi -mcpu=cortex-m0plus",
        "thumbv7em-none-eabihf -mcpu=cortex-m4 -mfloat-abi=soft",
        "thumbv8.1m.main-none-eabihf -mcpu=cortex-m55 -mfloat-abi=soft",
    ],
)
def test_firmware_needs_no_fpu_atomics_or_writable_data(flags, tmp_path):
    library = tmp_path / "model.a"
    ext.compile(layers().content(), f"llvm -mtriple={flags}", server=False).save(library)
    mnemonics = re.findall(r"^ +\w+:\t[\w ]+\t(\w+)", binutil("objdump", "-d", library), re.M)
    assert "bl" in mnemonics
    assert not [mnemonic for mnemonic in mnemonics if mnemonic.startswith("v")]
    assert not re.findall(r"__(?:atomic|sync)_\w+", binutil("nm", "-u", library))
    _, data, bss, *_ = binutil("size", "-t", library).splitlines()[-1].split()
    assert (data, bss) == ("0", "0")


@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("model", FIRMWARE_MODELS)
def test_bare_metal(model, target):
    assert assert_like_litert(model, target, runs=1).manifest.flash_bytes > 0


@pytest.mark.parametrize("target", [name for name in PRESETS if name.startswith("cortex-m")])
def test_each_microcontroller_runs_a_model_and_counts_its_instructions(target):
    m = RandomModel()
    m.output(m.conv(m.x((1, 5, 5, 3), I8), 3, 5, (3, 3)), m.op("NEG", [m.x((3,))]))
    executor = assert_like_litert(m, target, runs=1).executor()
    convolution = max(executor.profile(1), key=lambda kernel: kernel.macs)
    # No core here does more than 16 in an instruction.
    assert convolution.macs / 16 < convolution.instructions < convolution.macs * 20


def test_a_model_that_calls_libm_is_emulated_with_newlib():
    m = RandomModel()
    m.output(m.op("ATAN2", [m.x((5,)), m.x((5,))]))
    with pytest.raises(ext.PackageError, match=r"calls atan2f, .* arm-none-eabi-gcc"):
        ext.compile(m.content(), "cortex-m4").executor()
    assert_like_litert(m, "cortex-m4", cross_compiler="arm-none-eabi-gcc")
