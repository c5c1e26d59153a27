"""A checked target."""

import functools
import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tvm
from tvm.target import codegen

from tvm_tflite_ext.base.errors import TargetError, last_line
from tvm_tflite_ext.targets import features as cpu_features
from tvm_tflite_ext.targets.parse import NATIVE, options_of, suggestion

_ARCHITECTURES = {
    "x86_64": "x86_64",
    "amd64": "x86_64",
    "aarch64": "aarch64",
    "arm64": "aarch64",
    "riscv64": "riscv64",
}
_DEFAULT_CPUS = {"x86_64": "x86-64", "riscv64": "generic-rv64"}
# Features that are settings, so that no CPU lists them.
_SETTINGS = {
    "strict-align",
    "soft-float",
    "thumb-mode",
    "long-calls",
    "reserve-x18",
    "outline-atomics",
    "crypto",
}


@dataclass(frozen=True, eq=False)
class Target:
    """`architecture` is x86_64, aarch64, arm or riscv64."""

    architecture: str
    triple: str
    cpu: str
    features: frozenset[str]
    options: Mapping[str, Any]

    @functools.cached_property
    def tvm(self) -> Any:
        return tvm.target.Target(dict(self.options))

    @property
    def is_bare_metal(self) -> bool:
        return "-none-" in self.triple

    @property
    def is_android(self) -> bool:
        return "android" in self.triple

    @property
    def is_host(self) -> bool:
        return (
            self.architecture == _ARCHITECTURES.get(platform.machine().lower())
            and "linux-gnu" in self.triple
        )

    def __str__(self) -> str:
        features = ",".join(self.options.get("mattr", ()))
        return f"llvm -mtriple={self.triple} -mcpu={self.cpu}{f' -mattr={features}' if features else ''}"


def resolve(target: Any, overrides: Mapping[str, Any] | None = None) -> Target:
    if isinstance(target, Target):
        return target
    options = options_of(target, overrides)
    architecture, options["mtriple"] = _normal_triple(
        options.get("mtriple") or f"{platform.machine()}-linux-gnu", options.get("mfloat-abi")
    )
    triple, attributes = (
        options["mtriple"],
        [name if name[0] in "+-" else f"+{name}" for name in options.get("mattr", ())],
    )
    if options.get("mcpu") == NATIVE:
        if architecture != _ARCHITECTURES.get(platform.machine().lower()):
            raise TargetError(f"this machine's CPU is no {architecture}; name one with -mcpu")
        options["mcpu"], masked = _native_cpu(architecture, triple)
        attributes = masked + attributes
    cpu = options["mcpu"] = options.get("mcpu") or _DEFAULT_CPUS.get(architecture, "generic")
    if cpu not in (*_cpus(triple), "generic"):
        raise TargetError(f"{triple} has no CPU named {cpu!r}{suggestion(cpu, _cpus(triple))}")
    for name in {attribute[1:] for attribute in attributes} - _enabled(triple, cpu) - _SETTINGS:
        if not any(name in _enabled(triple, other) for other in _cpus(triple)):
            known = set().union(*(_enabled(triple, other) for other in _cpus(triple)))
            raise TargetError(f"{triple} has no feature named {name!r}{suggestion(name, known)}")
    options["mattr"] = attributes
    if architecture == "x86_64" and "64bit" not in _enabled(triple, cpu):
        raise TargetError(f"{cpu!r} is a 32-bit CPU, so it does not go with {triple}")
    if architecture == "arm":
        options.setdefault("vector-width", 128)  # Or TVM logs that it assumes this.
        options["mfloat-abi"] = "hard" if triple.endswith("hf") else "soft"
    try:
        checked = tvm.target.Target(options)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TargetError(f"TVM refuses the target: {last_line(error)}") from None
    return Target(
        architecture,
        triple,
        cpu,
        frozenset(map(str, codegen.llvm_get_cpu_features(checked))),
        options,
    )


def _normal_triple(triple: str, float_abi: str | None) -> tuple[str, str]:
    """The architecture, and the four parts that LLVM needs to choose the right calling convention."""
    machine, *rest = triple.lower().split("-")
    architecture = _ARCHITECTURES.get(
        machine, "arm" if machine.startswith(("arm", "thumb")) else None
    )
    if architecture is None or machine.endswith("eb"):
        raise TargetError(
            f"the architecture of {triple!r} is not supported; use x86_64, aarch64, armv7 or thumb"
        )
    environment = (
        rest[-1] if rest and rest[-1].startswith(("gnu", "musl", "android", "eabi")) else ""
    )
    if architecture == "arm":
        machine = {"arm": "armv7", "armv7l": "armv7", "armv6l": "armv6", "armv8l": "armv8a"}.get(
            machine, machine
        )
        environment = environment or "gnueabihf"
        if float_abi and "android" not in environment:
            environment = environment.removesuffix("hf") + "hf" * (float_abi == "hard")
    system = "none" if "linux" not in rest and environment.startswith("eabi") else "linux"
    if system == "linux" and rest and "linux" not in rest:
        raise TargetError(
            f"{triple!r} is not supported; the system must be Linux, Android or a bare-metal Arm (none-eabi)"
        )
    return (
        architecture,
        f"{machine if architecture == 'arm' else architecture}-unknown-{system}-{environment or 'gnu'}",
    )


@functools.cache
def _cpus(triple: str) -> list[str]:
    return list(
        map(
            str,
            codegen.llvm_get_cpu_archlist(tvm.target.Target({"kind": "llvm", "mtriple": triple})),
        )
    )


@functools.cache
def _enabled(triple: str, cpu: str) -> frozenset[str]:
    # LLVM aborts on a 32-bit x86 CPU under a 64-bit triple.
    triple = triple.replace("x86_64", "i686")
    return frozenset(
        map(
            str,
            codegen.llvm_get_cpu_features(
                tvm.target.Target({"kind": "llvm", "mtriple": triple, "mcpu": cpu})
            ),
        )
    )


def _native_cpu(architecture: str, triple: str) -> tuple[str, list[str]]:
    """LLVM's name for this CPU, and where its features differ: a virtual machine may hide some."""
    cpu = str(codegen.llvm_get_system_cpu())
    cpu = (
        cpu
        if cpu in _cpus(triple) and cpu != "generic"
        else _DEFAULT_CPUS.get(architecture, "generic")
    )
    if not Path("/proc/cpuinfo").exists():
        raise TargetError("the native target needs Linux; name a Linux target to cross-compile for")
    flags, assumed = set(Path("/proc/cpuinfo").read_text().split()), _enabled(triple, cpu)
    known = cpu_features.CHECKED.get(architecture, {})
    added = [
        f"+{name}"
        for name, feature in known.items()
        if feature.flag in flags and name not in assumed
    ]
    return cpu, added + [
        f"-{name}"
        for name, feature in known.items()
        if feature.flag not in flags and name in assumed
    ]
