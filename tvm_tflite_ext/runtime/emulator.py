"""The qemu-user command for a package that this CPU cannot run.

The emulated core is the target's own, or else the least one that runs the target's code, so that
an instruction which the target lacks traps.
"""

import os
import re
import shutil
import struct
from collections.abc import Mapping, Set
from typing import NamedTuple

from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.machine import chosen_core, host_architecture
from tvm_tflite_ext.runtime.manifest import Manifest


class _SystemRoot(NamedTuple):
    """Where Debian keeps another architecture's C library, and the package that has it."""

    folder: str
    package: str


_SYSTEM_ROOTS = {
    "aarch64": _SystemRoot("/usr/aarch64-linux-gnu", "libc6-arm64-cross"),
    "arm": _SystemRoot("/usr/arm-linux-gnueabihf", "libc6-armhf-cross"),
    "x86_64": _SystemRoot("/usr/x86_64-linux-gnu", "libc6-amd64-cross"),
    "riscv64": _SystemRoot("/usr/riscv64-linux-gnu", "libc6-riscv64-cross"),
}
_NEWEST = "max"

# qemu's cores from the least up, each with those flags of a manifest that it has.
_SSE4 = {"pni", "ssse3", "sse4_1", "sse4_2", "popcnt"}
_X86_CORES = {
    "qemu64": {"pni"},
    "Nehalem": _SSE4,
    "SandyBridge": {*_SSE4, "avx"},
    "Haswell": {*_SSE4, "avx", "avx2", "fma", "f16c", "movbe", "abm", "bmi1", "bmi2"},
}
_ARMV8_2 = {"asimdhp", "asimdrdm", "asimddp"}
_AARCH64_CORES: dict[str, set[str]] = {
    **{core: set() for core in ("cortex-a53", "cortex-a35", "cortex-a57", "cortex-a72")},
    **{core: _ARMV8_2 for core in ("cortex-a76", "neoverse-n1")},
}
_VFP3 = {"vfp", "vfpv3", "neon", "vfpd32"}
_ARMV7_CORES = {
    **{core: _VFP3 for core in ("cortex-a8", "cortex-a9")},
    **{core: {*_VFP3, "vfpv4", "idiva", "idivt"} for core in ("cortex-a7", "cortex-a15")},
}
_CORES_BEFORE_ARMV7 = {4: "ti925t", 5: "arm926", 6: "arm1176"}

# The versions of LLVM's 32-bit CPUs, by the first pattern that fits. All later ones are ARMv8.
_ARM32_VERSIONS = {
    r"cortex-(a[5789]|a1[257]|r[4578]f?)|krait|swift|arm1156.*": 7,
    r"arm11.*|mpcore.*": 6,
    r"arm(10.*|9e|9\d6.*)|xscale|iwmmxt": 5,
    r"arm.*|ep9312|strongarm.*": 4,
}
# A target's attributes that either show in a manifest's flags or add no instruction.
_ACCOUNTED_FOR = re.compile(
    r"neon|vfp.*|hwdiv.*|d32|v[4-7].*|thumb.*|soft-float|strict-align|long-calls"
)


def emulator_command(manifest: Manifest, program: bytes | None = None) -> list[str]:
    """`program` is what will be run, if it may be static."""
    architecture = manifest.architecture
    qemu = shutil.which(f"qemu-{architecture}") or shutil.which(f"qemu-{architecture}-static")
    cpu = chosen_core() or qemu_cpu(manifest)
    if architecture == "arm" and program is not None and _is_static(program):
        return [_required(qemu, manifest, "qemu-user"), "-cpu", cpu]

    root = _SYSTEM_ROOTS[architecture]
    is_host = host_architecture() == architecture
    folder = os.environ.get("QEMU_LD_PREFIX") or ("/" if is_host else root.folder)
    usable = qemu if os.path.isdir(folder) else None
    qemu = _required(usable, manifest, f"qemu-user {root.package}")
    return [qemu, "-cpu", cpu, "-L", folder]


def _required(qemu: str | None, manifest: Manifest, packages: str) -> str:
    if qemu is None:
        remedy = f"Run it on such a machine, or install an emulator: apt install {packages}"
        raise PackageError(f"this package is for {manifest.triple}. {remedy}")
    return qemu


def qemu_cpu(manifest: Manifest) -> str:
    if manifest.architecture == "arm":
        return _arm32_cpu(manifest)
    if manifest.architecture == "x86_64":
        return _least_core(_X86_CORES, manifest)
    if manifest.architecture == "aarch64":
        core = _least_core(_AARCH64_CORES, manifest)
        return f"{core},sve=off" if core == _NEWEST and "sve" not in manifest.cpu_flags else core
    return "rv64"


def _least_core(cores: Mapping[str, Set[str]], manifest: Manifest) -> str:
    fitting = [core for core, flags in cores.items() if set(manifest.cpu_flags) <= flags]
    if manifest.cpu in fitting:
        return manifest.cpu
    return fitting[0] if fitting else _NEWEST


def _arm32_cpu(manifest: Manifest) -> str:
    version = arm32_version(manifest)
    added = re.findall(r"\+([\w.-]+)", manifest.target)
    if version > 7 or not all(map(_ACCOUNTED_FOR.fullmatch, added)):
        core = _NEWEST
    elif version == 7:
        core = _least_core(_ARMV7_CORES, manifest)
    else:
        core = _CORES_BEFORE_ARMV7[version]

    settings = [core]
    if version >= 7 and "neon" not in manifest.cpu_flags:
        settings.append("neon=off")
    if version >= 5 and "+soft-float" in manifest.target:
        settings.append("vfp=off")
    return ",".join(settings)


def arm32_version(manifest: Manifest) -> int:
    """The newest of what the triple, the CPU and the features say."""
    in_triple = re.match(r"(?:arm|thumb)v(\d)(t2)?", manifest.triple)
    versions = [4]
    if in_triple:
        versions.append(7 if in_triple[2] else int(in_triple[1]))
    if manifest.cpu != "generic":
        fitting = (n for names, n in _ARM32_VERSIONS.items() if re.fullmatch(names, manifest.cpu))
        versions.append(next(fitting, 8))
    if set(manifest.cpu_flags) - {"vfp"} or "+v7" in manifest.target:
        versions.append(7)
    return max(versions)


def _is_static(program: bytes) -> bool:
    """Whether a 32-bit ELF program has no segment that names a loader."""
    loader_segment = 3
    table, row_bytes, count = struct.unpack_from("<28xI10xHH", program)
    rows = range(table, table + count * row_bytes, row_bytes)
    return all(struct.unpack_from("<I", program, row) != (loader_segment,) for row in rows)
