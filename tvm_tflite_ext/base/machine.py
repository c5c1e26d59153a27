"""Which architecture and CPU this process has."""

import functools
import os
import platform
import struct

_THIRTY_TWO_BIT_TWINS = {"aarch64": "arm", "x86_64": "i686"}
_CPU_INFO = "/proc/cpuinfo"
# The lines from which `native` gets its CPU. Others, such as the clock rate, keep changing.
_CPU_FIELDS = {
    *("vendor_id", "cpu family", "model", "stepping", "flags"),
    *("CPU implementer", "CPU variant", "CPU part", "Features", "isa"),
}


def host_architecture() -> str:
    """The kernel's may be wider: a 32-bit Raspberry Pi OS has a 64-bit one on a Pi 4 or 5."""
    machine = platform.machine().lower()
    machine = {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)
    if machine.startswith("arm"):
        return "arm"
    is_32_bit = struct.calcsize("P") == 4
    return _THIRTY_TWO_BIT_TWINS.get(machine, machine) if is_32_bit else machine


def chosen_core() -> str | None:
    """The core to emulate, if the user names one in qemu's own setting."""
    return os.environ.get("QEMU_CPU") or None


@functools.cache
def cpu_description() -> list[str]:
    """Give the lines of /proc/cpuinfo that name this CPU and its features."""
    if not os.path.exists(_CPU_INFO):
        return []
    with open(_CPU_INFO) as lines:
        return sorted({line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS})
