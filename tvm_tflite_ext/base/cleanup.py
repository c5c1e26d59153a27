"""Temporary folders and child processes that do not outlive a SIGTERM or a SIGHUP.

By default these signals end Python without running any `finally`. So for as long as the main thread
holds something that must go, a handler stands in for the default: it cleans up, then lets the
signal end the process. It raises nothing, and so waits for no thread that is inside LLVM.
A signal that the program handles or ignores is left alone.

Python runs a handler only between its own steps. Keep a model's native code out of these blocks.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import TypeVar

from tvm_tflite_ext.base.locks import no_fork

Resource = TypeVar("Resource")

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_REMOVAL_ATTEMPTS = 3
# Null for the default. Unlike `signal.getsignal`, it also sees a handler that C code has set.
_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(
    ("PyOS_getsig", ctypes.pythonapi)
)

_clean_ups: dict[object, Callable[[], object]] = {}
# While the main thread acquires a resource, the signals that have to wait for it.
_postponed: list[int] | None = None


@contextmanager
def on_termination(clean_up: Callable[[], object]) -> Iterator[None]:
    """Call `clean_up` only if a signal ends the process during the block. It must take no lock."""
    key, taken = object(), _take_signals()
    _clean_ups[key] = clean_up
    try:
        yield
    finally:
        _clean_ups.pop(key, None)
        _restore_defaults(taken)


@contextmanager
def owned(
    acquire: Callable[[], Resource], release: Callable[[Resource], object]
) -> Iterator[Resource]:
    """A resource that is released however the block ends. `release` may be called twice."""
    acquired: list[Resource] = []
    owner = os.getpid()

    def release_if_acquired() -> None:
        if acquired and os.getpid() == owner:
            release(acquired[0])

    with on_termination(release_if_acquired):
        try:
            # A child forked now would hold a new program's pipes open, or `tempfile`'s lock.
            with _signals_postponed():
                acquired.append(acquire())
            yield acquired[0]
        finally:
            release_if_acquired()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with owned(_make_folder, _remove_folder) as folder:
        yield Path(folder)


def run_program(command: Sequence[str], folder: Path) -> subprocess.CompletedProcess[str]:
    """Run a program in a temporary folder. If this is cut short, it ends with all its children."""
    with ExitStack() as pipes:

        @no_fork()  # A forked process would keep the pipes open.
        def start() -> subprocess.Popen[str]:
            process = subprocess.Popen(
                command,
                cwd=folder,
                # A compiler that is killed cannot remove its own temporary files.
                env={**os.environ, "TMPDIR": os.path.abspath(folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
                start_new_session=True,
            )
            return pipes.enter_context(process)

        with owned(start, _kill_group) as process:
            output, errors = process.communicate()
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


@no_fork()  # `tempfile` takes a lock.
def _make_folder() -> str:
    return tempfile.mkdtemp(prefix="tvm-tflite-")


def _remove_folder(folder: str) -> None:
    # Another thread may add a file while the folder is emptied.
    for _ in range(_REMOVAL_ATTEMPTS):
        shutil.rmtree(folder, ignore_errors=True)


def _kill_group(process: subprocess.Popen[str]) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError, ChildProcessError):
            os.killpg(process.pid, signal.SIGKILL)
            os.waitpid(process.pid, 0)  # `process.wait` takes a lock.


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _take_signals() -> list[signal.Signals]:
    if not _is_main_thread():
        return []  # Python lets no other thread set a handler.
    unhandled = [number for number in _SIGNALS if not _system_handler(number)]
    for number in unhandled:
        signal.signal(number, _terminate)
    return unhandled


def _restore_defaults(numbers: Sequence[signal.Signals]) -> None:
    for number in numbers:
        if signal.getsignal(number) is _terminate:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def _signals_postponed() -> Iterator[None]:
    """A signal must not fall between the making of a resource and its being on record."""
    global _postponed
    if not _is_main_thread():
        yield
        return
    arrived: list[int] = []
    outer, _postponed = _postponed, arrived
    try:
        yield
    finally:
        _postponed = outer
        for number in arrived:
            _terminate(number)


def _terminate(number: int, frame: FrameType | None = None) -> None:
    if _postponed is not None:
        _postponed.append(number)
        return
    for clean_up in reversed(list(_clean_ups.values())):
        with suppress(Exception):
            clean_up()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container survives that.


def _forget_in_child() -> None:
    """What the parent holds is not the child's to remove."""
    global _postponed
    _postponed = None
    _clean_ups.clear()
    _restore_defaults(_SIGNALS)


os.register_at_fork(after_in_child=_forget_in_child)
