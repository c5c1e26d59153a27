"""Cleaning up after SIGTERM and SIGHUP, which by default end Python without any `finally`."""

import ctypes
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class Terminated(SystemExit):
    """Unwinds the main thread after one of these signals, as KeyboardInterrupt does for Ctrl-C."""


@contextmanager
def orderly_termination() -> Iterator[None]:
    """Let a signal unwind the block before it ends the process.

    A signal that is already handled or ignored is left alone, so of nested blocks the outermost
    acts. Python runs a handler only between its own steps: keep a model's run out of the block.
    """
    received: list[int] = []

    def unwind(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # A second signal must not cut the cleaning short.
            raise Terminated(128 + number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    # Unlike `signal.getsignal`, this function also sees a handler that C code has set.
    unhandled = [number for number in _SIGNALS if not ctypes.pythonapi.PyOS_getsig(number)]
    taken = unhandled if is_main_thread else []
    try:
        for number in taken:
            signal.signal(number, unwind)
        yield
    finally:
        for number in taken:
            if signal.getsignal(number) is unwind:
                signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def temporary_folder() -> Iterator[Path]:
    folder = tempfile.TemporaryDirectory(prefix="tvm-tflite-", ignore_cleanup_errors=True)
    with orderly_termination(), folder as name:
        yield Path(name)
