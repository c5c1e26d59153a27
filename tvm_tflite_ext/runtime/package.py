"""A compiled model, in memory and as a tar file."""

import hashlib
import io
import os
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.manifest import Manifest, TensorInfo

_MOST_MEMBERS = 4096
_LIBRARIES = {".so": names.SHARED_LIBRARY, ".a": names.STATIC_LIBRARY}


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
    def workspace_bytes(self) -> int:
        return self.manifest.workspace_bytes

    def executor(self, threads: int = 1) -> Executor:
        return Executor(self.manifest, self.files, threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """By suffix: `.so` and `.a` give the bare library with its header beside it, and any other the package."""
        write_atomically(self.contents_for(Path(path)))

    def contents_for(self, path: Path) -> dict[Path, bytes]:
        library = _LIBRARIES.get(path.suffix.lower())
        if library is None:
            return {path: self.archive()}
        if self.manifest.executor != "static":
            raise PackageError(
                "this model needs TVM's VM, so it has no C interface; save it as a .tar"
            )
        if library not in self.files:
            remedy = (
                "compile it with static_library=True"
                if library == names.STATIC_LIBRARY
                else "save it as a .a"
            )
            raise PackageError(f"this package has no {path.suffix} library; {remedy}")
        return {path: self.files[library], path.with_suffix(".h"): self.files[names.HEADER]}

    def archive(self) -> bytes:
        checksums = {
            name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()
        }
        with tarfile.open(
            fileobj=(stream := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT
        ) as archive:
            for name, content in {
                names.MANIFEST: self.manifest.dumps(checksums),
                **self.files,
            }.items():
                member = tarfile.TarInfo(name)
                member.size, member.mode = (
                    len(content),
                    0o755 if name in (names.RUNNER, names.SERVER) else 0o644,
                )
                archive.addfile(member, io.BytesIO(content))
        return stream.getvalue()


def load(path: str | os.PathLike[str]) -> Package:
    """Open a package. It holds native code, so trust it as you would any library."""
    if not isinstance(path, str | os.PathLike):
        raise PackageError(f"a package is named by its path, not by {type(path).__name__}")
    try:
        members = _members(Path(path))
        if names.MANIFEST not in members:
            if members.keys() & {"mod.so", "mod.tar", "mod.json", "lib.so", "lib.tar"}:
                raise PackageError(
                    "it comes from TVM's original tvmc; compile the .tflite file again"
                )
            raise PackageError("it has no manifest, so it is no package")
        manifest, checksums = Manifest.loads(members[names.MANIFEST])
        for name, checksum in checksums.items():
            if name not in members or hashlib.sha256(members[name]).hexdigest() != checksum:
                raise PackageError(
                    f"it is damaged: {name!r} {'fails its checksum' if name in members else 'is missing'}"
                )
        return Package(manifest, {name: members[name] for name in checksums})
    except PackageError as error:
        raise PackageError(f"cannot load {os.fspath(path)!r}: {error}") from None


def _members(path: Path) -> dict[str, bytes]:
    """Members are only ever read into memory, so their names cannot lead anywhere."""
    members, total = {}, 0
    try:
        with path.open("rb") as file:
            start = file.read(8)
            if start[4:] == b"TFL3" or start.startswith(b"\x7fELF"):
                kind = (
                    "a .tflite model; compile it first"
                    if start[4:] == b"TFL3"
                    else "a bare library; compile to a .tar"
                )
                raise PackageError(f"it is {kind}")
            file.seek(0)
            with tarfile.open(fileobj=file) as archive:
                for count, member in enumerate(archive):
                    total += member.size
                    if count >= _MOST_MEMBERS or total > limits.PACKAGE_BYTES:
                        raise PackageError(
                            f"it is above the limit of {_MOST_MEMBERS} files and {limits.PACKAGE_BYTES} bytes"
                        )
                    if member.isfile() and (stream := archive.extractfile(member)):
                        members[member.name.removeprefix("./")] = stream.read()
    except (tarfile.TarError, EOFError, zlib.error, ValueError):
        raise PackageError("it is no tar file, or is cut short") from None
    except OSError as error:
        raise PackageError(error.strerror or "it is damaged") from None
    return members
