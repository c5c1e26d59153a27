"""The locks around TVM and LLVM, for which a `fork` waits.

A child has only the thread that forked. So a lock inside TVM or LLVM that another thread held at
that moment would never be released there.
"""

import functools
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

_tvm_lock = threading.RLock()
_other_locks: weakref.WeakSet[AbstractContextManager[bool]] = weakref.WeakSet()
_held_during_fork = ExitStack()


@contextmanager
def using_tvm() -> Iterator[None]:
    """Let one thread at a time load TVM, import a model or compile. Blocks may be nested."""
    with _tvm_lock:
        _register_fork_hooks()
        yield


def lock_that_forks_wait_for() -> AbstractContextManager[bool]:
    """Make a lock for work in TVM that several threads may do at once, each under its own lock."""
    lock = threading.RLock()
    with using_tvm():
        _other_locks.add(lock)
    return lock


@functools.cache
def _register_fork_hooks() -> None:
    import logging  # noqa: F401  (Its own hook must come first, so that it runs after ours.)

    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)


def _take_all() -> None:
    _held_during_fork.enter_context(_tvm_lock)
    for lock in list(_other_locks):
        _held_during_fork.enter_context(lock)


def _release_all() -> None:
    _held_during_fork.pop_all().close()
