"""Writing files so that a kill or a full disk leaves the old ones."""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from tvm_tflite_ext.base.cleanup import orderly_termination
from tvm_tflite_ext.base.errors import PackageError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime.archive import Pieces

# What a file is called until it is whole.
DRAFT_NAME = re.compile(r"\.[0-9a-f]{16}\.part")
_PERMISSIONS, _READ_BITS = 0o777, 0o444


def check_writable(path: Path) -> None:
    """Fail before long work rather than after it."""
    if os.path.isdir(path):
        raise PackageError(f"cannot write {str(path)!r}: it is a folder")
    if not os.path.isdir(path.parent):
        raise PackageError(f"cannot write {str(path)!r}: its folder does not exist")


def write_atomically(
    contents: Mapping[Path, Content | Pieces],
    executable: Collection[Path] = (),
    is_private: bool = False,
) -> None:
    """No file is replaced until all are written."""
    drafts: dict[Path, Path] = {}
    with orderly_termination():
        try:
            for path, content in contents.items():
                check_writable(path)
                parts = content.parts if isinstance(content, Pieces) else [content]
                if path.exists() and not path.is_file():
                    with path.open("wb") as device:  # A device or a pipe must not be replaced.
                        device.writelines(parts)
                    continue
                drafts[path] = path.resolve().with_name(f".{os.urandom(8).hex()}.part")
                mode = 0o777 if path in executable else 0o666
                _write_new(drafts[path], parts, mode & stat.S_IRWXU if is_private else mode, path)
            for path, draft in drafts.items():
                draft.replace(path.resolve())
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise PackageError(f"cannot write {str(path)!r}: {reason}") from None
        finally:
            for draft in drafts.values():
                with contextlib.suppress(OSError):
                    draft.unlink()


def _write_new(path: Path, parts: Sequence[Content], mode: int, replaced: Path) -> None:
    is_replacement = replaced.exists()
    first_mode = mode & stat.S_IRWXU if is_replacement else mode
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
        if is_replacement:
            _inherit_access(path, replaced, is_executable=bool(mode & stat.S_IXUSR))
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def _inherit_access(path: Path, replaced: Path, is_executable: bool) -> None:
    """Nobody gains access to a file by its being written again."""
    old = replaced.stat()
    mode = old.st_mode & _PERMISSIONS
    if is_executable:
        mode |= (mode & _READ_BITS) >> 2
    with contextlib.suppress(OSError):  # Only root can give a file away.
        os.chown(path, -1, old.st_gid)
        os.chown(path, old.st_uid, -1)
    if path.stat().st_gid != old.st_gid:
        mode &= ~stat.S_IRWXG
    with contextlib.suppress(OSError):  # Some file systems have no lists of access, or no modes.
        shutil.copystat(replaced, path)
        path.chmod(mode)
