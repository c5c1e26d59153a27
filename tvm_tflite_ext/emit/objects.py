"""Kernels as object files. LLVM compiles them on other threads while later ones are written."""

import functools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.memory_files import memory_file, path_of
from tvm_tflite_ext.emit import firmware
from tvm_tflite_ext.emit.workers import Workers
from tvm_tflite_ext.kernels.language.functions import PrimFunc, to_llvm
from tvm_tflite_ext.targets.target import Target

# Fixed, so that the result does not depend on the number of cores.
_KERNELS_PER_OBJECT = 3
_MOST_THREADS = 8


class ObjectFile(NamedTuple):
    name: str
    # For bare metal: the most that one of its kernels takes.
    stack_bytes: int = 0


class Objects:
    def __init__(self, pool: Workers, folder: Path, prefix: str) -> None:
        self._pool = pool
        self.folder = folder
        self._prefix = prefix
        self._batches: dict[Target, dict[str, PrimFunc]] = {}
        self._files: list[Future[ObjectFile]] = []

    def add(self, target: Target, name: str, kernel: PrimFunc) -> None:
        batch = self._batches.setdefault(target, {})
        batch[name] = kernel
        if len(batch) == _KERNELS_PER_OBJECT:
            self.flush()

    def flush(self) -> None:
        """Start on the kernels that wait for their batch to fill."""
        for target, batch in self._batches.items():
            path = self.folder / f"{self._prefix}_kernels_{len(self._files)}.o"
            self._files.append(
                self._pool.submit(functools.partial(self._write, target, batch, path))
            )
        self._batches = {}

    def _write(self, target: Target, batch: dict[str, PrimFunc], path: Path) -> ObjectFile:
        module = to_llvm(batch, target.tvm)
        # LLVM ends the process if it cannot write, as on a full disk.
        with memory_file(path.name) as file:
            module.write_to_file(path_of(file), "o")
            path.write_bytes(file.read())
        if not target.is_bare_metal:
            return ObjectFile(path.name)
        firmware.name_code_section(path, f".text.{self._prefix}_kernels")
        return ObjectFile(path.name, firmware.largest_frame(module.inspect_source("asm")))

    def finish(self, report: Callable[[int, int], None]) -> list[ObjectFile]:
        """`report` is told how many are done, and of how many."""
        self.flush()
        done = []
        for file in self._files:
            done.append(file.result())
            report(len(done), len(self._files))
        return done


@contextmanager
def compiling(target: Target, prefix: str) -> Iterator[Objects]:
    """Start the threads that compile kernels, into a temporary folder."""
    # LLVM's own options are global, so a target that sets any is built on one thread.
    threads = 1 if target.tvm.attrs.get("cl-opt") else min(os.cpu_count() or 1, _MOST_THREADS)
    with temporary_folder() as folder, closing(Workers(threads)) as pool:
        yield Objects(pool, folder, prefix)
