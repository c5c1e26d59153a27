"""Pieces of C text, and the fixed files in c/."""

import string
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from tvm_tflite_ext.base.sizes import Arithmetic

FILES = resources.files(__package__) / "c"
_PLAIN_BYTES = frozenset((string.ascii_letters + string.digits + " _-.,:;()[]'=+").encode())
# c/sizes.h has the functions.
C_SIZES = Arithmetic[str](
    "{}LL".format,
    {
        "+": "({} + {})".format,
        "*": "{} * {}".format,
        "//": "floor_quotient({}, {})".format,
        "min": "least({}, {})".format,
        "max": "greatest({}, {})".format,
    },
)


def literal(text: str) -> str:
    """A string literal in which nothing can end a string, comment or line."""
    encoded = text.encode(errors="surrogateescape")  # A path need not be UTF-8.
    escaped = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in encoded)
    return '"' + "".join(escaped) + '"'


def braces(items: Iterable[object]) -> str:
    """An initializer, which in C cannot be empty."""
    listed = ", ".join(map(str, items)) or "0"
    return "{" + listed + "}"


def block(head: str, lines: Iterable[str], tail: str = "}") -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), tail]


def table(declaration: str, rows: Iterable[str], end: str = "{{0}}") -> list[str]:
    """Write an array that ends in a row of zeros, since C has no empty arrays."""
    return block(f"static const {declaration}[] =", (f"{row}," for row in (*rows, end)), "};")


def float_literal(number: float) -> str:
    return f"{number:.9e}f"


def copy_files(folder: Path) -> None:
    for file in FILES.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())


def fill(template: str, **values: object) -> str:
    return string.Template((FILES / template).read_text()).substitute(values)
