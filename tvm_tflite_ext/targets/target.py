"""A checked target."""

import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import tvm
from tvm.target import codegen

from tvm_tflite_ext.base.errors import TargetError, is_out_of_memory, last_line
from tvm_tflite_ext.base.machine import host_architecture
from tvm_tflite_ext.targets import caches, llvm, systems
from tvm_tflite_ext.targets.arm32 import Arm32, settle
from tvm_tflite_ext.targets.caches import Caches
from tvm_tflite_ext.targets.features import CHECKED, Feature, unreported
from tvm_tflite_ext.targets.native import native_cpu
from tvm_tflite_ext.targets.parse import NATIVE, Options, options_of, suggestion, variants_of
from tvm_tflite_ext.targets.systems import System
from tvm_tflite_ext.targets.triple import parse_triple

TvmTarget: TypeAlias = tvm.target.Target
# Features that are settings, so that no CPU lists them.
_SETTINGS = {
    "crypto",
    "long-calls",
    "outline-atomics",
    "reserve-x18",
    "soft-float",
    "strict-align",
    "thumb-mode",
}
# RV64GC, which Linux distributions assume, passes floats in registers.
_RISCV_FEATURES = ("+m", "+a", "+f", "+d", "+c")
_RISCV_ABI = "lp64d"


@dataclass(frozen=True, eq=False)
class Target:
    """`architecture` is x86_64, aarch64, arm, riscv64 or wasm32. `features` have LLVM's names.

    A target `is_for_this_machine` if it names no triple, as `native` and plain `llvm` do.
    `newer` are the CPUs for which a library has further kernels, from the best down.
    """

    architecture: str
    system: System
    triple: str
    cpu: str
    features: frozenset[str]
    options: Options
    tvm: TvmTarget
    arm32: Arm32 | None
    is_for_this_machine: bool
    caches: Caches
    newer: tuple["Target", ...] = ()

    @property
    def variants(self) -> tuple["Target", ...]:
        """A library runs the kernels of the first that its CPU has the features for."""
        return (*self.newer, self)

    @property
    def environment(self) -> str:
        return self.triple.rpartition("-")[2]

    @property
    def is_bare_metal(self) -> bool:
        return self.system is systems.BARE_METAL

    @property
    def is_android(self) -> bool:
        return "android" in self.environment

    @property
    def is_host(self) -> bool:
        """Whether it has this machine's architecture and C library."""
        return self.architecture == host_architecture() and "linux-gnu" in self.triple

    @property
    def checked_features(self) -> dict[str, Feature]:
        """Those of its features that a library can ask the CPU about."""
        known = CHECKED.get(self.architecture, {})
        return {name: feature for name, feature in known.items() if name in self.features}

    def __str__(self) -> str:
        words = ["llvm", f"-mtriple={self.triple}", f"-mcpu={self.cpu}"]
        if self.options["mattr"]:
            words.append(f"-mattr={','.join(self.options['mattr'])}")
        if self.arm32 and self.arm32.float_abi == "softfp":
            words.append("-mfloat-abi=softfp")
        return " ".join(words)


def resolve(target: object, overrides: Mapping[str, object] | None = None) -> Target:
    if isinstance(target, Target):
        return target
    options = options_of(target, overrides)
    variants = variants_of(target)
    if variants and (overrides or {}).keys() & {"mtriple", "mcpu", "mattr"}:
        remedy = f"for one CPU, write 'llvm -mtriple={options['mtriple']} -mcpu=...'"
        raise TargetError(f"{target} picks its own CPUs and features; {remedy}")
    try:
        newer = [{**options, "mcpu": cpu, "mattr": features} for cpu, features in variants]
        return replace(_resolve(options), newer=tuple(map(_resolve, newer)))
    except (ValueError, TypeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise TargetError(f"TVM refuses the target: {last_line(error)}") from None


def _resolve(given: Options) -> Target:
    triple = parse_triple(given.get("mtriple") or f"{platform.machine()}-linux-gnu")
    cpu = given.get("mcpu") or triple.baseline_cpu
    attributes = _signed(given.get("mattr", ()))
    is_native = cpu == NATIVE
    if is_native:
        cpu, differences = native_cpu(triple)
        attributes = differences + attributes
    _check_cpu(str(triple), cpu)
    _check_attributes(str(triple), cpu, attributes)

    options, arm32 = dict(given), None
    if triple.architecture == "arm":
        triple, attributes, arm32 = settle(triple, cpu, attributes, given.get("mfloat-abi"))
        # To TVM and LLVM, "soft" names only the calling convention.
        options["mfloat-abi"] = "hard" if arm32.float_abi == "hard" else "soft"
    if triple.architecture == "riscv64":
        attributes = list(dict.fromkeys([*_RISCV_FEATURES, *attributes]))
        options.setdefault("mabi", _RISCV_ABI)
    if triple.system is not systems.BARE_METAL:
        features = llvm.features_of(str(triple), cpu, *attributes)
        attributes += [f"-{name}" for name in unreported(triple.architecture, features)]
    if triple.architecture in llvm.WITHOUT_VECTOR_WIDTH:
        options.setdefault("vector-width", llvm.DEFAULT_VECTOR_BITS)
    options.update(mtriple=str(triple), mcpu=cpu, mattr=attributes)
    tvm_target = TvmTarget(options)
    features = frozenset(map(str, codegen.llvm_get_cpu_features(tvm_target)))
    sizes = caches.native_caches(cpu) if is_native else caches.caches_of(cpu)
    return Target(
        architecture=triple.architecture,
        system=triple.system,
        triple=str(triple),
        cpu=cpu,
        features=features,
        options=options,
        tvm=tvm_target,
        arm32=arm32,
        is_for_this_machine=not given.get("mtriple"),
        caches=caches.NONE if "mclass" in features else sizes,
    )


def _signed(attributes: Iterable[str]) -> list[str]:
    return [name if name[0] in "+-" else f"+{name}" for name in attributes]


def _check_cpu(triple: str, cpu: str) -> None:
    if not llvm.is_cpu(triple, cpu):
        nearest = suggestion(cpu, llvm.cpu_names(triple))
        raise TargetError(f"{triple} has no CPU named {cpu!r}{nearest}")
    if not llvm.fits_word_size(triple, cpu):
        raise TargetError(f"{cpu!r} is a 32-bit CPU, so it does not go with {triple}")


def _check_attributes(triple: str, cpu: str, attributes: Sequence[str]) -> None:
    """LLVM only logs a feature that it does not know, and lists none but those of its CPUs."""
    names = {attribute[1:] for attribute in attributes}
    known = _SETTINGS | CHECKED.get(parse_triple(triple).architecture, {}).keys()
    for other in (cpu, *llvm.cpu_names(triple)):
        known |= llvm.features_of(triple, other)
        if names <= known:
            return
    unknown = min(names - known)
    raise TargetError(f"{triple} has no feature named {unknown!r}{suggestion(unknown, known)}")
