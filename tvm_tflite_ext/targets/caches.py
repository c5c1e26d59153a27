"""The sizes of a CPU's data caches, from which the schedule takes the sizes of its blocks."""

from pathlib import Path
from typing import NamedTuple

_FIRST_CORE = Path("/sys/devices/system/cpu/cpu0/cache")


class Caches(NamedTuple):
    """In KiB, as one core sees them."""

    l1: int
    l2: int


NONE = Caches(0, 0)
_USUAL = Caches(32, 1024)
# By LLVM's names. For a core that comes with several sizes, these are the Raspberry Pi's.
_BY_CPU = {
    "cortex-a7": Caches(32, 512),
    "cortex-a53": Caches(32, 512),
    "cortex-a76": Caches(64, 512),
    "neoverse-n1": Caches(64, 1024),
    "neoverse-v1": Caches(64, 1024),
    "apple-m1": Caches(128, 3072),
    "haswell": Caches(32, 256),
    "skylake": Caches(32, 256),
    "x86-64-v3": Caches(32, 512),
    "icelake-server": Caches(48, 1280),
    "sapphirerapids": Caches(48, 2048),
    "znver2": Caches(32, 512),
    "znver3": Caches(32, 512),
    "znver5": Caches(48, 1024),
}


def caches_of(cpu: str) -> Caches:
    return _BY_CPU.get(cpu, _USUAL)


def native_caches(cpu: str) -> Caches:
    """Many boards and some virtual machines report no sizes. Those of the CPU's name stand then."""
    sizes = caches_of(cpu)._asdict()
    for size_file in _FIRST_CORE.glob("index*/size"):
        level, kind = (size_file.with_name(name).read_text().strip() for name in ("level", "type"))
        if f"l{level}" in sizes and kind != "Instruction":
            sizes[f"l{level}"] = int(size_file.read_text().strip().removesuffix("K"))
    return Caches(**sizes)
