"""A digest of all that decides what a compilation gives."""

import functools
import hashlib
import importlib.util
import os
import platform
import shutil
import sys
import threading
from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.sizes import symbols_in
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.signatures import Selection

_DEPENDENCIES = ("tvm", "tvm_ffi", "numpy", "tflite", "flatbuffers", "ml_dtypes", "ziglang")
_PROGRAMS = ("cc", "gcc", "clang", "ld", "ar")
_CPU_INFO = Path("/proc/cpuinfo")
# The lines from which `native` gets its CPU. Others, such as the clock rate, keep changing.
_CPU_FIELDS = {
    *("vendor_id", "cpu family", "model", "stepping", "flags"),
    *("CPU implementer", "CPU variant", "CPU part", "Features"),
}
_PART_BYTES = 1 << 28
_REGISTRY = "tvm_tflite_ext.convert.registry"


def key_of(selection: Selection, options: Mapping[str, object]) -> str | None:
    """Digest a selection and `compile`'s other `options`. None if a user's own code has a say."""
    # Nobody has added a converter unless the registry is loaded, and loading it takes time.
    has_converters = _REGISTRY in sys.modules and sys.modules[_REGISTRY].has_users_converters()
    if has_converters or callable(options["cross_compiler"]):
        return None
    entries = list(map(_choices, selection.entries))
    written = {name: str(value) for name, value in options.items()}
    compilers = written["cross_compiler"], os.environ.get("TVM_NDK_CC", "")
    programs = [shutil.which(name) for name in (*_PROGRAMS, *compilers)]
    files = list(map(_file_identity, programs))
    facts = entries, selection.carry, written, files, _installation(), _machine()

    model = selection.entries[0].model
    digest = hashlib.sha256()
    for content in (model.content, *model.weight_files.values()):
        digest.update(_digest_of(content))
    digest.update(ascii(facts).encode())
    if os.path.isfile(written["target"].strip()):
        digest.update(Path(written["target"].strip()).read_bytes())
    return digest.hexdigest()


def _digest_of(content: Content) -> bytes:
    """Hash each part of a large file on a thread of its own, since every start waits for this."""
    whole = memoryview(content)
    parts = [whole[start : start + _PART_BYTES] for start in range(0, len(whole), _PART_BYTES)]
    hashes = [hashlib.sha256() for _ in parts]
    threads = [
        threading.Thread(target=each.update, args=[part])
        for each, part in zip(hashes, parts, strict=True)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return b"".join(each.digest() for each in hashes)


def _choices(entry: Entry) -> tuple[object, ...]:
    """List what `compile`'s arguments have made of a signature."""
    # A size prints as its symbol's name, without the bounds.
    symbols = [astuple(symbol) for shape in entry.input_shapes for symbol in symbols_in(*shape)]
    graph = entry.graph
    operators = [operator.index for operator in graph.operators]
    shapes = entry.input_shapes, symbols, entry.max_elements
    return entry.key, graph.index, operators, graph.outputs, shapes


def _file_identity(path: str | None) -> tuple[str, int, int] | None:
    if path is None:
        return None
    status = os.stat(path)
    return os.path.realpath(path), status.st_size, status.st_mtime_ns


@functools.cache
def _installation() -> tuple[object, ...]:
    """Our own source counts by its content, since a checkout changes while its version stays."""
    root = Path(__file__).parents[1]
    source = hashlib.sha256()
    for path in sorted([*root.rglob("*.py"), *root.glob("emit/c/*")]):
        source.update(path.read_bytes())
    specs = map(importlib.util.find_spec, _DEPENDENCIES)
    dependencies = [_file_identity(spec.origin) if spec else None for spec in specs]
    return source.hexdigest(), dependencies, sys.version


@functools.cache
def _machine() -> tuple[object, ...]:
    """The C library counts, since it computes lookup tables."""
    lines = _CPU_INFO.read_text().splitlines() if _CPU_INFO.exists() else []
    cpu = {line for line in lines if line.partition(":")[0].strip() in _CPU_FIELDS}
    return platform.machine(), platform.libc_ver(), sorted(cpu)
