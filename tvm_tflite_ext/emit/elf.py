"""What we need to know about a 32-bit ELF file for Arm."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

# In the file's header: the offset of the table of sections, the size of a row, and their number.
_SECTION_TABLE = struct.Struct("<32xI10xHH")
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


def needs_armv7(content: bytes) -> bool:
    """Whether anything that went into a Linux program or library was built for ARMv7 or later."""
    for section in _sections(content):
        if section.kind == _ARM_ATTRIBUTES:
            found = _CPU_ARCH.search(content, section.offset, section.offset + section.size)
            return found is not None and ord(found[1]) >= _CPU_ARCH_V7
    return False


def _sections(content: bytes) -> Iterator[_Section]:
    table, row_bytes, count = _SECTION_TABLE.unpack_from(content)
    for index in range(count):
        yield _Section(*_SECTION.unpack_from(content, table + index * row_bytes))
