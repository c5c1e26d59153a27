"""One module per instruction set, and the table that picks among them."""

from collections.abc import Set
from dataclasses import replace

from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.isa.neon import Neon
from tvm_tflite_ext.kernels.isa.x86 import X86

PORTABLE = Isa()
SCALAR = Isa("scalar", lanes=1, registers=10)

_AVX2 = {"avx2", "fma", "f16c"}
_AVX512 = {*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl"}
_FUSED = {"converts_halves": True, "has_fma": True}
_VNNI = X86("AVX-512 VNNI", 16, 32, has_vnni=True, **_FUSED)
# The first row whose architecture and features a target has.
TABLE: tuple[tuple[str, Set[str], Isa], ...] = (
    (
        "x86_64",
        {*_AVX512, "avx512vnni", "avx512vbmi", "sse4a"},
        replace(_VNNI, has_vbmi=True, splits_vectors=True),
    ),
    ("x86_64", {*_AVX512, "avx512vnni", "avx512vbmi"}, replace(_VNNI, has_vbmi=True)),
    ("x86_64", {*_AVX512, "avx512vnni"}, _VNNI),
    ("x86_64", _AVX512, X86("AVX-512", 16, 32, **_FUSED)),
    ("x86_64", {*_AVX2, "avxvnni"}, X86("AVX-VNNI", 8, 16, has_vnni=True, **_FUSED)),
    ("x86_64", _AVX2, X86("AVX2", 8, 16, **_FUSED)),
    ("x86_64", {"sse2"}, X86("SSE2", 4, 16)),
    ("aarch64", {"neon", "dotprod", "i8mm"}, Neon("NEON i8mm", 4, 32, has_dot=True, has_i8mm=True)),
    ("aarch64", {"neon", "dotprod"}, Neon("NEON dot product", 4, 32, has_dot=True)),
    ("aarch64", {"neon"}, Neon("NEON", 4, 32)),
    ("arm", {"neon"}, Neon("ARMv7 NEON", 4, 16, is_64_bit=False)),
    ("arm", set(), SCALAR),
)


def pick(architecture: str, features: Set[str]) -> Isa:
    return next(
        (isa for name, needs, isa in TABLE if name == architecture and needs <= features), PORTABLE
    )
