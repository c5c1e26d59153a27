"""What we need to know about a 32-bit ELF file for Arm."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from tvm_tflite_ext.base.mapping import Content

# In the file's header: the offset of the table of sections, the size of a row, their number, and
# which section holds their names.
_SECTION_TABLE = struct.Struct("<32xI10xHHH")
_SECTION = struct.Struct("<6I")
_UNINITIALIZED, _ARM_ATTRIBUTES = 8, 0x70000003
_IS_ALLOCATED = 0x2
# In the attributes of the whole file, only three strings can come before Tag_CPU_arch, which is 6.
_CPU_ARCH = re.compile(rb"aeabi\0\x01.{4}(?:[\x04\x05\x43][^\0]*\0)*\x06(.)", re.DOTALL)
_CPU_ARCH_V7 = 10


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int


def loaded_bytes(content: bytes) -> int:
    """The size of the sections that go into flash."""
    loaded = (section for section in _sections(content) if section.flags & _IS_ALLOCATED)
    return sum(section.size for section in loaded if section.kind != _UNINITIALIZED)


def needs_armv7(content: Content) -> bool:
    """Whether anything that went into a Linux program or library was built for ARMv7 or later."""
    for section in _sections(content):
        if section.kind == _ARM_ATTRIBUTES:
            found = _CPU_ARCH.search(content, section.offset, section.offset + section.size)
            return found is not None and ord(found[1]) >= _CPU_ARCH_V7
    return False


def with_section_renamed(content: bytes, old: str, new: str) -> bytes:
    """An object file, with a longer table of names at its end."""
    table, row_bytes, _, names_index = _SECTION_TABLE.unpack_from(content)
    sections = list(_sections(content))
    old_names = sections[names_index]
    names = content[old_names.offset : old_names.offset + old_names.size]
    new_names = names + new.encode() + b"\0"
    sections[names_index] = old_names._replace(offset=len(content), size=len(new_names))
    renamed = bytearray(content + new_names)
    for index, section in enumerate(sections):
        if names.startswith(old.encode() + b"\0", section.name):
            section = section._replace(name=len(names))
        _SECTION.pack_into(renamed, table + index * row_bytes, *section)
    return bytes(renamed)


def _sections(content: Content) -> Iterator[_Section]:
    table, row_bytes, count, _ = _SECTION_TABLE.unpack_from(content)
    for index in range(count):
        yield _Section(*_SECTION.unpack_from(content, table + index * row_bytes))
