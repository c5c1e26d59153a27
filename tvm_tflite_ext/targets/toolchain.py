"""The C compiler that links a library."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvm_tflite_ext.base.errors import TargetError, printable
from tvm_tflite_ext.targets.target import Target

_OLDEST_GLIBC = {"riscv64": "2.27"}
_GNU_PREFIXES = {
    "aarch64": "aarch64-linux-gnu",
    "arm": "arm-linux-gnueabihf",
    "x86_64": "x86_64-linux-gnu",
}


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    archiver: tuple[str, ...]

    def compile(self, folder: Path, *arguments: str) -> None:
        _run([*self.compiler, *arguments], folder)

    def archive(self, folder: Path, name: str, objects: Sequence[str]) -> None:
        _run([*self.archiver, "rcsD", name, *objects], folder)


def _run(command: Sequence[str], folder: Path) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise TargetError(f"cannot run {command[0]!r}: {error.strerror}") from None
    if done.returncode:
        lines = "\n".join(map(printable, done.stderr.strip().splitlines()[:12]))
        raise TargetError(f"{Path(command[0]).name} failed with status {done.returncode}:\n{lines}")


def find_toolchain(
    target: Target, cross_compiler: str | None = None, options: str | Sequence[str] | None = None
) -> Toolchain:
    extra = tuple(shlex.split(options) if isinstance(options, str) else options or ())
    if cross_compiler:
        return _named(os.fspath(cross_compiler), extra, target)
    if target.is_host and (
        found := shutil.which("cc") or shutil.which("gcc") or shutil.which("clang")
    ):
        return Toolchain((found, *extra), ("ar",))
    if target.is_android:
        raise TargetError("an Android library needs the NDK's clang; name it with --cross-compiler")
    if importlib.util.find_spec("ziglang") is None:
        example = (
            "arm-none-eabi"
            if target.is_bare_metal
            else _GNU_PREFIXES.get(target.architecture, target.architecture)
        )
        raise TargetError(
            f"linking for {target.triple} needs a C compiler: install the `cross` extra (pip install ziglang), "
            f"or name one with --cross-compiler, such as {example}-gcc"
        )
    zig = (sys.executable, "-m", "ziglang")
    return Toolchain((*zig, "cc", *_zig_target(target), *extra), (*zig, "ar"))


def _zig_target(target: Target) -> list[str]:
    environment = target.triple.split("-")[-1]
    if target.is_bare_metal:
        return [
            "-target",
            f"thumb-freestanding-{environment}",
            f"-mcpu={target.cpu.replace('-', '_')}",
        ]
    version = (
        f".{_OLDEST_GLIBC.get(target.architecture, '2.17')}"
        if environment.startswith("gnu")
        else ""
    )
    return ["-target", f"{target.architecture}-linux-{environment}{version}"]


def _named(name: str, extra: tuple[str, ...], target: Target) -> Toolchain:
    found = shutil.which(name)
    if found is None:
        raise TargetError(f"the cross compiler {name!r} was not found")
    path = Path(found).absolute()
    beside = (path.with_name(f"{path.name.rpartition('-')[0]}-ar"), path.with_name("llvm-ar"))
    archiver = next((str(candidate) for candidate in beside if candidate.exists()), "ar")
    flags = (
        [f"-mcpu={target.cpu}", "-mthumb", f"-mfloat-abi={target.options['mfloat-abi']}"]
        if target.is_bare_metal
        else []
    )
    # A C++ driver, which the original tvmc wanted, is told by `-x c` that the sources are C.
    return Toolchain((str(path), *flags, *extra), (archiver,))
