"""The instruction set of each target."""

from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from tvm_tflite_ext.kernels.isa import neon_dots as arm
from tvm_tflite_ext.kernels.isa import x86
from tvm_tflite_ext.kernels.isa.base import PORTABLE, SCALAR, Isa
from tvm_tflite_ext.kernels.isa.dot import FLOATS, WORDS
from tvm_tflite_ext.kernels.isa.dsp import Dsp
from tvm_tflite_ext.kernels.isa.helium import Helium
from tvm_tflite_ext.kernels.isa.microcontroller import Microcontroller
from tvm_tflite_ext.kernels.isa.neon import Neon
from tvm_tflite_ext.kernels.isa.wasm import DOT_PAIRS, Wasm
from tvm_tflite_ext.kernels.isa.x86 import X86


class Row(NamedTuple):
    architecture: str
    # By LLVM's names.
    features: Set[str]
    isa: Isa


_VNNI_DOTS = (x86.FMA, x86.VPDPBUSD, x86.VPDPBUSD_SWAPPED, x86.VPDPWSSD, WORDS)
_SSE2 = X86("SSE2", lanes=4, registers=16, dots=(FLOATS, x86.PMADDWD, WORDS))
_AVX2_DOTS = (x86.FMA, x86.PMADDUBSW, x86.PMADDWD, WORDS)
_AVX2 = X86(
    "AVX2",
    lanes=8,
    registers=16,
    dots=_AVX2_DOTS,
    converts_halves=True,
    fuses_products=True,
    rounds_by_halving=True,
)
_AVX_VNNI = replace(_AVX2, name="AVX-VNNI", dots=_VNNI_DOTS, multiplies_unsigned=True)
_AVX512 = replace(_AVX2, name="AVX-512", lanes=16, registers=32)
_AVX512_VNNI = replace(_AVX_VNNI, name="AVX-512 VNNI", lanes=16, registers=32)
_AVX512_VBMI = replace(_AVX512_VNNI, has_fast_tables=True)
_ZEN4 = replace(_AVX512_VBMI, splits_vectors=True)

_ARMV7_DOTS = (arm.VMLA, arm.VPADAL, arm.VPADAL_APART, arm.SMLAL, WORDS)
_ARMV7 = Neon("ARMv7 NEON", lanes=4, registers=16, dots=_ARMV7_DOTS, is_64_bit=False)
_NEON_DOTS = (arm.FMLA, arm.SADALP, arm.SADALP_APART, arm.SMLAL, WORDS)
_NEON = Neon(
    "NEON", lanes=4, registers=32, dots=_NEON_DOTS, converts_halves=True, fuses_products=True
)
_NEON_DOT = replace(_NEON, name="NEON dot product", dots=(arm.SDOT, arm.HALF_FMLA, *_NEON.dots))
_NEON_I8MM = replace(_NEON, name="NEON i8mm", dots=(arm.SMMLA, *_NEON_DOT.dots))

_WASM = Wasm("WebAssembly SIMD", dots=(FLOATS, DOT_PAIRS, WORDS), has_threads=False)

_CORTEX_M = Microcontroller("Cortex-M")
_DSP = Dsp("DSP")
_HELIUM = Helium("Helium")

_AVX2_FEATURES = {"avx2", "fma", "f16c"}
_AVX512_FEATURES = _AVX2_FEATURES | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
_VBMI_FEATURES = _AVX512_FEATURES | {"avx512vnni", "avx512vbmi"}

# A target gets the first row whose architecture and features it has.
TABLE = (
    # Only AMD's CPUs have SSE4a. From Zen 5 on they have AVX-VNNI too, and whole vector units.
    Row("x86_64", _VBMI_FEATURES | {"avxvnni"}, _AVX512_VBMI),
    Row("x86_64", _VBMI_FEATURES | {"sse4a"}, _ZEN4),
    Row("x86_64", _VBMI_FEATURES, _AVX512_VBMI),
    Row("x86_64", _AVX512_FEATURES | {"avx512vnni"}, _AVX512_VNNI),
    Row("x86_64", _AVX512_FEATURES, _AVX512),
    Row("x86_64", _AVX2_FEATURES | {"avxvnni"}, _AVX_VNNI),
    Row("x86_64", _AVX2_FEATURES, _AVX2),
    Row("x86_64", {"sse2"}, _SSE2),
    Row("aarch64", {"neon", "dotprod", "i8mm"}, _NEON_I8MM),
    Row("aarch64", {"neon", "dotprod"}, _NEON_DOT),
    Row("aarch64", {"neon"}, _NEON),
    Row("arm", {"neon"}, _ARMV7),
    # The loops of the next two load words from any address.
    Row("arm", {"mclass", "strict-align"}, _CORTEX_M),
    Row("arm", {"mclass", "mve"}, _HELIUM),
    Row("arm", {"mclass", "dsp"}, _DSP),
    Row("arm", {"mclass"}, _CORTEX_M),
    Row("arm", set(), SCALAR),
    Row("wasm32", {"simd128"}, _WASM),
    Row("riscv64", {"v"}, PORTABLE),
    Row("riscv64", set(), SCALAR),
)


def pick(architecture: str, features: Set[str]) -> Isa:
    for row in TABLE:
        if row.architecture == architecture and row.features <= features:
            return row.isa
    return PORTABLE
