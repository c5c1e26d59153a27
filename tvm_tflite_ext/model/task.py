"""MediaPipe's .task format: a zip archive, which may hold further ones."""

import functools
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Iterator

from tvm_tflite_ext.base.mapping import Content, map_own
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.parts import DamageError, Kind, Part
from tvm_tflite_ext.model.stream import ContentStream

# A member's own header ends with the lengths of two fields that lie between it and the data.
_MEMBER_HEADER = struct.Struct("<26xHH")
# The first member starts within these.
_FIRST_BYTES = 8
_MOST_NESTING = 4
_KINDS = {"TOKENIZER_MODEL": Kind.SENTENCEPIECE_TOKENIZER, "METADATA": Kind.MEDIAPIPE_SETTINGS}


def is_zip(content: Content) -> bool:
    """MediaPipe puts a few zeros in front, which align the first member."""
    return b"PK\x03\x04" in bytes(content[:_FIRST_BYTES])


def parts_of(content: Content) -> Iterator[Part]:
    return _members(content, Budget(), outer_names=())


def _members(content: Content, budget: Budget, outer_names: tuple[str, ...]) -> Iterator[Part]:
    if len(outer_names) > _MOST_NESTING:
        raise DamageError(f"its archives nest more than {_MOST_NESTING} deep")
    archive = zipfile.ZipFile(ContentStream(content))
    # Where its own list is cut off, `zipfile` takes that of an archive inside.
    if all(member.header_offset >= _FIRST_BYTES for member in archive.infolist()):
        raise DamageError("its list of parts is missing")
    budget.spend(len(archive.infolist()), "operators")
    for member in archive.infolist():
        # The Finder adds a file of attributes for each real one, with the same ending.
        if member.filename.endswith("/") or member.filename.startswith("__MACOSX/"):
            continue
        names = (*outer_names, member.filename)
        read = functools.partial(_read, content, archive, member, budget)
        if member.filename.lower().endswith(".task"):
            yield from _members(read(), budget, names)
        else:
            yield Part("/".join(names), _kind(member.filename), member.file_size, read)


def _kind(name: str) -> Kind:
    if name.lower().endswith(".tflite") or name.startswith("TF_LITE_"):
        return Kind.MODEL
    return _KINDS.get(name, Kind.OTHER)


def _read(
    content: Content, archive: zipfile.ZipFile, member: zipfile.ZipInfo, budget: Budget
) -> Content:
    with archive.open(member) as stream:  # This checks the member's own header.
        if member.compress_type == zipfile.ZIP_STORED:
            return _in_place(content, member)
        budget.spend(member.file_size, "decoded bytes")
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            unpacked.seek(0)
            return map_own(unpacked)


def _in_place(content: Content, member: zipfile.ZipInfo) -> memoryview:
    field_lengths = _MEMBER_HEADER.unpack_from(content, member.header_offset)
    start = member.header_offset + _MEMBER_HEADER.size + sum(field_lengths)
    stored = memoryview(content)[start : start + member.file_size]
    if zlib.crc32(stored) != member.CRC:
        raise DamageError(f"the checksum of {member.filename!r} is wrong")
    return stored
