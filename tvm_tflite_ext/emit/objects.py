"""Kernels as object files. LLVM compiles them on other threads while later ones are written."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.kernels.language.functions import PrimFunc, TvmTarget, to_llvm

# Fixed, so that the result does not depend on the number of cores.
_KERNELS_PER_OBJECT = 3
_MOST_THREADS = 8


class Objects:
    def __init__(
        self, pool: ThreadPoolExecutor, target: TvmTarget, folder: Path, prefix: str
    ) -> None:
        self._pool = pool
        self._target = target
        self.folder = folder
        self._prefix = prefix
        self._batch: dict[str, PrimFunc] = {}
        self._files: list[Future[str]] = []

    def add(self, name: str, kernel: PrimFunc) -> None:
        self._batch[name] = kernel
        if len(self._batch) == _KERNELS_PER_OBJECT:
            self.flush()

    def flush(self) -> None:
        """Start on the kernels that wait for their batch to fill."""
        if self._batch:
            file = f"{self._prefix}_kernels_{len(self._files)}.o"
            self._files.append(self._pool.submit(self._write, self._batch, file))
            self._batch = {}

    @no_fork()
    def _write(self, batch: dict[str, PrimFunc], file: str) -> str:
        to_llvm(batch, self._target).write_to_file(str(self.folder / file))
        return file

    def finish(self, report: Callable[[int, int], None]) -> list[str]:
        """The names of the files. `report` is told how many are done, and of how many."""
        self.flush()
        names = []
        for file in self._files:
            names.append(file.result())
            report(len(names), len(self._files))
        return names


@contextmanager
def compiling(target: TvmTarget, prefix: str) -> Iterator[Objects]:
    """In a temporary folder."""
    # LLVM's own options are global, so a target that sets any is built on one thread.
    threads = 1 if target.attrs.get("cl-opt") else min(os.cpu_count() or 1, _MOST_THREADS)
    with temporary_folder() as folder:
        pool = ThreadPoolExecutor(threads)
        try:
            yield Objects(pool, target, folder, prefix)
        finally:
            # After Ctrl-C, only the batches under way are finished.
            pool.shutdown(cancel_futures=True)
