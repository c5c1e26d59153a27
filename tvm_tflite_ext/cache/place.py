"""Where the cache lies, and which of the files there can be trusted."""

import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tvm_tflite_ext.base.errors import PackageError, TargetError

FOLDER_SETTING = "TVM_TFLITE_CACHE"
LIMIT_SETTING = "TVM_TFLITE_CACHE_BYTES"
OPEN_TO_OTHERS = stat.S_IWGRP | stat.S_IWOTH
LOCK_NAME = re.compile(r"\.[0-9a-f]{64}\.lock")
_DEFAULT_LIMIT = 8 << 30
_ROOT = 0


class File(NamedTuple):
    last_used: float
    bytes: int
    path: Path


def folder() -> Path:
    if chosen := os.environ.get(FOLDER_SETTING):
        return Path(os.path.expanduser(chosen))
    user_folder = os.environ.get("XDG_CACHE_HOME", "")
    # By XDG's rule a relative path does not count. It would put native code in any working folder.
    if not os.path.isabs(user_folder):
        user_folder = os.path.expanduser("~/.cache")
    return Path(user_folder, "tvm-tflite-ext")


def limit() -> int:
    text = os.environ.get(LIMIT_SETTING, "").strip() or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise TargetError(f"{LIMIT_SETTING} must be a whole number of bytes, not {text!r}")
    return int(text)


def make_folder(mode: int) -> None:
    if str(folder()).startswith("~"):
        raise PackageError(f"this user has no home folder; set {FOLDER_SETTING}")
    folder().mkdir(mode, parents=True, exist_ok=True)


def files(pattern: re.Pattern[str]) -> Iterator[File]:
    """List only trusted files with our kind of name, since the folder may hold others."""
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder())
    for name in filter(pattern.fullmatch, names):
        path = folder() / name
        with suppress(OSError):
            status = path.lstat()
            if _has_trusted_owner(status):
                yield File(status.st_mtime, status.st_size, path)


def open_trusted(path: Path) -> BinaryIO:
    """It holds native code, so no stranger may have written it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not _has_trusted_owner(status) or status.st_mode & OPEN_TO_OTHERS:
        os.close(descriptor)
        raise PackageError("another user could have written it")
    return open(descriptor, "rb")


def _has_trusted_owner(status: os.stat_result) -> bool:
    if not stat.S_ISREG(status.st_mode):
        return False
    # Whoever installed this package chooses the code that runs here anyway.
    if status.st_uid in (os.geteuid(), _ROOT, os.stat(__file__).st_uid):
        return True
    # A network or shared folder may give this user's files another owner, as a new one shows.
    import tempfile

    with suppress(OSError), tempfile.TemporaryFile(dir=folder()) as probe:
        return status.st_uid == os.fstat(probe.fileno()).st_uid
    return False


@contextmanager
def taking_turns(key: str, folder_mode: int) -> Iterator[None]:
    """Let one process at a time into the block for this key. A kill releases the lock.

    The lock only saves work, so a folder that cannot hold one goes without.
    """
    path = folder() / f".{key}.lock"
    with ExitStack() as held:
        with suppress(OSError, PackageError):
            make_folder(folder_mode)
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            descriptor = os.open(path, flags, stat.S_IRUSR | stat.S_IWUSR)
            held.callback(os.close, descriptor)
            if _has_trusted_owner(os.fstat(descriptor)):
                fcntl.lockf(descriptor, fcntl.LOCK_EX)
                held.callback(_remove, path)
        yield


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
