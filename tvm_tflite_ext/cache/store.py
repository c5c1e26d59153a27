"""The cache's folder. An entry is a package, named by its key.

There is no lock: an entry appears by a rename, and a reader keeps the file that it has opened.
"""

import dataclasses
import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tvm_tflite_ext.base.errors import Error, PackageError, TargetError
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.runtime.files import DRAFT_NAME, Pieces, write_atomically
from tvm_tflite_ext.runtime.package import Package, read_package

_FOLDER_SETTING = "TVM_TFLITE_CACHE"
_LIMIT_SETTING = "TVM_TFLITE_CACHE_BYTES"
_DEFAULT_LIMIT = 8 << 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.tar")
# A member that says which key the package belongs to, and which model.
_LABEL = "cache.json"
# A draft that is older than this was left by a process that was killed.
_LONGEST_WRITE_SECONDS = 600
_OPEN_TO_OTHERS = stat.S_IWGRP | stat.S_IWOTH


@dataclass(frozen=True)
class CachedPackage:
    """`model` is its file's name, if it had one. `target` is None if the entry is damaged."""

    path: Path
    bytes: int
    # In seconds since the epoch.
    last_used: float
    model: str
    target: str | None


class _File(NamedTuple):
    last_used: float
    bytes: int
    path: Path


def folder() -> Path:
    if chosen := os.environ.get(_FOLDER_SETTING):
        return Path(os.path.expanduser(chosen))
    user_folder = os.environ.get("XDG_CACHE_HOME", "")
    # By XDG's rule a relative path does not count. It would put native code in any working folder.
    if not os.path.isabs(user_folder):
        user_folder = os.path.expanduser("~/.cache")
    return Path(user_folder, "tvm-tflite-ext")


def limit() -> int:
    text = os.environ.get(_LIMIT_SETTING, "").strip() or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise TargetError(f"{_LIMIT_SETTING} must be a whole number of bytes, not {text!r}")
    return int(text)


def cached(key: str, model_name: str, build: Callable[[], Package]) -> Package:
    """A cache that cannot be used costs a compilation and a warning, never the result."""
    most_bytes = limit()
    if not most_bytes:
        return build()
    path = folder() / f"{key}.tar"
    with suppress(Error):
        package, _ = _read(path)
        with suppress(OSError):
            os.utime(path)
        return package

    package = build()
    label = json.dumps({"key": key, "model": model_name}).encode()
    content = dataclasses.replace(package, files={**package.files, _LABEL: label}).archive()
    try:
        if len(content) > most_bytes:
            raise PackageError(f"its {len(content)} bytes are more than {_LIMIT_SETTING} allows")
        _write(path, content, most_bytes)
        # Mapped from the cache, its pages are those that other processes will use.
        package, _ = _read(path)
    except (OSError, PackageError) as error:
        warn_caller(f"the compiled model is not cached: {error}")
    return package


def _read(path: Path) -> tuple[Package, str]:
    """Return a cached package and the name of its model."""
    package = read_package(lambda: _open_own(path), repr(str(path)))
    files = dict(package.files)
    label = json.loads(bytes(files.pop(_LABEL, b"{}")))
    if label.get("key") != path.stem:
        raise PackageError("it belongs to another key")
    return dataclasses.replace(package, files=files), label["model"]


def _open_own(path: Path) -> BinaryIO:
    """It holds native code, so nobody else may have written it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not _is_own(status) or status.st_mode & _OPEN_TO_OTHERS:
        os.close(descriptor)
        raise PackageError("it is not this user's own file")
    return open(descriptor, "rb")


def _is_own(status: os.stat_result) -> bool:
    """A network or shared folder may give this user's files another owner, as a new one shows."""
    if not stat.S_ISREG(status.st_mode):
        return False
    if status.st_uid == os.geteuid():
        return True
    with suppress(OSError), tempfile.TemporaryFile(dir=folder()) as probe:
        return status.st_uid == os.fstat(probe.fileno()).st_uid
    return False


def _write(path: Path, content: Pieces, most_bytes: int) -> None:
    if str(path).startswith("~"):
        raise PackageError(f"this user has no home folder; set {_FOLDER_SETTING}")
    path.parent.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # A link or a pipe in its place would be written through.
    write_atomically({path: content}, is_private=True)
    if path.stat().st_mode & _OPEN_TO_OTHERS:
        path.unlink()
        problem = f"the file system of {str(path.parent)!r} lets other users write its files"
        raise PackageError(f"{problem}; set {_FOLDER_SETTING} to another folder")
    _remove_abandoned_drafts()
    kept_bytes = len(content)
    for file in sorted(_files(_ENTRY_NAME), reverse=True):
        if file.path != path:
            kept_bytes += file.bytes
            if kept_bytes > most_bytes:
                file.path.unlink(missing_ok=True)


def _remove_abandoned_drafts() -> None:
    for draft in _files(DRAFT_NAME):
        if time.time() - draft.last_used > _LONGEST_WRITE_SECONDS:
            draft.path.unlink(missing_ok=True)


def _files(pattern: re.Pattern[str]) -> Iterator[_File]:
    """List only this user's files with our kind of name, since the folder may hold others."""
    for path in folder().glob("*"):
        with suppress(FileNotFoundError):
            status = path.lstat()
            if pattern.fullmatch(path.name) and _is_own(status):
                yield _File(status.st_mtime, status.st_size, path)


def entries() -> list[CachedPackage]:
    """The most recently used comes first."""
    found = []
    for last_used, size, path in sorted(_files(_ENTRY_NAME), reverse=True):
        model, target = "", None
        with suppress(Error):
            package, model = _read(path)
            target = package.manifest.target
        found.append(CachedPackage(path, size, last_used, model, target))
    return found


def clear() -> int:
    """Returns how many entries it removed."""
    try:
        files = list(_files(_ENTRY_NAME))
        for file in (*files, *_files(DRAFT_NAME)):
            file.path.unlink(missing_ok=True)
    except OSError as error:
        raise PackageError(f"cannot clear {str(folder())!r}: {error.strerror}") from None
    return len(files)
