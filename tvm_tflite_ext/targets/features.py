"""The CPU features that a library checks for before it runs, by LLVM's names."""

from typing import NamedTuple


class Feature(NamedTuple):
    """`flag` is its name in /proc/cpuinfo. The function `word` of cpu.h reports it in `bit`."""

    flag: str
    word: str
    bit: int


CHECKED = {
    "x86_64": {
        "sse3": Feature("pni", "basic_ecx", 0),
        "ssse3": Feature("ssse3", "basic_ecx", 9),
        "fma": Feature("fma", "basic_ecx", 12),
        "sse4.1": Feature("sse4_1", "basic_ecx", 19),
        "sse4.2": Feature("sse4_2", "basic_ecx", 20),
        "movbe": Feature("movbe", "basic_ecx", 22),
        "popcnt": Feature("popcnt", "basic_ecx", 23),
        "avx": Feature("avx", "basic_ecx", 28),
        "f16c": Feature("f16c", "basic_ecx", 29),
        "lzcnt": Feature("abm", "extended_ecx", 5),
        "sse4a": Feature("sse4a", "extended_ecx", 6),
        "xop": Feature("xop", "extended_ecx", 11),
        "fma4": Feature("fma4", "extended_ecx", 16),
        "tbm": Feature("tbm", "extended_ecx", 21),
        "bmi": Feature("bmi1", "leaf7_ebx", 3),
        "avx2": Feature("avx2", "leaf7_ebx", 5),
        "bmi2": Feature("bmi2", "leaf7_ebx", 8),
        "avx512f": Feature("avx512f", "leaf7_ebx", 16),
        "avx512dq": Feature("avx512dq", "leaf7_ebx", 17),
        "avx512ifma": Feature("avx512ifma", "leaf7_ebx", 21),
        "avx512cd": Feature("avx512cd", "leaf7_ebx", 28),
        "avx512bw": Feature("avx512bw", "leaf7_ebx", 30),
        "avx512vl": Feature("avx512vl", "leaf7_ebx", 31),
        "avx512vbmi": Feature("avx512vbmi", "leaf7_ecx", 1),
        "avx512vbmi2": Feature("avx512_vbmi2", "leaf7_ecx", 6),
        "gfni": Feature("gfni", "leaf7_ecx", 8),
        "avx512vnni": Feature("avx512_vnni", "leaf7_ecx", 11),
        "avx512bitalg": Feature("avx512_bitalg", "leaf7_ecx", 12),
        "avx512vpopcntdq": Feature("avx512_vpopcntdq", "leaf7_ecx", 14),
        "avx512fp16": Feature("avx512_fp16", "leaf7_edx", 23),
        "avxvnni": Feature("avx_vnni", "leaf7_1_eax", 4),
        "avx512bf16": Feature("avx512_bf16", "leaf7_1_eax", 5),
    },
    "aarch64": {
        "fullfp16": Feature("asimdhp", "hwcap", 10),
        "rdm": Feature("asimdrdm", "hwcap", 12),
        "sha3": Feature("sha3", "hwcap", 17),
        "dotprod": Feature("asimddp", "hwcap", 20),
        "sve": Feature("sve", "hwcap", 22),
        "sve2": Feature("sve2", "hwcap2", 1),
        "i8mm": Feature("i8mm", "hwcap2", 13),
    },
    "arm": {
        "vfp2": Feature("vfp", "hwcap", 6),
        "neon": Feature("neon", "hwcap", 12),
        "vfp3d16": Feature("vfpv3", "hwcap", 13),
        "vfp4d16": Feature("vfpv4", "hwcap", 16),
        "hwdiv-arm": Feature("idiva", "hwcap", 17),
    },
}
