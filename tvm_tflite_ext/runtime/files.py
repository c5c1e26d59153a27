"""Writing files so that a kill or a full disk leaves the old ones."""

import contextlib
import os
import secrets
from collections.abc import Collection, Mapping
from pathlib import Path

from tvm_tflite_ext.base.errors import PackageError


def check_writable(path: Path) -> None:
    """Fail before long work rather than after it."""
    if os.path.isdir(path) or not os.path.isdir(path.parent):
        raise PackageError(
            f"cannot write {str(path)!r}: {'it is a folder' if os.path.isdir(path) else 'its folder does not exist'}"
        )


def write_atomically(contents: Mapping[Path, bytes], executable: Collection[Path] = ()) -> None:
    """No file is replaced until all are written."""
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            check_writable(path)
            if path.exists() and not path.is_file():
                path.write_bytes(content)  # A device or a pipe must not be replaced.
                continue
            drafts[path] = path.resolve().with_name(f".{secrets.token_hex(8)}.part")
            mode = 0o777 if path in executable else 0o666
            with open(
                drafts[path], "xb", opener=lambda name, flags: os.open(name, flags, mode)
            ) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path.resolve())
    except (OSError, ValueError) as error:
        raise PackageError(
            f"cannot write {str(path)!r}: {getattr(error, 'strerror', error)}"
        ) from None
    finally:
        for draft in drafts.values():
            with contextlib.suppress(OSError):
                draft.unlink()
