"""Adding, listing and removing the cache's entries. Each is a package, named by its key."""

import dataclasses
import fcntl
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base.errors import Error, PackageError
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.cache import lookup, place
from tvm_tflite_ext.cache.key import Key
from tvm_tflite_ext.cache.place import files, limit
from tvm_tflite_ext.cache.source import Source
from tvm_tflite_ext.runtime.archive import Pieces
from tvm_tflite_ext.runtime.files import DRAFT_NAME, write_atomically
from tvm_tflite_ext.runtime.package import Package

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.tar")
_LOCK_NAME = re.compile(r"\.[0-9a-f]{64}\.lock")
# A draft or a lock that is older than this was left by a process that was killed.
_LONGEST_WRITE_SECONDS = 600
_PRIVATE_FOLDER, _SHIPPED_FOLDER, _SHIPPED_ENTRY = stat.S_IRWXU, 0o755, 0o644


class CachedPackage(NamedTuple):
    """`model` is its file's name, if it had one. `target` is None if the entry is damaged."""

    path: Path
    bytes: int
    # In seconds since the epoch.
    last_used: float
    model: str
    target: str | None


def folder() -> Path:
    return Path(place.folder())


def cached(key: Key, model_name: str, build: Callable[[], Package]) -> Package:
    """A cache that cannot be used costs a compilation and a warning, never the result."""
    if not limit():
        return build()
    with suppress(Error):
        return _use(key)
    with using_tvm(), _taking_turns(key):
        with suppress(Error):  # Another worker may have compiled it meanwhile.
            return _use(key)
        package = build()
        try:
            _write(key, model_name, package)
            # Mapped from the cache, its pages are those that other processes will use.
            return _use(key)
        except (OSError, PackageError) as error:
            warn_caller(f"the compiled model is not cached: {error}")
            return package


def ship(key: Key, model_name: str, build: Callable[[], Package]) -> Package:
    """Like `cached`, but all users can read the entry, and it is an error if it cannot be kept."""
    path = _path_of(key)
    try:
        place.make_folder(_SHIPPED_FOLDER)
        try:
            package = _use(key)
        except Error:
            package = build()
            _write(key, model_name, package)
        path.chmod(_SHIPPED_ENTRY)
    except OSError as error:
        raise PackageError(f"cannot add to {str(folder())!r}: {error.strerror}") from None
    return package


@contextmanager
def _taking_turns(key: Key) -> Iterator[None]:
    """Let one process at a time into the block for this key. A kill releases the lock.

    The lock only saves work, so a folder that cannot hold one goes without.
    """
    path = folder() / f".{key}.lock"
    with ExitStack() as held:
        with suppress(OSError, PackageError):
            place.make_folder(_PRIVATE_FOLDER)
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR)
            held.callback(os.close, descriptor)
            if place.has_trusted_owner(os.fstat(descriptor)):
                fcntl.lockf(descriptor, fcntl.LOCK_EX)
                held.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _path_of(key: Key) -> Path:
    return folder() / f"{key}.tar"


def _use(key: Key) -> Package:
    return lookup.use(str(_path_of(key)))


def _write(key: Key, model_name: str, package: Package) -> None:
    label = json.dumps({"key": str(key), "model": model_name, "source": Source.own()}).encode()
    content = dataclasses.replace(package, files={**package.files, lookup.LABEL: label}).archive()
    if len(content) > limit():
        raise PackageError(f"its {len(content)} bytes are more than {place.LIMIT_SETTING} allows")
    path = _path_of(key)
    place.make_folder(_PRIVATE_FOLDER)
    path.unlink(missing_ok=True)  # A link or a pipe in its place would be written through.
    write_atomically({path: content}, is_private=True)
    if path.stat().st_mode & place.OPEN_TO_OTHERS:
        path.unlink()
        problem = f"the file system of {str(path.parent)!r} lets other users write its files"
        raise PackageError(f"{problem}; set {place.FOLDER_SETTING} to another folder")
    _make_room(path, content)


def _make_room(newest: Path, content: Pieces) -> None:
    for leftover in _leftovers():
        if time.time() - leftover.last_used > _LONGEST_WRITE_SECONDS:
            Path(leftover.path).unlink(missing_ok=True)
    kept_bytes = len(content)
    for file in sorted(files(_ENTRY_NAME.fullmatch), reverse=True):
        if Path(file.path) != newest:
            kept_bytes += file.bytes
            if kept_bytes > limit():
                Path(file.path).unlink(missing_ok=True)


def _leftovers() -> list[place.File]:
    return [*files(DRAFT_NAME.fullmatch), *files(_LOCK_NAME.fullmatch)]


def entries() -> list[CachedPackage]:
    """The most recently used comes first."""
    found = []
    for last_used, size, path in sorted(files(_ENTRY_NAME.fullmatch), reverse=True):
        model, target = "", None
        with suppress(Error):
            package, model = lookup.read(path)
            target = package.manifest.target
        found.append(CachedPackage(Path(path), size, last_used, model, target))
    return found


def clear() -> int:
    """Returns how many entries it removed."""
    try:
        held = list(files(_ENTRY_NAME.fullmatch))
        for file in (*held, *_leftovers()):
            Path(file.path).unlink(missing_ok=True)
    except OSError as error:
        raise PackageError(f"cannot clear {str(folder())!r}: {error.strerror}") from None
    return len(held)
