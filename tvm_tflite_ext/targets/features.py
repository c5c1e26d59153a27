"""The CPU features that a library checks for before it runs, by LLVM's names."""

from typing import NamedTuple


class Feature(NamedTuple):
    """`flag` is its name in /proc/cpuinfo. `word` names a function of cpu.h, whose result has the `bit`."""

    flag: str
    word: str
    bit: int


def _table(word: str, bits: dict[str, int]) -> dict[str, Feature]:
    """A key is LLVM's name, then the flag if that differs."""
    return {key.split()[0]: Feature(key.split()[-1], word, bit) for key, bit in bits.items()}


CHECKED = {
    "x86_64": {
        **_table(
            "basic_ecx",
            {"sse3 pni": 0, "ssse3": 9, "fma": 12, "sse4.1 sse4_1": 19, "sse4.2 sse4_2": 20},
        ),
        **_table("basic_ecx", {"movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29}),
        **_table("extended_ecx", {"lzcnt abm": 5, "sse4a": 6, "xop": 11, "fma4": 16, "tbm": 21}),
        **_table(
            "leaf7_ebx",
            {"bmi bmi1": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512ifma": 21},
        ),
        **_table("leaf7_ebx", {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
        **_table(
            "leaf7_ecx",
            {
                "avx512vbmi": 1,
                "avx512vbmi2 avx512_vbmi2": 6,
                "gfni": 8,
                "avx512vnni avx512_vnni": 11,
            },
        ),
        **_table(
            "leaf7_ecx", {"avx512bitalg avx512_bitalg": 12, "avx512vpopcntdq avx512_vpopcntdq": 14}
        ),
        **_table("leaf7_edx", {"avx512fp16 avx512_fp16": 23}),
        **_table("leaf7_1_eax", {"avxvnni avx_vnni": 4, "avx512bf16 avx512_bf16": 5}),
    },
    "aarch64": {
        **_table(
            "hwcap",
            {
                "fullfp16 asimdhp": 10,
                "rdm asimdrdm": 12,
                "sha3": 17,
                "dotprod asimddp": 20,
                "sve": 22,
            },
        ),
        **_table("hwcap2", {"sve2": 1, "i8mm": 13}),
    },
    "arm": _table("hwcap", {"neon": 12, "vfp3 vfpv3": 13, "vfp4 vfpv4": 16, "hwdiv-arm idiva": 17}),
}
