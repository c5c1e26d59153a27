"""The name under which programs ask the loader for a shared library.

It has to be the file's name, which is known only when the library is saved. So the linker is given
one as long as any file's, and the real one is later written over it.
"""

import mmap
import os
from pathlib import Path

from tvm_tflite_ext.runtime.manifest import SHARED_LIBRARY

_LONGEST_FILE_NAME = 255
# No symbol ends in this, so the linker cannot store another string as the placeholder's tail.
_FILLER = "~"
PLACEHOLDER = _FILLER * _LONGEST_FILE_NAME


def name_for_package(linked: Path) -> None:
    """In place, since a library can be large."""
    with linked.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        start = content.find(PLACEHOLDER.encode() + b"\0")
        if start >= 0:
            content[start : start + len(PLACEHOLDER) + 1] = _field(SHARED_LIBRARY)


def renamed(library: bytes, name: str) -> bytes:
    """A package's library under another name. One that was linked without a name stays so."""
    return library.replace(_field(SHARED_LIBRARY), _field(name), 1)


def _field(name: str) -> bytes:
    terminated = os.fsencode(name)[:_LONGEST_FILE_NAME] + b"\0"
    return terminated.ljust(_LONGEST_FILE_NAME, _FILLER.encode()).ljust(len(PLACEHOLDER) + 1, b"\0")
