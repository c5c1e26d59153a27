"""Kernels as object files, and constants as one block of bytes."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import tvm_ffi

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.kernels.language.code import Kernel

# Fixed, so that the result does not depend on the number of cores.
_KERNELS_PER_OBJECT = 6


class Weights:
    def __init__(self) -> None:
        self._offsets: dict[bytes, int] = {}
        self.size = 0

    def offset(self, data: Array) -> int:
        content = data.tobytes()
        if content not in self._offsets:
            self._offsets[content] = self.size
            self.size += aligned(len(content))
        return self._offsets[content]

    def content(self) -> bytes:
        return b"".join(content.ljust(aligned(len(content)), b"\0") for content in self._offsets)


class Kernels:
    """Equal kernels share one function."""

    def __init__(self, prefix: str, target: Any) -> None:
        self._prefix, self._target = prefix, target
        self._by_hash: dict[int, list[str]] = {}
        self.functions: dict[str, Any] = {}

    def name(self, kernel: Kernel) -> str:
        function = functions.for_c(kernel)
        similar = self._by_hash.setdefault(
            tvm_ffi.structural_hash(function, map_free_vars=True), []
        )
        for name in similar:
            if tvm_ffi.structural_equal(self.functions[name], function, map_free_vars=True):
                return name
        similar.append(f"{self._prefix}_kernel_{len(self.functions)}")
        self.functions[similar[-1]] = function
        return similar[-1]

    def write_objects(self, folder: Path, report: Callable[[int, int], None]) -> list[str]:
        names = list(self.functions)
        batches = [
            names[first : first + _KERNELS_PER_OBJECT]
            for first in range(0, len(names), _KERNELS_PER_OBJECT)
        ]

        def write(number: int) -> str:
            batch = {name: self.functions[name] for name in batches[number]}
            functions.to_llvm(batch, self._target).write_to_file(
                str(folder / f"{self._prefix}_kernels_{number}.o")
            )
            return f"{self._prefix}_kernels_{number}.o"

        # LLVM's own options are global, so a target that sets any is built on one thread.
        files, threads = [], 1 if self._target.attrs.get("cl-opt") else min(os.cpu_count() or 1, 8)
        with ThreadPoolExecutor(threads) as pool:
            for name in pool.map(write, range(len(batches))):
                files.append(name)
                report(len(files), len(batches))
        return files
