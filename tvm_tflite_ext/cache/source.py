"""Which source made a package, since a checkout changes while its version stays."""

import functools
import hashlib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tvm_tflite_ext.base.version import VERSION

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_SUFFIXES = (".py", ".c", ".h", ".in")
# Folders whose code has no part in making a package.
_WITHOUT_A_SAY = {"__pycache__", "cache", "cli", "compat", "relay", "verification"}
_INSTALLERS_FOLDERS = ("site-packages", "dist-packages")


class Source(NamedTuple):
    """The `digest` is of the files' content, and so the same on every machine.

    The `stamp` is of their sizes and times. Where it fits, a start need not wait to read them.
    """

    digest: str
    stamp: str

    @staticmethod
    def own() -> "Source":
        stamp = source_stamp()  # First, so that it cannot vouch for a later edit.
        return Source(source_digest(), stamp)


def own_digest(known: Iterable[Source]) -> str:
    """One of the known sources may vouch for it."""
    vouched = (source.digest for source in known if source.stamp == source_stamp())
    return next(vouched, None) or source_digest()


@functools.cache
def source_digest(package: str = _PACKAGE) -> str:
    digest = hashlib.sha256()
    for entry in _source_files(package):
        with open(entry, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


@functools.cache
def source_stamp(package: str = _PACKAGE) -> str:
    """An installer writes every file anew, so in an installed copy one of them speaks for all."""
    is_installed = os.path.basename(os.path.dirname(package)) in _INSTALLERS_FOLDERS
    files = [os.path.join(package, "__init__.py")] if is_installed else _source_files(package)
    statuses = map(os.stat, files)
    stamps = [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
    # A reproducible image may give all files the same times.
    return hashlib.sha256(ascii([package, VERSION, stamps]).encode()).hexdigest()


def _source_files(folder: str) -> Iterator[os.DirEntry[str]]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(_SUFFIXES):
            yield entry
        elif entry.name not in _WITHOUT_A_SAY and entry.is_dir():
            yield from _source_files(entry.path)
