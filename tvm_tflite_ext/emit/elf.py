"""How much memory an object file takes once it is linked."""

import struct

_ALLOCATED, _UNINITIALIZED = 0x2, 8


def loaded_bytes(content: bytes) -> int:
    """The size of the sections of a 32-bit ELF object that go into flash."""
    (table,), (entry_size, count) = (
        struct.unpack_from("<I", content, 0x20),
        struct.unpack_from("<HH", content, 0x2E),
    )
    sections = (
        struct.unpack_from("<6I", content, table + index * entry_size) for index in range(count)
    )
    return sum(
        size
        for _, kind, flags, _, _, size in sections
        if flags & _ALLOCATED and kind != _UNINITIALIZED
    )
