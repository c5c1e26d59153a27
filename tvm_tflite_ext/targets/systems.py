"""What each operating system asks of a library. Its C side is emit/c/system_NAME.h."""

from collections.abc import Sequence
from pathlib import Path

_OLDEST_GLIBC = {"x86_64": "2.17", "aarch64": "2.17", "arm": "2.17", "riscv64": "2.27"}
_OLDEST_MACOS = "11.0"
_WASM_STACK_BYTES = 1 << 20


class System:
    """Linux, Android included. The others say where they differ."""

    name = "linux"
    architectures: Sequence[str] = ("x86_64", "aarch64", "arm", "riscv64")
    # The shared library's name in a package.
    library: str | None = "model.so"
    # Files of `library_flags` that go with it.
    companions: Sequence[str] = ()
    has_threads = True
    c_flags: Sequence[str] = ("-fPIC",)
    libraries: Sequence[str] = ("-lm", "-pthread")
    # A user's link function may have linked the library against a newer glibc than the server's.
    server_flags: Sequence[str] = ("-Wl,--allow-shlib-undefined",)

    def llvm_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-unknown-{self.name}-{environment}"

    def zig_triple(self, machine: str, environment: str) -> str:
        glibc = f".{_OLDEST_GLIBC[machine]}" if "gnu" in environment else ""
        return f"{machine}-linux-{environment}{glibc}"

    def library_flags(self, folder: Path, module_name: str, symbols: Sequence[str]) -> list[str]:
        """Give the flags for a library that exports only `symbols`. This may write to `folder`."""
        return elf_library_flags(folder, f"{{ global: {'; '.join(symbols)}; local: *; }};")


def elf_library_flags(folder: Path, version_script: str) -> list[str]:
    exports = (folder / "exports.map").absolute()
    exports.write_text(version_script)
    # Unlike -Wl, -Xlinker does not split a path at its commas.
    script = ["-Xlinker", f"--version-script={exports}"]
    return ["-shared", "-fPIC", "-Wl,-z,defs", "-Wl,-z,noexecstack", *script]


class _BareMetal(System):
    name = "none"
    architectures = ("arm",)
    library = None
    has_threads = False
    c_flags = ("-ffreestanding", "-fno-unwind-tables", "-fno-asynchronous-unwind-tables")
    libraries = ()

    def zig_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-freestanding-{environment}"


class _Windows(System):
    """A library uses MinGW's threads and the C library that Windows 10 brings."""

    name = "windows"
    architectures = ("x86_64",)
    library = "model.dll"
    companions = ("model.def",)
    c_flags = ()
    libraries = ("-pthread",)
    server_flags = ()

    def llvm_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-pc-windows-gnu"

    def zig_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-windows-gnu"

    def library_flags(self, folder: Path, module_name: str, symbols: Sequence[str]) -> list[str]:
        exports = (folder / "model.def").absolute()
        exports.write_text("\n  ".join(["EXPORTS", *symbols]) + "\n")
        return ["-shared", str(exports)]


class _MacOs(System):
    name = "macos"
    architectures = ("aarch64",)
    library = "model.dylib"
    libraries = ()

    def llvm_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-apple-macosx{_OLDEST_MACOS}.0"

    def zig_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-macos.{_OLDEST_MACOS}"

    def library_flags(self, folder: Path, module_name: str, symbols: Sequence[str]) -> list[str]:
        return ["-shared", f"-Wl,-install_name,@rpath/{module_name}.dylib"]


class _WebAssembly(System):
    """The library imports nothing. Only programs use WASI."""

    name = "wasi"
    architectures = ("wasm32",)
    library = "model.wasm"
    has_threads = False
    c_flags = ()
    libraries = (f"-Wl,-z,stack-size={_WASM_STACK_BYTES}",)

    def llvm_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-unknown-wasi"

    def zig_triple(self, machine: str, environment: str) -> str:
        return f"{machine}-wasi"

    def library_flags(self, folder: Path, module_name: str, symbols: Sequence[str]) -> list[str]:
        exports = (f"-Wl,--export={name}" for name in (*symbols, "aligned_alloc", "free"))
        return ["-mexec-model=reactor", *exports]


LINUX, BARE_METAL = System(), _BareMetal()
WINDOWS, MACOS, WEBASSEMBLY = _Windows(), _MacOs(), _WebAssembly()
