"""Linking compiled models into one library that has TensorFlow Lite's C API."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.emit.c_syntax import FILES, copy_files, fill, literal
from tvm_tflite_ext.emit.linker import Linker
from tvm_tflite_ext.emit.tflite_tables import CompiledFile, definitions
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.targets.target import Target
from tvm_tflite_ext.targets.toolchain import Toolchain

_STEM = "tflite_api"
# A program that was linked against TensorFlow Lite's own library asks for this version.
_EXPORTS = "VERS_1.0 { global: TfLite*; local: *; };"


class Command(NamedTuple):
    """The shell's words that make the library: up to its last model, and the flags."""

    start: str
    end: str


def link(
    files: Sequence[CompiledFile],
    command: Command,
    target: Target,
    toolchain: Toolchain,
    path: Path,
) -> dict[Path, Content]:
    """Give the contents of the library at `path`, and of its header."""
    source = fill(
        f"{_STEM}.c.in",
        tables=definitions(files),
        command_start=literal(command.start),
        command_end=literal(command.end),
        model_count=len(files),
        most_rank=limits.RANK,
        most_threads=limits.THREADS,
    )
    with temporary_folder() as folder:
        copy_files(folder)
        (folder / f"{_STEM}.c").write_text(source)
        for file in files:
            (folder / f"{file.name}.h").write_bytes(file.package.files[names.HEADER])
            (folder / f"{file.name}.a").write_bytes(file.package.files[names.STATIC_LIBRARY])
        linker = Linker(_STEM, target, toolchain, folder)
        objects = [linker.compile(_STEM), *(f"{file.name}.a" for file in files)]
        library = linker.named_library(path.name, objects, _EXPORTS)
    return {path: library, path.with_suffix(".h"): (FILES / f"{_STEM}.h").read_bytes()}
