"""Large files as read-only memory, whose pages all processes share.

A mapping shows whatever is later written to its file, and faults once the file is cut short. So a
thread holds a lease on the file. The kernel then makes a writer wait, until that thread has moved
the mapping onto a copy.
"""

import ctypes
import fcntl
import functools
import mmap
import os
import signal
import threading
import time
import weakref
from contextlib import suppress
from typing import BinaryIO, TypeAlias

import numpy as np

from tvm_tflite_ext.base.memory_files import LIBC, memory_file, path_of

# The bytes of a file, which may be mapped.
Content: TypeAlias = bytes | memoryview

LEAST_MAPPED_BYTES = 1 << 20
_POLL_SECONDS = 0.2
_MAP_FIXED = 0x10
_leases: weakref.WeakKeyDictionary[mmap.mmap, BinaryIO] = weakref.WeakKeyDictionary()


def map_own(file: BinaryIO) -> Content:
    """Map a file that nobody else can write. A small one, or a pipe, is simply read."""
    if os.fstat(file.fileno()).st_size < LEAST_MAPPED_BYTES:
        return file.read()
    return memoryview(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ))


def map_guarded(file: BinaryIO) -> Content:
    """Map a user's file, so that the content stays as it is even if the file is overwritten."""
    content = map_own(file)
    if isinstance(content, memoryview):
        assert isinstance(content.obj, mmap.mmap)
        _register_fork_hook()
        _guard(content.obj, file)
    return content


def map_at(address: int | None, length: int, file: BinaryIO) -> int:
    """Map a file in place of the memory at `address`, or else anywhere. Returns the address."""
    call = LIBC["mmap"]
    call.restype = ctypes.c_void_p
    flags = mmap.MAP_SHARED | (_MAP_FIXED if address else 0)
    place = ctypes.c_void_p(address), ctypes.c_size_t(length)
    mapped = call(*place, mmap.PROT_READ, flags, file.fileno(), ctypes.c_long(0))
    if mapped == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return mapped


def _guard(mapping: mmap.mmap, file: BinaryIO) -> None:
    # A lease belongs to one opening of a file, so each process needs an opening of its own.
    lease = open(path_of(file), "rb", buffering=0)  # noqa: SIM115
    try:
        fcntl.fcntl(lease, fcntl.F_SETSIG, signal.SIGURG)  # The usual SIGIO would end the process.
        fcntl.fcntl(lease, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as refusal:  # Only a file's owner gets a lease, and only while nobody writes.
        lease.close()
        if isinstance(refusal, BlockingIOError):
            _move_to_copy(mapping)
        return
    _leases[mapping] = lease
    threading.Thread(target=_await_writer, args=(weakref.ref(mapping), lease), daemon=True).start()


def _await_writer(reference: weakref.ref[mmap.mmap], lease: BinaryIO) -> None:
    with lease, suppress(OSError):
        while reference() is not None and fcntl.fcntl(lease, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
            time.sleep(_POLL_SECONDS)
        if (mapping := reference()) is not None:
            _move_to_copy(mapping)
            del _leases[mapping]


def _move_to_copy(mapping: mmap.mmap) -> None:
    """The kernel replaces the pages at once, so a model may be running on them."""
    with memory_file("copy", memoryview(mapping)) as copy:
        map_at(np.frombuffer(mapping, np.uint8).ctypes.data, len(mapping), copy)


@functools.cache
def _register_fork_hook() -> None:
    os.register_at_fork(after_in_child=_guard_in_child)


def _guard_in_child() -> None:
    inherited = dict(_leases)
    _leases.clear()
    for mapping, parents_lease in inherited.items():
        with parents_lease:
            _guard(mapping, parents_lease)
