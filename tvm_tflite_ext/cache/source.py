"""A digest of our own source, since a checkout changes while its version stays."""

import functools
import hashlib
import os
from collections.abc import Iterator

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SUFFIXES = (".py", ".c", ".h", ".in")
# Folders whose code has no part in making a package.
_WITHOUT_A_SAY = {"__pycache__", "cache", "cli", "compat", "relay", "verification"}


@functools.cache
def source_digest(package: str = _PACKAGE) -> str:
    digest = hashlib.sha256()
    for content in _sources_in(package):
        digest.update(content)
    return digest.hexdigest()


def _sources_in(folder: str) -> Iterator[bytes]:
    """In the same order on every machine. It makes few system calls, since every start waits."""
    names = sorted(set(os.listdir(folder)) - _WITHOUT_A_SAY)
    opened_folder = os.open(folder, os.O_RDONLY)
    for name in names:
        if name.endswith(_SUFFIXES):
            file = os.open(name, os.O_RDONLY, dir_fd=opened_folder)
            yield os.pread(file, os.lseek(file, 0, os.SEEK_END), 0)
            os.close(file)
        elif os.path.isdir(f"{folder}/{name}"):
            yield from _sources_in(f"{folder}/{name}")
    os.close(opened_folder)
