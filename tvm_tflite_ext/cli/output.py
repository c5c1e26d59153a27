"""Printing. Text from a file or a user is escaped, and never taken as markup."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.runtime.manifest import TensorInfo

_PIPED_WIDTH = 1000


def notice(message: str, kind: str = "note") -> None:
    print(f"{kind}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> None:
    """A heading that starts with > is that of a column of numbers."""
    grid, encoding = (
        Table(box=None, pad_edge=False, show_header=bool(header)),
        sys.stdout.encoding or "utf-8",
    )
    for heading in header:
        grid.add_column(
            heading.lstrip(">"),
            justify="right" if heading.startswith(">") else "left",
            overflow="fold",
        )
    for row in rows:
        grid.add_row(
            *(
                Text(printable(str(cell)).encode(encoding, "backslashreplace").decode(encoding))
                for cell in row
            )
        )
    console = Console(width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as capture:
        console.print(grid)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))


def tensor_rows(kind: str, infos: Sequence[TensorInfo]) -> list[tuple[str, str]]:
    return [
        (f"{kind} {index}", f"{' or '.join((info.name, *info.aliases))}: {info}")
        for index, info in enumerate(infos)
    ]


def as_json(value: Any) -> None:
    """An infinite error becomes null, since JSON has no such number."""
    text = json.dumps(value, default=dataclasses.asdict)
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=1))


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
