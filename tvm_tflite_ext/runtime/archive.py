"""The tar file that holds a package's members. It is written and read without copying them.

A warm start reads only archives that we wrote, and does not wait for the import of `tarfile`.
"""

import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, BinaryIO

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.mapping import LEAST_MAPPED_BYTES, Content, map_guarded
from tvm_tflite_ext.runtime import manifest as names

if TYPE_CHECKING:
    from tarfile import TarFile

BLOCK_BYTES = 512
_MOST_MEMBERS = 4096
_MODEL_IDENTIFIERS = {b"TFL3": ".tflite", b"CIR0": ".circle"}
_LIBRARY_STARTS = (b"\x7fELF", b"MZx\0", b"\0asm", b"\xcf\xfa\xed\xfe", b"!<arch>")
_TAR_NAME, _TAR_SIZE, _TAR_MAGIC = slice(0, 100), slice(124, 136), slice(257, 262)
# Starts a size that is written in binary, since it has too many octal digits.
_BINARY_SIZE = 0x80
_PROGRAMS = (names.RUNNER, names.SERVER)


class Pieces:
    """A file's content in parts, since joining them would copy a model's weights."""

    def __init__(self, parts: Sequence[Content]) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    def __bytes__(self) -> bytes:
        return b"".join(self.parts)


def archive_of(members: Mapping[str, Content]) -> Pieces:
    import tarfile

    parts: list[Content] = []
    for name, content in members.items():
        header = tarfile.TarInfo(name)
        header.size = len(content)
        header.mode = 0o755 if name in _PROGRAMS else 0o644
        padding = bytes(-len(content) % BLOCK_BYTES)
        # Unlike the POSIX header, this one can hold a size of 8 GiB or more.
        parts += [header.tobuf(tarfile.GNU_FORMAT), content, padding]
    end_of_archive = bytes(2 * BLOCK_BYTES)
    return Pieces([*parts, end_of_archive])


def is_archive(start: bytes) -> bool:
    """Whether a file's first block is that of a package, and not of a model."""
    return start[_TAR_MAGIC] == b"ustar" and start[4:8] not in _MODEL_IDENTIFIERS


def members_of(file: BinaryIO) -> dict[str, Content]:
    """Read a tar file from any program, or raise ValueError."""
    import tarfile

    start = file.read(BLOCK_BYTES)
    _refuse_other_kinds(start)
    file.seek(0)
    can_map = is_archive(start) and not isinstance(file, io.BytesIO)
    mapped = map_guarded(file) if can_map else None
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:" if is_archive(start) else "r") as archive:
            return _contents(archive, mapped)
    except tarfile.TarError as error:
        raise ValueError(error) from None


def _contents(archive: "TarFile", mapped: Content | None) -> dict[str, Content]:
    """No member is ever extracted, so its name cannot lead anywhere."""
    members: dict[str, Content] = {}
    copied_bytes = 0
    for count, member in enumerate(archive, start=1):
        if count > _MOST_MEMBERS:
            raise PackageError(f"it has more than {_MOST_MEMBERS} files")
        name = member.name.removeprefix("./")
        if mapped and member.size >= LEAST_MAPPED_BYTES and not member.issparse():
            members[name] = mapped[member.offset_data :][: member.size]
            continue
        copied_bytes += member.size
        if copied_bytes > limits.COMPRESSED_PACKAGE_BYTES:
            limit = f"more than {limits.COMPRESSED_PACKAGE_BYTES} bytes"
            raise PackageError(f"it would take {limit} of memory; load a plain .tar file")
        stream = archive.extractfile(member) if member.isfile() else None
        if stream is not None:
            members[name] = stream.read()
    return members


def own_members(archive: Content) -> dict[str, Content]:
    """Read what `archive_of` wrote, or raise ValueError."""
    members: dict[str, Content] = {}
    position = 0
    while is_archive(header := bytes(archive[position : position + BLOCK_BYTES])):
        digits = header[_TAR_SIZE]
        is_binary = digits[0] == _BINARY_SIZE
        size = int.from_bytes(digits[1:], "big") if is_binary else abs(int(digits[:-1], 8))
        start = position + BLOCK_BYTES
        content = archive[start : start + size]
        name = header[_TAR_NAME].rstrip(b"\0").decode()
        members[name] = content if size >= LEAST_MAPPED_BYTES else bytes(content)
        position = start + size + -size % BLOCK_BYTES
    return members


def _refuse_other_kinds(start: bytes) -> None:
    if start[4:8] in _MODEL_IDENTIFIERS:
        raise PackageError(f"it is a {_MODEL_IDENTIFIERS[start[4:8]]} model; compile it first")
    if start.startswith(_LIBRARY_STARTS):
        raise PackageError("it is a bare library; compile to a .tar")
    if start.startswith(b"PK\x03\x04"):
        raise PackageError("it is a zip archive; a wheel is opened by pip install")
