"""A target triple in the four-part form that LLVM needs to choose the right calling convention."""

import re
from typing import NamedTuple

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.targets import systems
from tvm_tflite_ext.targets.systems import System

_MACHINES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "riscv64": "riscv64",
    "wasm32": "wasm32",
}
# What `uname -m` prints, as LLVM spells it.
_ARM32_MACHINES = {
    "arm": "armv7",
    "armv5": "armv5t",
    "armv5tel": "armv5te",
    "armv5tejl": "armv5tej",
    "armv6l": "armv6",
    "armv7l": "armv7",
    "armv8l": "armv8a",
}
# LLVM crashes on a version that it does not know.
_ARM32_MACHINE = re.compile(
    r"""(arm|thumb)( v4t | v5(t|te|tej) | v6(k|kz|t2|m|sm)? | v7(a|r|m|em|ve|hl)?
                   | v8(\.[1-9])?a? | v8r | v8m\.(base|main) | v8\.1m\.main | v9(\.[1-5])?a? )?""",
    re.VERBOSE,
)
_BASELINE_CPUS = {"x86_64": "x86-64", "riscv64": "generic-rv64"}
_ENVIRONMENTS = ("gnu", "musl", "android", "eabi")
# By how a word of a triple starts.
_SYSTEMS = {
    "linux": systems.LINUX,
    "windows": systems.WINDOWS,
    "mingw": systems.WINDOWS,
    "darwin": systems.MACOS,
    "macos": systems.MACOS,
    "wasi": systems.WEBASSEMBLY,
}


class Triple(NamedTuple):
    """`architecture` is x86_64, aarch64, arm, riscv64 or wasm32."""

    architecture: str
    machine: str
    system: System
    environment: str

    @property
    def baseline_cpu(self) -> str:
        return _BASELINE_CPUS.get(self.architecture, "generic")

    def __str__(self) -> str:
        return self.system.llvm_triple(self.machine, self.environment)


def architecture_of(machine: str) -> str | None:
    if machine in _MACHINES:
        return _MACHINES[machine]
    if machine in _ARM32_MACHINES or _ARM32_MACHINE.fullmatch(machine):
        return "arm"
    return None


def parse_triple(text: str) -> Triple:
    machine, *rest = text.lower().split("-")
    architecture = architecture_of(machine)
    if architecture is None:
        known = "x86_64, aarch64, armv7, thumb, riscv64 or wasm32"
        raise TargetError(f"the architecture of {text!r} is not supported; use {known}")
    if architecture == "arm":
        machine, environment = _ARM32_MACHINES.get(machine, machine), "gnueabihf"
    else:
        machine, environment = architecture, "gnu"
    if rest and rest[-1].startswith(_ENVIRONMENTS):
        environment = rest[-1]

    system = _system_of(architecture, rest, environment)
    if system is None or architecture not in system.architectures:
        known = "Linux, Android, bare-metal Arm (none-eabi), Windows on x86-64, macOS on Arm, WASI"
        raise TargetError(f"{text!r} is not supported; the systems are {known}")
    return Triple(architecture, machine, system, environment)


def _system_of(architecture: str, words: list[str], environment: str) -> System | None:
    for start, system in _SYSTEMS.items():
        if any(word.startswith(start) for word in words):
            return system
    if architecture == "wasm32":
        return systems.WEBASSEMBLY if set(words) <= {"unknown"} else None
    if not words:
        return systems.LINUX
    return systems.BARE_METAL if environment.startswith("eabi") else None
