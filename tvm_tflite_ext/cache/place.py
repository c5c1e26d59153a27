"""Where the cache lies, and which of the files there can be trusted."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from tvm_tflite_ext.base.errors import PackageError, TargetError

FOLDER_SETTING = "TVM_TFLITE_CACHE"
LIMIT_SETTING = "TVM_TFLITE_CACHE_BYTES"
OPEN_TO_OTHERS = stat.S_IWGRP | stat.S_IWOTH
_DEFAULT_LIMIT = 8 << 30
_ROOT = 0


class File(NamedTuple):
    last_used: float
    bytes: int
    path: str


def folder() -> str:
    if chosen := os.environ.get(FOLDER_SETTING):
        return os.path.expanduser(chosen)
    user_folder = os.environ.get("XDG_CACHE_HOME", "")
    # By XDG's rule a relative path does not count. It would put native code in any working folder.
    if not os.path.isabs(user_folder):
        user_folder = os.path.expanduser("~/.cache")
    return os.path.join(user_folder, "tvm-tflite-ext")


def limit() -> int:
    text = os.environ.get(LIMIT_SETTING, "").strip() or str(_DEFAULT_LIMIT)
    if not text.isdecimal():
        raise TargetError(f"{LIMIT_SETTING} must be a whole number of bytes, not {text!r}")
    return int(text)


def make_folder(mode: int) -> None:
    if folder().startswith("~"):
        raise PackageError(f"this user has no home folder; set {FOLDER_SETTING}")
    os.makedirs(folder(), mode, exist_ok=True)


def files(is_wanted: Callable[[str], object]) -> Iterator[File]:
    """List only trusted files with our kind of name, since the folder may hold others."""
    names: list[str] = []
    with suppress(OSError):
        names = os.listdir(folder())
    for name in filter(is_wanted, names):
        path = os.path.join(folder(), name)
        with suppress(OSError):
            status = os.lstat(path)
            if has_trusted_owner(status):
                yield File(status.st_mtime, status.st_size, path)


def open_trusted(path: str) -> BinaryIO:
    """It holds native code, so no stranger may have written it."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    status = os.fstat(descriptor)
    if not has_trusted_owner(status) or status.st_mode & OPEN_TO_OTHERS:
        os.close(descriptor)
        raise PackageError("another user could have written it")
    return open(descriptor, "rb")


def has_trusted_owner(status: os.stat_result) -> bool:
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
