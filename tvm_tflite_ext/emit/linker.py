"""The commands that turn objects and the files of c/ into libraries and programs."""

import mmap
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.base.mapping import Content, map_own
from tvm_tflite_ext.emit.c_syntax import fill
from tvm_tflite_ext.emit.elf import needs_armv7
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.runtime.boards import board_for
from tvm_tflite_ext.targets import systems
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

# `-x c`, because the original tvmc had its users name a C++ driver.
_C_FLAGS = ("-O1", "-g0", "-std=gnu11", "-fno-sanitize=undefined", "-x", "c")
_UNDEFINED = re.compile(r"ld\.lld: error: undefined symbol: (\w+)")


@dataclass(frozen=True)
class Linker:
    """Works in `folder`, which holds the sources and objects."""

    module_name: str
    target: Target
    toolchain: Toolchain
    folder: Path

    def compile(self, stem: str) -> str:
        """Compile a C file of the folder, and return the name of its object."""
        output = f"{self.module_name}_{stem}.o"
        system = self.target.system
        macros = (f'-DMODULE="{self.module_name}"', f'-DSYSTEM_HEADER="system_{system.name}.h"')
        flags = (*_C_FLAGS, *system.c_flags, *macros)
        self.toolchain.compile(self.folder, *flags, "-c", f"{stem}.c", "-o", output)
        return output

    def content(self, name: str) -> Content:
        """Map a file of the folder. It then stays on the disk for as long as it is in use."""
        with (self.folder / name).open("rb") as file:
            return map_own(file)

    def last_position(self, name: str, mark: bytes) -> int:
        """Find where `mark` last occurs in a file of the folder. What precedes it is not read."""
        with (self.folder / name).open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            position = content.rfind(mark)
        if position < 0:
            raise TargetError("the linker has changed or left out the model's weights")
        return position

    def static_library(self, objects: Sequence[str]) -> Content:
        self.toolchain.archive(self.folder, names.STATIC_LIBRARY, objects)
        return self.content(names.STATIC_LIBRARY)

    def shared_library(self, objects: Sequence[str], symbols: Sequence[str]) -> dict[str, Content]:
        """Link the library and the files that a linker needs beside it. Bare metal has none."""
        system = self.target.system
        if system.library is None:
            return {}
        flags = system.library_flags(self.folder, self.module_name, symbols)
        has_soname = system.library == names.SHARED_LIBRARY
        if has_soname:
            flags.append(f"-Wl,-soname,{soname.PLACEHOLDER}")
        output = self.folder / system.library
        self.toolchain.link_library(output, objects, [*flags, *system.libraries])
        if has_soname:
            # The server is linked against this file, and so asks for it by its name in a package.
            soname.name_for_package(output)
        companions = {name: self.content(name) for name in system.companions}
        return {system.library: self._checked(output), **companions}

    def named_library(self, name: str, objects: Sequence[str], version_script: str) -> Content:
        """Link a library for Linux that programs ask for by this name."""
        flags = systems.elf_library_flags(self.folder, version_script)
        # Its calls of its own functions must not reach another library that has the same ones.
        flags += ["-Wl,-Bsymbolic", "-Xlinker", f"-soname={name}", *self.target.system.libraries]
        output = self.folder / names.SHARED_LIBRARY
        self.toolchain.link_library(output, objects, flags)
        return self._checked(output)

    def program(self, name: str, linked: Sequence[str]) -> Content:
        output = self.folder / name
        objects = [self.compile(name), *linked]
        self.toolchain.link_program(output, objects, self.target.system.libraries)
        return self._checked(output)

    def server(self, kernels: Sequence[str]) -> dict[str, Content]:
        """Link the program for an emulator. It loads the shared library wherever it can."""
        system = self.target.system
        if system is systems.BARE_METAL:
            return self._server_for_board(kernels)
        if not system.has_threads:
            return {names.SERVER: self.program(names.SERVER, kernels)}
        if system is systems.LINUX and not _runs_debians_libc(self.target):
            static = replace(self, toolchain=self.toolchain.for_static_programs())
            return {names.SERVER: static.program(names.SERVER, [*kernels, static.compile("model")])}
        assert system.library is not None
        return {names.SERVER: self.program(names.SERVER, [system.library, *system.server_flags])}

    def _server_for_board(self, kernels: Sequence[str]) -> dict[str, Content]:
        """A library is of use without it, so a package keeps the reason if it cannot be built."""
        board = board_for(self.target.triple)
        try:
            if board is None:
                raise TargetError("qemu has no board for this CPU")
            (self.folder / "board.ld").write_text(fill("board.ld.in", **board._asdict()))
            flags = [*self.toolchain.firmware_flags, "-T", "board.ld", "-Wl,-e,reset"]
            return {names.SERVER: self.program(names.SERVER, [*kernels, *flags])}
        except TargetError as error:
            reason = str(error)
            if missing := _UNDEFINED.search(reason):
                problem = f"it calls {missing[1]}, which zig's bare-metal library lacks"
                reason = f"{problem}; compile it with --cross-compiler arm-none-eabi-gcc"
            return {names.NO_SERVER: reason.encode()}

    def _checked(self, linked: Path) -> Content:
        content = self.content(linked.name)
        arm32 = self.target.arm32
        is_before_armv7 = not self.target.features & {"v7", "mclass"}
        if arm32 and is_before_armv7 and needs_armv7(content):
            raise TargetError(
                f"the C compiler links in ARMv7 code of its own, which {arm32.version} cannot run; "
                "name a compiler for this CPU, or none, so that zig links"
            )
        return content


def _runs_debians_libc(target: Target) -> bool:
    """Debian builds its C library for 32-bit Arm for ARMv7 with hard floats."""
    if target.arm32 is None:
        return True
    return target.environment == "gnueabihf" and {"v7", "vfp3d16"} <= target.features
