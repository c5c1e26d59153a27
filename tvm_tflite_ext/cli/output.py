"""Printing. Text from a file or a user is escaped, and never taken as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.runtime.manifest import size_text

Row: TypeAlias = Sequence[object]

_PIPED_WIDTH = 1000


def notice(message: str, kind: str = "note") -> None:
    print(f"{kind}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def table(rows: Iterable[Row], header: Sequence[str] = ()) -> None:
    """A heading that starts with > is that of a column of numbers."""
    grid = Table(box=None, pad_edge=False, show_header=bool(header))
    for heading in header:
        if heading.startswith(">"):
            grid.add_column(heading[1:], justify="right", overflow="fold")
        else:
            grid.add_column(heading, overflow="fold")
    for row in rows:
        grid.add_row(*map(_cell, row))
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as capture:
        console.print(grid)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def _cell(value: object) -> Text:
    encoding = sys.stdout.encoding or "utf-8"
    encoded = printable(str(value)).encode(encoding, "backslashreplace")
    return Text(encoded.decode(encoding))


def as_json(value: object) -> None:
    """An infinite error becomes null, since JSON has no such number."""
    text = json.dumps(value, default=_plain)
    finite = json.loads(text, parse_constant=lambda _: None)
    print(json.dumps(finite, indent=1))


def _plain(value: object) -> object:
    """A size that varies is text, as in `--input-shapes`."""
    return size_text(value) if isinstance(value, Varying) else vars(value)


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    is_shown = sys.stderr.isatty()
    with Progress(console=console, transient=True, disable=not is_shown) as bar:
        if is_shown:
            console.show_cursor()  # A signal that ends the process would leave it hidden.
        task = bar.add_task("Starting", total=None)

        def report(stage: str, done: int, total: int) -> None:
            bar.update(task, description=stage, completed=done, total=total)

        yield report
