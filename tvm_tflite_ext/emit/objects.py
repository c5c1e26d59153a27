"""Kernels as object files."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.kernels.language.functions import PrimFunc, TvmTarget, to_llvm

# Fixed, so that the result does not depend on the number of cores.
_KERNELS_PER_OBJECT = 6
_MOST_THREADS = 8


def write_objects(
    kernels: Mapping[str, PrimFunc],
    target: TvmTarget,
    folder: Path,
    prefix: str,
    report: Callable[[int, int], None],
) -> list[str]:
    """The names of the files. `report` is told how many are done, and of how many."""
    names = list(kernels)
    starts = range(0, len(names), _KERNELS_PER_OBJECT)
    batches = [names[start : start + _KERNELS_PER_OBJECT] for start in starts]

    @no_fork()
    def write(number: int) -> str:
        file = f"{prefix}_kernels_{number}.o"
        batch = {name: kernels[name] for name in batches[number]}
        to_llvm(batch, target).write_to_file(str(folder / file))
        return file

    # LLVM's own options are global, so a target that sets any is built on one thread.
    threads = 1 if target.attrs.get("cl-opt") else min(os.cpu_count() or 1, _MOST_THREADS)
    files = []
    pool = ThreadPoolExecutor(threads)
    try:
        for file in pool.map(write, range(len(batches))):
            files.append(file)
            report(len(files), len(batches))
    finally:
        pool.shutdown(cancel_futures=True)  # After Ctrl-C, only the batches under way are finished.
    return files
