"""The qemu-user command for a package that this CPU cannot run."""

import os
import shutil

from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.runtime.manifest import Manifest

_SYSTEM_ROOTS = {
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "x86_64": "x86_64-linux-gnu",
}
_LIBC_PACKAGES = {
    "aarch64": "libc6-arm64-cross",
    "arm": "libc6-armhf-cross",
    "x86_64": "libc6-amd64-cross",
}
_QEMU_CPUS = {
    "aarch64": (
        "cortex-a35",
        "cortex-a53",
        "cortex-a57",
        "cortex-a72",
        "cortex-a76",
        "neoverse-n1",
    ),
    "arm": ("cortex-a7", "cortex-a8", "cortex-a9", "cortex-a15"),
}
_CORTEX_A76_FLAGS = {"asimdhp", "asimdrdm", "asimddp"}


def qemu_cpu(manifest: Manifest) -> str:
    """The target's own core, or else the least that has its features, so that any other instruction traps."""
    flags = set(manifest.cpu_flags)
    is_known = manifest.cpu in _QEMU_CPUS.get(manifest.architecture, ())
    if manifest.architecture != "aarch64":
        return manifest.cpu if is_known else "max"
    if not flags:
        return manifest.cpu if is_known else "cortex-a53"
    if flags <= _CORTEX_A76_FLAGS:
        return "neoverse-n1" if manifest.cpu == "neoverse-n1" else "cortex-a76"
    return "max"


def emulator_command(manifest: Manifest) -> list[str]:
    architecture = manifest.architecture
    program = shutil.which(f"qemu-{architecture}") or shutil.which(f"qemu-{architecture}-static")
    root = (
        os.environ.get("QEMU_LD_PREFIX")
        or f"/usr/{_SYSTEM_ROOTS.get(architecture, f'{architecture}-linux-gnu')}"
    )
    if program is None or not os.path.isdir(root):
        raise PackageError(
            f"this package is for {manifest.triple}. Run it on such a machine, or install an emulator: "
            f"apt install qemu-user {_LIBC_PACKAGES.get(architecture, f'libc6-{architecture}-cross')}"
        )
    return [program, "-cpu", qemu_cpu(manifest), "-L", root]
