"""The commands that turn objects and the files of c/ into libraries and programs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.emit.elf import needs_armv7
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

# What the files of c/ call the model. c/names.h gives its functions the user's name.
INTERNAL_NAME = "model"
_EXPORTED = (
    *("init", "run", "error", "run_parallel", "profile"),
    *("pool_create", "pool_destroy", "pool_set_stop"),
    *("find_signature", "describe_signature"),
    *("run_signature", "run_signature_parallel", "profile_signature"),
    *("find_state", "describe_state", "read_state", "write_state", "reset_state"),
)
# `-x c`, because the original tvmc had its users name a C++ driver.
_C_FLAGS = ("-O1", "-g0", "-std=gnu11", "-fno-sanitize=all", "-x", "c")
_LIBRARY_FLAGS = ("-Wl,-z,defs", "-Wl,-z,noexecstack", f"-Wl,-soname,{soname.PLACEHOLDER}")
_SYSTEM_LIBRARIES = ("-lm", "-pthread")


@dataclass(frozen=True)
class Linker:
    """Works in `folder`, which holds the sources and objects."""

    module_name: str
    target: Target
    toolchain: Toolchain
    folder: Path

    def compile(self, stem: str) -> str:
        """The name of the object."""
        output = f"{self.module_name}_{stem}.o"
        environment = "-ffreestanding" if self.target.is_bare_metal else "-fPIC"
        flags = (*_C_FLAGS, environment, f'-DMODULE="{self.module_name}"')
        self.toolchain.compile(self.folder, *flags, "-c", f"{stem}.c", "-o", output)
        return output

    def static_library(self, objects: Sequence[str]) -> bytes:
        self.toolchain.archive(self.folder, names.STATIC_LIBRARY, objects)
        return (self.folder / names.STATIC_LIBRARY).read_bytes()

    def shared_library(self, objects: Sequence[str]) -> bytes:
        symbols = " ".join(f"{self.module_name}_{function};" for function in _EXPORTED)
        exports = (self.folder / "exports.map").absolute()
        exports.write_text(f"{{ global: {symbols} local: *; }};")
        # Unlike -Wl, -Xlinker does not split a path at its commas.
        flags = [*_LIBRARY_FLAGS, "-Xlinker", f"--version-script={exports}", *_SYSTEM_LIBRARIES]
        output = self.folder / names.SHARED_LIBRARY
        self.toolchain.link_library(output, objects, flags)
        # The server is linked against this file, and so asks for it by its name in a package.
        soname.name_for_package(output)
        return self._checked(output)

    def program(self, name: str, linked: Sequence[str]) -> bytes:
        output = self.folder / name
        self.toolchain.link_program(output, [self.compile(name), *linked], _SYSTEM_LIBRARIES)
        return self._checked(output)

    def server(self, kernels: Sequence[str]) -> bytes:
        """It loads the shared library, unless the emulated core cannot run a system's C library."""
        if _runs_debians_libc(self.target):
            # A user's link function may have linked the library against a newer glibc.
            return self.program(names.SERVER, [names.SHARED_LIBRARY, "-Wl,--allow-shlib-undefined"])
        static = replace(self, toolchain=self.toolchain.for_static_programs())
        return static.program(names.SERVER, [*kernels, static.compile("model")])

    def _checked(self, linked: Path) -> bytes:
        content = linked.read_bytes()
        arm32 = self.target.arm32
        if arm32 and "v7" not in self.target.features and needs_armv7(content):
            raise TargetError(
                f"the C compiler links in ARMv7 code of its own, which {arm32.version} cannot run; "
                "name a compiler for this CPU, or none, so that zig links"
            )
        return content


def _runs_debians_libc(target: Target) -> bool:
    """For 32-bit Arm, it is built for ARMv7 with hard floats."""
    if target.arm32 is None:
        return True
    return target.environment == "gnueabihf" and {"v7", "vfp3d16"} <= target.features
