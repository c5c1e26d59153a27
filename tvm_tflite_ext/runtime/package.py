"""A compiled model, in memory and as a tar file."""

import io
import os
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.manifest_json import read_manifest, with_manifest

_MOST_MEMBERS = 4096
_LIBRARIES = {".so": names.SHARED_LIBRARY, ".a": names.STATIC_LIBRARY}
_PROGRAMS = (names.RUNNER, names.SERVER)
_MEMBERS_OF_ORIGINAL_TVMC = {"mod.so", "mod.tar", "mod.json", "lib.so", "lib.tar"}


@dataclass(frozen=True, eq=False)
class Package:
    """`code` has what `compile(dump_code=...)` asked for, which is not saved."""

    manifest: Manifest
    files: Mapping[str, bytes] = field(repr=False)
    code: Mapping[str, str] = field(default_factory=dict, repr=False)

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """A `.so` or `.a` is the bare library, with its header beside it. Any other is a tar."""
        write_atomically(self.contents_for(Path(path)))

    def contents_for(self, path: Path) -> dict[Path, bytes]:
        member = _LIBRARIES.get(path.suffix.lower())
        if member is None:
            return {path: self.archive()}
        self._check_has_library(member, path.suffix)
        library = self.files[member]
        if member == names.SHARED_LIBRARY:
            library = soname.renamed(library, path.name)
        return {path: library, path.with_suffix(".h"): self.files[names.HEADER]}

    def _check_has_library(self, member: str, suffix: str) -> None:
        if self.manifest.executor != "static":
            problem = "this model needs TVM's VM, so it has no C interface"
            raise PackageError(f"{problem}; save it as a .tar")
        if member in self.files:
            return
        problem = f"this package has no {suffix} library"
        if member == names.STATIC_LIBRARY:
            raise PackageError(f"{problem}; compile it with static_library=True")
        raise PackageError(f"{problem}; save it as a .a")

    def archive(self) -> bytes:
        members = with_manifest(self.manifest, self.files)
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT) as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                member.mode = 0o755 if name in _PROGRAMS else 0o644
                archive.addfile(member, io.BytesIO(content))
        return stream.getvalue()


def load(path: str | os.PathLike[str]) -> Package:
    """Open a package. It holds native code, so trust it as you would any library."""
    if not isinstance(path, str | os.PathLike):
        raise PackageError(f"a package is named by its path, not by {type(path).__name__}")
    try:
        with open(path, "rb") as file:
            return _checked(_read_members(file))
    except PackageError as error:
        problem = str(error)
    except (tarfile.TarError, EOFError, zlib.error, ValueError):
        problem = "it is no tar file, or is cut short"
    except OSError as error:
        problem = error.strerror or "it is damaged"
    except MemoryError:
        problem = "there is not enough memory"
    raise PackageError(f"cannot load {os.fspath(path)!r}: {problem}")


def _read_members(file: BinaryIO) -> dict[str, bytes]:
    """Members are only ever read into memory, so their names cannot lead anywhere."""
    start = file.read(8)
    if start[4:] == b"TFL3":
        raise PackageError("it is a .tflite model; compile it first")
    if start.startswith(b"\x7fELF"):
        raise PackageError("it is a bare library; compile to a .tar")
    file.seek(0)
    members, total_bytes = {}, 0
    with tarfile.open(fileobj=file) as archive:
        for count, member in enumerate(archive, start=1):
            total_bytes += member.size
            if count > _MOST_MEMBERS or total_bytes > limits.PACKAGE_BYTES:
                limit = f"{_MOST_MEMBERS} files and {limits.PACKAGE_BYTES} bytes"
                raise PackageError(f"it is above the limit of {limit}")
            stream = archive.extractfile(member) if member.isfile() else None
            if stream is not None:
                members[member.name.removeprefix("./")] = stream.read()
    return members


def _checked(members: Mapping[str, bytes]) -> Package:
    if names.MANIFEST not in members:
        if members.keys() & _MEMBERS_OF_ORIGINAL_TVMC:
            raise PackageError("it comes from TVM's original tvmc; compile the .tflite file again")
        raise PackageError("it has no manifest, so it is no package")
    return Package(*read_manifest(members))
