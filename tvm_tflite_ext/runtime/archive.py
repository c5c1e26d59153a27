"""The tar file that holds a package's members. It is written and read without copying them."""

import io
import tarfile
from collections.abc import Mapping
from typing import BinaryIO

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.mapping import LEAST_MAPPED_BYTES, Content, map_guarded
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.files import Pieces

_MOST_MEMBERS = 4096
_MODEL_IDENTIFIERS = {b"TFL3": ".tflite", b"CIR0": ".circle"}
_LIBRARY_STARTS = (b"\x7fELF", b"MZx\0", b"\0asm", b"\xcf\xfa\xed\xfe", b"!<arch>")
_TAR_MAGIC = slice(257, 262)
_PROGRAMS = (names.RUNNER, names.SERVER)


def archive_of(members: Mapping[str, Content]) -> Pieces:
    parts: list[Content] = []
    for name, content in members.items():
        header = tarfile.TarInfo(name)
        header.size = len(content)
        header.mode = 0o755 if name in _PROGRAMS else 0o644
        padding = bytes(-len(content) % tarfile.BLOCKSIZE)
        # Unlike the POSIX header, this one can hold a size of 8 GiB or more.
        parts += [header.tobuf(tarfile.GNU_FORMAT), content, padding]
    end_of_archive = bytes(2 * tarfile.BLOCKSIZE)
    return Pieces([*parts, end_of_archive])


def is_archive(start: bytes) -> bool:
    """Whether a file's first block is that of a package, and not of a model."""
    return start[_TAR_MAGIC] == b"ustar" and start[4:8] not in _MODEL_IDENTIFIERS


def members_of(file: BinaryIO) -> dict[str, Content]:
    """No member is ever extracted, so its name cannot lead anywhere."""
    start = file.read(tarfile.BLOCKSIZE)
    _refuse_other_kinds(start)
    file.seek(0)
    can_map = is_archive(start) and not isinstance(file, io.BytesIO)
    whole = map_guarded(file) if can_map else b""
    file.seek(0)

    members: dict[str, Content] = {}
    copied_bytes = 0
    with tarfile.open(fileobj=file, mode="r:" if is_archive(start) else "r") as archive:
        for count, member in enumerate(archive, start=1):
            if count > _MOST_MEMBERS:
                raise PackageError(f"it has more than {_MOST_MEMBERS} files")
            name = member.name.removeprefix("./")
            if can_map and member.size >= LEAST_MAPPED_BYTES and not member.issparse():
                members[name] = whole[member.offset_data :][: member.size]
                continue
            copied_bytes += member.size
            if copied_bytes > limits.COMPRESSED_PACKAGE_BYTES:
                limit = f"more than {limits.COMPRESSED_PACKAGE_BYTES} bytes"
                raise PackageError(f"it would take {limit} of memory; load a plain .tar file")
            stream = archive.extractfile(member) if member.isfile() else None
            if stream is not None:
                members[name] = stream.read()
    return members


def first_member(file: BinaryIO) -> bytes:
    header = tarfile.TarInfo.frombuf(file.read(tarfile.BLOCKSIZE), "utf-8", "replace")
    return file.read(header.size)


def _refuse_other_kinds(start: bytes) -> None:
    if start[4:8] in _MODEL_IDENTIFIERS:
        raise PackageError(f"it is a {_MODEL_IDENTIFIERS[start[4:8]]} model; compile it first")
    if start.startswith(_LIBRARY_STARTS):
        raise PackageError("it is a bare library; compile to a .tar")
    if start.startswith(b"PK\x03\x04"):
        raise PackageError("it is a zip archive; a wheel is opened by pip install")
