"""Printing. Text from a file or a user is escaped."""

import itertools
import json
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypeAlias

from tvm_tflite_ext.base.errors import printable
from tvm_tflite_ext.base.progress import progress as progress
from tvm_tflite_ext.base.sizes import Varying
from tvm_tflite_ext.runtime.manifest import size_text

Row: TypeAlias = Sequence[object]

_GAP = "  "


def notice(message: str, kind: str = "note") -> None:
    with suppress(OSError):  # There is nowhere else to tell of it.
        print(f"{kind}: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def table(rows: Iterable[Row], header: Sequence[str] = ()) -> None:
    """A heading that starts with > is that of a column of numbers."""
    headings = [[heading.removeprefix(">") for heading in header]] if header else []
    lines = [list(map(_cell, row)) for row in (*headings, *rows)]
    widths = [max(map(len, column)) for column in itertools.zip_longest(*lines, fillvalue="")]
    numeric = {position for position, heading in enumerate(header) if heading.startswith(">")}
    for line in lines:
        cells = [
            cell.rjust(widths[column]) if column in numeric else cell.ljust(widths[column])
            for column, cell in enumerate(line)
        ]
        print(_GAP.join(cells).rstrip())


def _cell(value: object) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(str(value)).encode(encoding, "backslashreplace").decode(encoding)


def as_json(value: object) -> None:
    """An infinite error becomes null, since JSON has no such number."""
    text = json.dumps(value, default=_plain)
    finite = json.loads(text, parse_constant=lambda _: None)
    print(json.dumps(finite, indent=1))


def _plain(value: object) -> object:
    """A size that varies is text, as in `--input-shapes`."""
    return size_text(value) if isinstance(value, Varying) else vars(value)
