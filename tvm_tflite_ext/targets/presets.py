"""Boards and CPUs that have a name of their own."""

from typing import NamedTuple


class Preset(NamedTuple):
    description: str
    triple: str
    cpu: str
    features: tuple[str, ...] = ()


_ARM64 = "aarch64-unknown-linux-gnu"
_ARMV7 = "armv7-unknown-linux-gnueabihf"
_ARMV7E_M = "thumbv7em-unknown-none-eabihf"
_ARMV8_1_M = "thumbv8.1m.main-unknown-none-eabihf"
_NEON = ("+neon",)
# The Raspberry Pi 3 and 4 lack the cryptography extension that LLVM assumes for their cores.
_NO_AES = ("-aes", "-sha2")
PRESETS = {
    "raspberry-pi-3": Preset("Raspberry Pi 3 and Zero 2, 64-bit OS", _ARM64, "cortex-a53", _NO_AES),
    "raspberry-pi-4": Preset("Raspberry Pi 4, 64-bit OS", _ARM64, "cortex-a72", _NO_AES),
    "raspberry-pi-5": Preset("Raspberry Pi 5, 64-bit OS", _ARM64, "cortex-a76"),
    "raspberry-pi-armv7": Preset("Raspberry Pi 2 and later, 32-bit OS", _ARMV7, "cortex-a7", _NEON),
    "aarch64": Preset("Any 64-bit Arm Linux", _ARM64, "generic", _NEON),
    "graviton2": Preset("AWS Graviton2", _ARM64, "neoverse-n1"),
    "graviton3": Preset("AWS Graviton3", _ARM64, "neoverse-v1", ("-sve",)),
    "cortex-m4": Preset("Cortex-M4F, bare metal", _ARMV7E_M, "cortex-m4"),
    "cortex-m55": Preset("Cortex-M55, bare metal", _ARMV8_1_M, "cortex-m55"),
}
