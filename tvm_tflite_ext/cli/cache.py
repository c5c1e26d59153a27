"""List, fill or clear the compile cache."""

import argparse
import time

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.cache import store
from tvm_tflite_ext.cli import output, values
from tvm_tflite_ext.compat.litert.ahead import ALL_TENSORS, add_to_cache
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.model.route import PRECISIONS

_HEADER = ("model", ">bytes", "last used", "target")
# The flags that say how to compile.
_NEED_A_MODEL = ("target", "part", "input_shapes", "inner_tensors", "precision", "cross_compiler")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")
    parser.add_argument("--json", action="store_true")
    add = parser.add_argument_group("filling it ahead of time").add_argument
    models = "compile these models as the Interpreter would"
    add("--add", nargs="+", action="extend", default=[], metavar="MODEL", help=models)
    targets = "native (the default), or any other target; give it several times for several CPUs"
    add("--target", action="append", help=targets)
    add("--part", metavar="NAME", help="which model, in a bundle with several")
    sizes = 'the sizes that the program resizes to, such as "ids:[1,1..512]"'
    add("--input-shapes", type=values.input_shapes, metavar="SHAPES", help=sizes)
    inner = "all, or indices with commas between: the inner tensors that the program reads"
    add("--inner-tensors", type=_inner_tensors, metavar="TENSORS", help=inner)
    add("--precision", choices=PRECISIONS, help="the one that the program asks for")
    add("--cross-compiler", metavar="PROGRAM", help="a GNU compiler, in place of zig")


def _inner_tensors(text: str) -> list[int] | str:
    if text == ALL_TENSORS:
        return text
    if not all(index.strip().isdecimal() for index in text.split(",")):
        raise argparse.ArgumentTypeError(f'cannot read {text!r}; write all, or indices as "12,545"')
    return list(map(int, text.split(",")))


def execute(options: argparse.Namespace) -> None:
    for name in _NEED_A_MODEL:
        if getattr(options, name) and not options.add:
            raise TargetError(f"--{name.replace('_', '-')} goes with --add MODEL")
    models = [read_model(path, options.part) for path in options.add]
    removed = store.clear() if options.clear else 0
    for model in models:
        for target in options.target or ["native"]:
            add_to_cache(
                model,
                options.input_shapes,
                options.inner_tensors or (),
                options.precision or "full",
                target=target,
                cross_compiler=options.cross_compiler,
                server=False,
            )
    _show(options, removed)


def _show(options: argparse.Namespace, removed: int) -> None:
    entries = store.entries()
    if options.json:
        output.as_json([entry._asdict() | {"path": str(entry.path)} for entry in entries])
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
