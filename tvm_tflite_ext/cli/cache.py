"""List or clear the compile cache."""

import argparse
import time

from tvm_tflite_ext.cache import store
from tvm_tflite_ext.cli import output

_HEADER = ("model", ">bytes", "last used", "target")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")
    parser.add_argument("--json", action="store_true")


def execute(options: argparse.Namespace) -> None:
    removed = store.clear() if options.clear else 0
    entries = store.entries()
    if options.json:
        output.as_json([vars(entry) | {"path": str(entry.path)} for entry in entries])
        return
    if entries:
        output.table(map(_row, entries), _HEADER)
    held = f"{len(entries)} entries with {sum(entry.bytes for entry in entries):,} bytes"
    rows = [("folder", str(store.folder())), ("holds", f"{held}, of at most {store.limit():,}")]
    if options.clear:
        rows.append(("removed", f"{removed} entries"))
    output.table(rows)


def _row(entry: store.CachedPackage) -> output.Row:
    last_used = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.last_used))
    return entry.model or "-", f"{entry.bytes:,}", last_used, entry.target or "(damaged)"
