"""A compiled model, in memory and as a tar file."""

import os
import re
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tvm_tflite_ext.base.errors import PackageError, is_out_of_memory
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.runtime.archive import archive_of, members_of
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.files import Pieces, write_atomically
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.manifest_json import read_manifest, with_manifest

# The member that a file with each suffix is made from.
LIBRARIES = {
    ".so": names.SHARED_LIBRARY,
    ".dll": names.WINDOWS_LIBRARY,
    ".dylib": names.MACOS_LIBRARY,
    ".wasm": names.WASM_LIBRARY,
    ".a": names.STATIC_LIBRARY,
}
WHEEL_SUFFIX = ".whl"
# How our headers and our lists of exports start. An empty file has nothing to lose.
_OUR_COMPANIONS = re.compile(
    rb'/\* A model compiled by tvm-tflite-ext|LIBRARY ".*"\s+EXPORTS\s+\w+_init\s+\w+_run\s|\Z'
)
_COMPANION_START_BYTES = 1024
_MEMBERS_OF_ORIGINAL_TVMC = {"mod.so", "mod.tar", "mod.json", "lib.so", "lib.tar"}


@dataclass(frozen=True, eq=False)
class Package:
    """A compiled model. Of its `files`, the large ones are read-only views of mapped memory.

    `code` has what `compile(dump_code=...)` asked for, which is not saved.
    """

    manifest: Manifest
    files: Mapping[str, Content] = field(repr=False)
    code: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __reduce__(self) -> tuple[type["Package"], tuple[object, ...]]:
        """A mapping cannot be pickled, so another process is sent the bytes."""
        files = {name: bytes(content) for name, content in self.files.items()}
        return Package, (self.manifest, files, self.code)

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        return self.manifest.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        return self.manifest.outputs

    @property
    def signatures(self) -> tuple[SignatureInfo, ...]:
        return self.manifest.signatures

    @property
    def states(self) -> tuple[TensorInfo, ...]:
        return self.manifest.states

    @property
    def workspace_bytes(self) -> int:
        return self.manifest.workspace_bytes

    def executor(self, threads: int = 1) -> Executor:
        return Executor(self.manifest, self.files, threads)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a bare library with its header, a wheel or else a tar, as the suffix says.

        Returns the file's path, which for a wheel is the given one completed.
        """
        contents = self.contents_for(Path(path))
        write_atomically(contents)
        return next(iter(contents))

    def contents_for(self, path: Path) -> dict[Path, Content | Pieces]:
        suffix = path.suffix.lower()
        if suffix == WHEEL_SUFFIX:
            return dict(self._as_wheel(path))
        if suffix not in LIBRARIES:
            return {path: self.archive()}
        member = LIBRARIES[suffix]
        self._check_has_library(member, suffix)
        check_companions(path)
        contents: dict[Path, Content | Pieces] = {path: self.files[member]}
        contents[path.with_suffix(".h")] = self.files[names.HEADER]
        if member == names.SHARED_LIBRARY:
            contents[path] = soname.renamed(self.files[member], path.name)
        if member == names.WINDOWS_LIBRARY:
            # Microsoft's linker makes its import library from this.
            heading = b'LIBRARY "%s"\n' % os.fsencode(path.name.replace('"', ""))
            contents[path.with_suffix(".def")] = heading + self.files[names.WINDOWS_EXPORTS]
        return contents

    def _as_wheel(self, path: Path) -> dict[Path, Content]:
        if self.manifest.executor != "static":
            raise PackageError("this model needs TVM's VM, which a wheel lacks; save it as a .tar")
        if names.SHARED_LIBRARY not in self.files:
            raise PackageError(f"a wheel needs a Linux target, which {self.manifest.triple} is not")
        from tvm_tflite_ext.runtime import wheel

        return wheel.wheel_of(self.manifest, self.files[names.SHARED_LIBRARY], self.archive(), path)

    def _check_has_library(self, member: str, suffix: str) -> None:
        if self.manifest.executor != "static":
            problem = "this model needs TVM's VM, so it has no C interface"
            raise PackageError(f"{problem}; save it as a .tar")
        if names.WEIGHTS in self.files:
            problem = f"this model's weights are more than a {suffix} library can hold"
            raise PackageError(f"{problem}; save it as a .tar")
        if member in self.files:
            return
        problem = f"this package has no {suffix} library"
        if member == names.STATIC_LIBRARY:
            raise PackageError(f"{problem}; compile it with static_library=True")
        own_suffix = next(each for each, name in LIBRARIES.items() if name in self.files)
        raise PackageError(f"{problem}; save it as a {own_suffix}")

    def archive(self) -> Pieces:
        return archive_of(with_manifest(self.manifest, self.files))


def check_companions(library: Path) -> None:
    """The user did not name the files beside a library, so they may replace only our own."""
    suffixes = (".h", ".def") if library.suffix.lower() == ".dll" else (".h",)
    for path in map(library.with_suffix, suffixes):
        if not os.path.isfile(path):
            continue
        with suppress(OSError), path.open("rb") as file:
            if _OUR_COMPANIONS.match(file.read(_COMPANION_START_BYTES)):
                continue
        problem = f"cannot write {str(path)!r}: it exists, and tvm-tflite-ext did not write it"
        raise PackageError(f"{problem}; move it, or give the library another name")


def load(path: str | os.PathLike[str]) -> Package:
    """Open a package. It holds native code, so trust it as you would any library."""
    if not isinstance(path, str | os.PathLike):
        raise PackageError(f"a package is named by its path, not by {type(path).__name__}")
    return read_package(lambda: open(path, "rb"), repr(os.fspath(path)))


def read_package(
    open_file: Callable[[], BinaryIO],
    label: str,
    read_members: Callable[[BinaryIO], Mapping[str, Content]] = members_of,
) -> Package:
    try:
        with open_file() as file:
            return _checked(read_members(file))
    except PackageError as error:
        problem = str(error)
    except (EOFError, zlib.error, ValueError):
        problem = "it is no tar file, or is cut short"
    except OSError as error:
        problem = error.strerror or "it is damaged"
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        problem = "there is not enough memory"
    raise PackageError(f"cannot load {label}: {problem}")


def _checked(members: Mapping[str, Content]) -> Package:
    if names.MANIFEST not in members:
        if members.keys() & _MEMBERS_OF_ORIGINAL_TVMC:
            raise PackageError("it comes from TVM's original tvmc; compile the .tflite file again")
        raise PackageError("it has no manifest, so it is no package")
    return Package(*read_manifest(members))
