"""A target triple in the four-part form that LLVM needs to choose the right calling convention."""

import re
from typing import NamedTuple

from tvm_tflite_ext.base.errors import TargetError

_64_BIT_MACHINES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "riscv64": "riscv64",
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


class Triple(NamedTuple):
    """`architecture` is x86_64, aarch64, arm or riscv64, and `system` is linux or none."""

    architecture: str
    machine: str
    system: str
    environment: str

    @property
    def baseline_cpu(self) -> str:
        return _BASELINE_CPUS.get(self.architecture, "generic")

    def __str__(self) -> str:
        return f"{self.machine}-unknown-{self.system}-{self.environment}"


def architecture_of(machine: str) -> str | None:
    if machine in _64_BIT_MACHINES:
        return _64_BIT_MACHINES[machine]
    if machine in _ARM32_MACHINES or _ARM32_MACHINE.fullmatch(machine):
        return "arm"
    return None


def parse_triple(text: str) -> Triple:
    machine, *rest = text.lower().split("-")
    architecture = architecture_of(machine)
    if architecture is None:
        raise TargetError(
            f"the architecture of {text!r} is not supported; use x86_64, aarch64, armv7 or thumb"
        )
    if architecture == "arm":
        machine, environment = _ARM32_MACHINES.get(machine, machine), "gnueabihf"
    else:
        machine, environment = architecture, "gnu"
    if rest and rest[-1].startswith(_ENVIRONMENTS):
        environment = rest[-1]

    if "linux" in rest or not rest:
        return Triple(architecture, machine, "linux", environment)
    if environment.startswith("eabi"):
        return Triple(architecture, machine, "none", environment)
    systems = "Linux, Android or a bare-metal Arm (none-eabi)"
    raise TargetError(f"{text!r} is not supported; the system must be {systems}")
