"""The C compiler that builds a library's C parts and links it.

The C parts hold no instruction that the target lacks. On 64-bit machines they are built for the
architecture's baseline, so that the check of the CPU runs on any. 32-bit Arm has no baseline, so
there the compiler is told the target's version and FPU.
"""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from tvm_tflite_ext.base.errors import (
    OutOfMemoryError,
    TargetError,
    last_line,
    printable,
    tells_of_no_memory,
)
from tvm_tflite_ext.targets import systems
from tvm_tflite_ext.targets.arm32 import Arm32
from tvm_tflite_ext.targets.target import Target

# TVM's form of a linker, which is called as `link(output, objects, options=[...])`.
LinkFunction: TypeAlias = Callable[..., object]
CrossCompiler: TypeAlias = str | os.PathLike[str] | LinkFunction

_ZIG = (sys.executable, "-m", "ziglang")
_ANDROID_PAGE_BYTES = 16384
# The FPU features that zig is told of, by LLVM's names. It needs none of the newer ones.
_ZIG_FPU_FEATURES = (
    *("fpregs", "fpregs64", "fp64", "d32", "neon"),
    *("vfp2sp", "vfp2", "vfp3d16sp", "vfp3d16", "vfp3sp", "vfp3"),
)
# GCC's name for an FPU that has this feature, from the largest down.
_GNU_FPUS = {"neon": "neon", "vfp3d16": "vfpv3-d16", "vfp2": "vfp", "vfp3d16sp": "vfpv3xd"}
# What compiler drivers say when the system has killed one of their children.
_KILLED_TEXTS = ("Killed signal", "signal 9", "command: Killed", "SIGKILL")
_MOST_LINES_SHOWN = 12


@dataclass(frozen=True)
class Toolchain:
    """The first three fields are the starts of commands.

    `static_compiler` links in a C library of its own. A `link_function` links the shared library in
    the compiler's place.
    """

    compiler: Sequence[str]
    static_compiler: Sequence[str]
    archiver: Sequence[str]
    link_flags: Sequence[str] = ()
    link_function: LinkFunction | None = None
    # For a program that starts itself, on bare metal.
    firmware_flags: Sequence[str] = ()

    def compile(self, folder: Path, *arguments: str) -> None:
        _run([*self.compiler, *arguments], folder)

    def link_program(self, output: Path, objects: Sequence[str], flags: Sequence[str]) -> None:
        self.compile(output.parent, "-s", *self.link_flags, "-o", output.name, *objects, *flags)

    def link_library(self, output: Path, objects: Sequence[str], flags: Sequence[str]) -> None:
        """`objects` lie beside `output`. A path among the `flags` must be absolute."""
        if self.link_function is None:
            self.link_program(output, objects, flags)
            return
        paths = [str(output.parent / name) for name in objects]
        try:
            self.link_function(str(output), paths, options=["-s", *self.link_flags, *flags])
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            raise TargetError(f"the cross compiler failed: {last_line(error)}") from error
        if not output.is_file():
            raise TargetError("the cross compiler wrote no library")

    def for_static_programs(self) -> "Toolchain":
        flags = [*self.link_flags, "-static"]
        return replace(self, compiler=self.static_compiler, link_flags=flags)

    def archive(self, folder: Path, name: str, objects: Sequence[str]) -> None:
        _run([*self.archiver, "rcsD", name, *objects], folder)


def _run(command: Sequence[str], folder: Path) -> None:
    is_zig = tuple(command[: len(_ZIG)]) == _ZIG
    program = "zig" if is_zig else Path(command[0]).name
    try:
        done = _run_to_end(command, folder)
    except OSError as error:
        if tells_of_no_memory(str(error.strerror)):
            raise OutOfMemoryError(f"there is not enough memory to start {program}") from None
        raise TargetError(f"cannot run {command[0]!r}: {error.strerror}") from None
    if done.returncode == 0:
        return
    # A shell script gives 128 plus the number of the signal that ended its child.
    was_killed = done.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
    if was_killed or any(text in done.stderr for text in _KILLED_TEXTS):
        raise OutOfMemoryError(f"{program} was killed, most likely because memory ran out")
    if tells_of_no_memory(done.stderr):
        raise OutOfMemoryError(f"there is not enough memory for {program}")
    lines = done.stderr.strip().splitlines()[:_MOST_LINES_SHOWN]
    report = "\n".join(map(printable, lines))
    raise TargetError(f"{program} failed with status {done.returncode}:\n{report}")


def _run_to_end(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    """If the wait is cut short, the program ends with all its children."""
    with subprocess.Popen(
        command,
        cwd=folder,
        # A compiler that is killed cannot remove its own temporary files.
        env={**os.environ, "TMPDIR": os.path.abspath(folder)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate()
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


def find_toolchain(
    target: Target,
    cross_compiler: CrossCompiler | None = None,
    options: str | Sequence[str] | None = None,
) -> Toolchain:
    extra = shlex.split(options) if isinstance(options, str) else list(options or ())
    if callable(cross_compiler):
        return _with_link_function(cross_compiler, target, extra)
    if cross_compiler:
        return _named(os.fspath(cross_compiler), target, extra)
    if target.is_android:
        raise TargetError("an Android library needs the NDK's clang; name it with --cross-compiler")

    host_compiler = _host_compiler() if target.is_host else None
    if host_compiler and target.is_for_this_machine:
        return _gnu(host_compiler, "ar", target, extra)
    if importlib.util.find_spec("ziglang") is not None:
        return _zig(target, extra)
    remedy = "install the `cross` extra (pip install ziglang)"
    if host_compiler:
        consequence = "this machine's compiler links the library, which may then need its glibc"
        warnings.warn(f"{consequence}; for older systems, {remedy}", stacklevel=2)
        return _gnu(host_compiler, "ar", target, extra)
    if prefix := _gnu_prefix(target):
        remedy += f", or name one with --cross-compiler, such as {prefix}-gcc"
    raise TargetError(f"linking for {target.triple} needs a C compiler: {remedy}")


def _with_link_function(link: LinkFunction, target: Target, extra: Sequence[str]) -> Toolchain:
    """A link function only links, so the C parts need a compiler too. TVM_NDK_CC is TVM's own."""
    compiler = os.environ.get("TVM_NDK_CC") if target.is_android else None

    def link_with_extra(output: str, objects: list[str], options: list[str]) -> None:
        link(output, objects, options=[*options, *extra])

    return replace(find_toolchain(target, compiler), link_function=link_with_extra)


def _host_compiler() -> str | None:
    return shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")


def _gnu_prefix(target: Target) -> str | None:
    if target.is_bare_metal:
        return "arm-none-eabi"
    if target.system is systems.LINUX:
        return f"{target.architecture}-linux-{target.environment}"
    return None


def _zig(target: Target, extra: Sequence[str]) -> Toolchain:
    def compiler(triple: str) -> list[str]:
        cpu = [f"-mcpu={_zig_cpu(target, target.arm32)}"] if target.arm32 else []
        return [*_ZIG, "cc", "-target", triple, *cpu, *extra]

    machine = "thumb" if "mclass" in target.features else target.architecture
    triple = target.system.zig_triple(machine, target.environment)
    # zig has only stubs of glibc, and all of musl.
    static_triple = target.system.zig_triple(machine, target.environment.replace("gnu", "musl"))
    # Without -O, zig takes the link for a debug build, and first builds a sanitizer's runtime.
    return Toolchain(compiler(triple), compiler(static_triple), [*_ZIG, "ar"], link_flags=["-O2"])


def _zig_cpu(target: Target, arm32: Arm32) -> str:
    """Name the CPU as zig does, such as generic+v8_1m_main-neon+vfp2 for armv8.1-m.main."""
    version = arm32.version.removeprefix("arm").removesuffix(".base")
    words = ["generic+" + version.replace("-", "").replace(".", "_")]
    for name in (*_ZIG_FPU_FEATURES, "soft-float", "strict-align"):
        sign = "+" if name in target.features else "-"
        words.append(sign + name.replace("-", "_"))
    return "".join(words)


def _named(name: str, target: Target, extra: Sequence[str]) -> Toolchain:
    found = shutil.which(name)
    if found is None:
        raise TargetError(f"the cross compiler {name!r} was not found")
    path = Path(found).absolute()
    prefix = path.name.rpartition("-")[0]
    beside = (path.with_name(f"{prefix}-ar"), path.with_name("llvm-ar"))
    archiver = next((str(candidate) for candidate in beside if candidate.exists()), "ar")
    return _gnu(str(path), archiver, target, extra)


def _gnu(program: str, archiver: str, target: Target, extra: Sequence[str]) -> Toolchain:
    """A compiler that takes GCC's flags, as clang does."""
    flags = _gnu_arm32_flags(target, target.arm32) if target.arm32 else []
    compiler = [program, *flags, *extra]
    link_flags = [f"-Wl,-z,max-page-size={_ANDROID_PAGE_BYTES}"] if target.is_android else []
    firmware_flags = ["-nostartfiles", "-lm"]
    return Toolchain(compiler, compiler, [archiver], link_flags, firmware_flags=firmware_flags)


def _gnu_arm32_flags(target: Target, arm32: Arm32) -> list[str]:
    flags = [f"-march={arm32.version}", f"-mfloat-abi={arm32.float_abi}"]
    for feature, fpu in _GNU_FPUS.items():
        if feature in target.features:
            flags.append(f"-mfpu={fpu}")
            break
    if "mclass" in target.features:
        flags.append("-mthumb")
    elif "thumb2" not in target.features:
        flags.append("-marm")
    return flags
