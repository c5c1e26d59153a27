"""Files that lie in memory, for code that insists on a path. They need no folder and no disk."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from tvm_tflite_ext.base.machine import host_architecture

# Its calls keep the GIL, so that no other thread forks in the middle of one.
LIBC = ctypes.PyDLL(None, use_errno=True)

# glibc has a function for this call only from 2.27 on, and so has Python.
_MEMFD_CREATE = {"x86_64": 319, "aarch64": 279, "arm": 385, "riscv64": 279, "i686": 356}
_CLOSE_ON_EXEC = 1


@contextmanager
def memory_file(name: str, content: bytes | memoryview = b"") -> Iterator[BinaryIO]:
    call = ctypes.c_long(_MEMFD_CREATE[host_architecture()])
    descriptor = LIBC.syscall(call, name.encode(), ctypes.c_long(_CLOSE_ON_EXEC))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(descriptor, "r+b") as file:
        file.write(content)
        file.flush()
        yield file


def path_of(file: BinaryIO) -> str:
    """Another process can use it only if it inherits the file."""
    return f"/proc/self/fd/{file.fileno()}"
