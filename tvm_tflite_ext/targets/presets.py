"""Boards and CPUs that have a name of their own."""

from typing import NamedTuple


class Variant(NamedTuple):
    """A newer CPU, for which a library has kernels too."""

    cpu: str
    features: tuple[str, ...] = ()


class Preset(NamedTuple):
    """A library takes the first of the `variants` that its CPU can run, or else `cpu`'s kernels."""

    description: str
    triple: str
    cpu: str
    features: tuple[str, ...] = ()
    variants: tuple[Variant, ...] = ()


_X86 = "x86_64-unknown-linux-gnu"
_ARM64 = "aarch64-unknown-linux-gnu"
_ARMV7 = "armv7-unknown-linux-gnueabihf"
_ARMV6_M = "thumbv6m-unknown-none-eabi"
_ARMV7_M = "thumbv7m-unknown-none-eabi"
_ARMV7E_M = "thumbv7em-unknown-none-eabihf"
_ARMV8_M = "thumbv8m.main-unknown-none-eabihf"
_ARMV8_1_M = "thumbv8.1m.main-unknown-none-eabihf"
_WINDOWS = "x86_64-pc-windows-gnu"
_MACOS = "aarch64-apple-macosx11.0.0"
_NEON = ("+neon",)
# The Raspberry Pi 3 and 4 lack the cryptography extension that LLVM assumes for their cores.
_NO_AES = ("-aes", "-sha2")
# Many a Cortex-M7 has an FPU for single precision only.
_NO_DOUBLES = ("-fp64",)

_NEWER_X86 = (
    Variant("icelake-server", ("+avxvnni",)),
    Variant("znver4"),
    Variant("cascadelake"),
    Variant("skylake-avx512"),
    Variant("x86-64-v3", ("+avxvnni",)),
    Variant("x86-64-v3"),
)
_NEWER_ARM64 = (Variant("cortex-a76", (*_NO_AES, "+i8mm")), Variant("cortex-a76", _NO_AES))

PRESETS = {
    "any-x86-64": Preset("Any x86-64 Linux, at its best", _X86, "x86-64", (), _NEWER_X86),
    "any-aarch64": Preset(
        "Any 64-bit Arm Linux, at its best", _ARM64, "cortex-a72", (*_NO_AES, "-crc"), _NEWER_ARM64
    ),
    "raspberry-pi-3": Preset("Raspberry Pi 3 and Zero 2, 64-bit OS", _ARM64, "cortex-a53", _NO_AES),
    "raspberry-pi-4": Preset("Raspberry Pi 4, 64-bit OS", _ARM64, "cortex-a72", _NO_AES),
    "raspberry-pi-5": Preset("Raspberry Pi 5, 64-bit OS", _ARM64, "cortex-a76"),
    "raspberry-pi-armv7": Preset("Raspberry Pi 2 and later, 32-bit OS", _ARMV7, "cortex-a7", _NEON),
    "aarch64": Preset("Any 64-bit Arm Linux, with plain NEON", _ARM64, "generic", _NEON),
    "graviton2": Preset("AWS Graviton2", _ARM64, "neoverse-n1"),
    "graviton3": Preset("AWS Graviton3", _ARM64, "neoverse-v1", ("-sve",)),
    "riscv64": Preset("64-bit RISC-V Linux (RV64GC)", "riscv64-unknown-linux-gnu", "generic-rv64"),
    "windows-x86-64": Preset("Any x86-64 Windows, at its best", _WINDOWS, "x86-64", (), _NEWER_X86),
    "macos-arm64": Preset("macOS on Apple silicon (linked, but never run)", _MACOS, "apple-m1"),
    "wasm32": Preset("WebAssembly with SIMD", "wasm32-unknown-wasi", "generic", ("+simd128",)),
    "cortex-m0plus": Preset("Cortex-M0+, bare metal", _ARMV6_M, "cortex-m0plus"),
    "cortex-m3": Preset("Cortex-M3, bare metal", _ARMV7_M, "cortex-m3"),
    "cortex-m4": Preset("Cortex-M4F, bare metal", _ARMV7E_M, "cortex-m4"),
    "cortex-m7": Preset("Cortex-M7, bare metal", _ARMV7E_M, "cortex-m7", _NO_DOUBLES),
    "cortex-m33": Preset("Cortex-M33 with DSP and FPU, bare metal", _ARMV8_M, "cortex-m33"),
    "cortex-m55": Preset("Cortex-M55, bare metal", _ARMV8_1_M, "cortex-m55"),
    "cortex-m85": Preset("Cortex-M85, bare metal", _ARMV8_1_M, "cortex-m85"),
}
