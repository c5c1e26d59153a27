"""A compiled model, in memory and as a tar file."""

import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from tvm_tflite_ext.base.errors import PackageError, is_out_of_memory
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.archive import Pieces, archive_of, members_of
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.manifest_json import read_manifest, with_manifest

if TYPE_CHECKING:
    from pathlib import Path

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

    def save(self, path: str | os.PathLike[str]) -> "Path":
        """Write a bare library with its header, a wheel or else a tar, as the suffix says.

        Returns the file's path, which for a wheel is the given one completed.
        """
        from tvm_tflite_ext.runtime import saving

        return saving.save(self, path)

    def archive(self) -> Pieces:
        return archive_of(with_manifest(self.manifest, self.files))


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
