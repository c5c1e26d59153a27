"""What the LLVM inside TVM knows about CPUs."""

import functools

import tvm
from tvm.target import codegen

GENERIC = "generic"
# Without a width for these architectures, TVM logs that it assumes the default.
WITHOUT_VECTOR_WIDTH = ("arm", "riscv64", "wasm32")
DEFAULT_VECTOR_BITS = 128


@functools.cache
def cpu_names(triple: str) -> tuple[str, ...]:
    """Without their aliases."""
    target = tvm.target.Target({"kind": "llvm", "mtriple": triple})
    return tuple(map(str, codegen.llvm_get_cpu_archlist(target)))


def is_cpu(triple: str, cpu: str) -> bool:
    return cpu == GENERIC or bool(codegen.llvm_is_valid_cpu(cpu, _lenient(triple)))


def fits_word_size(triple: str, cpu: str) -> bool:
    """LLVM lists the 32-bit x86 CPUs under x86_64 too."""
    return not triple.startswith("x86_64") or "64bit" in features_of(triple, cpu)


@functools.cache
def features_of(triple: str, cpu: str, *attributes: str) -> frozenset[str]:
    """All that the triple, the CPU and attributes such as "+neon" imply."""
    options = {"kind": "llvm", "mtriple": _lenient(triple), "mcpu": cpu, "mattr": attributes}
    return frozenset(map(str, codegen.llvm_get_cpu_features(tvm.target.Target(options))))


def _lenient(triple: str) -> str:
    """LLVM aborts on a 32-bit x86 CPU under a 64-bit triple."""
    return triple.replace("x86_64", "i686")
