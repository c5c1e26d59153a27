"""A compilation's progress, as a bar on a terminal. Anywhere else nothing is written."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tvm_tflite_ext.base.errors import printable


def show_nothing(stage: str, done: int, total: int) -> None:
    pass


@contextmanager
def progress(title: str = "") -> Iterator[Callable[[str, int, int], None]]:
    """Give a function that takes a stage's name, the steps done and the steps in all."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield show_nothing
        return

    # Only compiling needs these, and running works without them.
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    heading = f"{escape(printable(title))}: " if title else ""
    console = Console(stderr=True)
    # What a program's other threads print must stay on its own stream.
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        console.show_cursor()  # A signal that ends the process would leave it hidden.
        task = bar.add_task(f"{heading}Starting", total=None)

        def report(stage: str, done: int, total: int) -> None:
            bar.update(task, description=heading + stage, completed=done, total=total)

        yield report
