"""A package's members as files that the loader can map."""

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.errors import ExecutionError, PackageError, is_out_of_memory, last_line
from tvm_tflite_ext.runtime.files import write_atomically

_CLOSE_ON_EXEC = 1
# Its calls keep the GIL, so that no other thread forks in the middle of one.
LIBC = ctypes.PyDLL(None, use_errno=True)


class Mapped(NamedTuple):
    """Another process can use `folder` only if it inherits the `descriptors`."""

    folder: Path
    descriptors: list[int]


@contextmanager
def mapped(members: Mapping[str, bytes]) -> Iterator[Mapped]:
    """The files are gone afterwards; what has been loaded or started lives on.

    They lie in memory, since a temporary folder may be mounted `noexec`. The folder has only links
    to them, because the loader would take a path that it has seen before for the same library.
    """
    try:
        with temporary_folder() as folder, ExitStack() as open_files:
            descriptors = []
            for name, content in members.items():
                file = open_files.enter_context(open(_file_in_memory(name), "wb"))
                file.write(content)
                file.flush()
                descriptors.append(file.fileno())
                (folder / name).symlink_to(f"/proc/self/fd/{file.fileno()}")
            yield Mapped(folder, descriptors)
    except (OSError, MemoryError) as error:
        if is_out_of_memory(error):
            raise ExecutionError("there is not enough memory to load the library") from None
        raise PackageError(f"cannot load the package's library: {last_line(error)}") from None


@contextmanager
def written(members: Mapping[str, bytes]) -> Iterator[Mapped]:
    """As plain files, for a program that has another process open them."""
    with temporary_folder() as folder:
        write_atomically({folder / name: content for name, content in members.items()})
        yield Mapped(folder, [])


def _file_in_memory(name: str) -> int:
    # A Python that was built against an old glibc, as conda's is, lacks `os.memfd_create`.
    descriptor = LIBC.memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
