"""Writing files so that a kill or a full disk leaves the old ones."""

import contextlib
import os
import re
import secrets
import stat
from collections.abc import Collection, Mapping
from pathlib import Path

from tvm_tflite_ext.base.cleanup import on_termination
from tvm_tflite_ext.base.errors import PackageError

# What a file is called until it is whole.
DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.part")


def check_writable(path: Path) -> None:
    """Fail before long work rather than after it."""
    if os.path.isdir(path):
        raise PackageError(f"cannot write {str(path)!r}: it is a folder")
    if not os.path.isdir(path.parent):
        raise PackageError(f"cannot write {str(path)!r}: its folder does not exist")


def write_atomically(
    contents: Mapping[Path, bytes], executable: Collection[Path] = (), is_private: bool = False
) -> None:
    """No file is replaced until all are written."""
    drafts: dict[Path, Path] = {}

    def remove_drafts() -> None:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()

    with on_termination(remove_drafts):
        try:
            for path, content in contents.items():
                check_writable(path)
                if path.exists() and not path.is_file():
                    path.write_bytes(content)  # A device or a pipe must not be replaced.
                    continue
                drafts[path] = path.resolve().with_name(f".{secrets.token_hex(8)}.part")
                mode = 0o777 if path in executable else 0o666
                _write_new(drafts[path], content, mode & stat.S_IRWXU if is_private else mode)
            for path, draft in drafts.items():
                draft.replace(path.resolve())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise PackageError(f"cannot write {str(path)!r}: {reason}") from None
        finally:
            remove_drafts()


def _write_new(path: Path, content: bytes, mode: int) -> None:
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
