"""The name under which programs ask the loader for a shared library.

It has to be the file's name, which is known only when the library is saved. So the linker is given
one as long as any file's, and the real one is later written over it.
"""

import mmap
import os
import re
from typing import BinaryIO

from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime.archive import Pieces
from tvm_tflite_ext.runtime.manifest import SHARED_LIBRARY

_LONGEST_FILE_NAME = 255
# No symbol ends in this, so the linker cannot store another string as the placeholder's tail.
_FILLER = "~"
PLACEHOLDER = _FILLER * _LONGEST_FILE_NAME


def name_for_package(linked: os.PathLike[str]) -> None:
    with open(linked, "r+b") as file:
        _overwrite(file, PLACEHOLDER.encode() + b"\0", SHARED_LIBRARY)


def rename_in_place(file: BinaryIO, name: str) -> None:
    _overwrite(file, _field(SHARED_LIBRARY), name)


def _overwrite(file: BinaryIO, old_field: bytes, name: str) -> None:
    with mmap.mmap(file.fileno(), 0) as content:
        start = content.find(old_field)
        if start >= 0:
            content[start : start + len(old_field)] = _field(name)


def renamed(library: Content, name: str) -> Pieces:
    """Give a package's library another name. One that was linked without a name stays so."""
    found = re.search(re.escape(_field(SHARED_LIBRARY)), library)
    if found is None:
        return Pieces([library])
    whole = memoryview(library)
    return Pieces([whole[: found.start()], _field(name), whole[found.end() :]])


def _field(name: str) -> bytes:
    terminated = os.fsencode(name)[:_LONGEST_FILE_NAME] + b"\0"
    return terminated.ljust(_LONGEST_FILE_NAME, _FILLER.encode()).ljust(len(PLACEHOLDER) + 1, b"\0")
