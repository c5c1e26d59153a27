"""A package's library in this process. All executors of the package share it."""

import ctypes
import weakref
from collections.abc import Mapping
from contextlib import ExitStack

import numpy as np

from tvm_tflite_ext.base.arithmetic import ALIGNMENT
from tvm_tflite_ext.base.dtypes import Array, aligned_bytes
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.memory_files import LIBC
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.engines.mapping import loadable
from tvm_tflite_ext.runtime.manifest import Manifest


class LoadedLibrary:
    """Only the code is copied for the loader. The weights are read in place, in the package."""

    def __init__(self, manifest: Manifest, files: Mapping[str, Content]) -> None:
        self._files = files
        self._prefix = manifest.module_name
        weights = manifest.weights
        unread = range(0)
        if weights and weights.member == names.SHARED_LIBRARY:
            unread = range(weights.offset, weights.offset + weights.size)
        with ExitStack() as loading:
            path = loading.enter_context(loadable(files[names.SHARED_LIBRARY], unread))
            self._library = ctypes.CDLL(path)
            loading.callback(LIBC.dlclose, ctypes.c_void_p(self._library._handle))
            # The path must stay this file's. TVM opens every loaded library for its backtraces,
            # and crashes if an empty file has taken the descriptor.
            unload = loading.pop_all().close
        # At exit, a daemon thread may still be running in the library.
        weakref.finalize(self, unload).atexit = False
        if weights:
            stored = np.frombuffer(files[weights.member], np.uint8, weights.size, weights.offset)
            self._weights = _aligned(stored)
            self.function("use_weights")(ctypes.c_void_p(self._weights.ctypes.data))

        self.init = self.function("init")
        self.error = self.function("error")
        self.pool_create = self.function("pool_create")
        self.error.restype = ctypes.c_char_p
        self.pool_create.restype = ctypes.c_void_p

    def function(self, name: str) -> "ctypes._NamedFuncPointer":
        try:
            return self._library[f"{self._prefix}_{name}"]
        except AttributeError as error:
            raise PackageError(f"cannot load the package's library: {last_line(error)}") from None

    def destroy_pool(self, pool: ctypes.c_void_p) -> None:
        self.function("pool_destroy")(pool)


# By the identity of a package's files, which each library keeps alive.
_in_use: weakref.WeakValueDictionary[int, LoadedLibrary] = weakref.WeakValueDictionary()


def library_of(manifest: Manifest, files: Mapping[str, Content]) -> LoadedLibrary:
    return _in_use.get(id(files)) or _in_use.setdefault(id(files), LoadedLibrary(manifest, files))


def _aligned(weights: Array) -> Array:
    """Mapped weights are aligned already, but those that were read into `bytes` seldom are."""
    if weights.ctypes.data % ALIGNMENT == 0:
        return weights
    copy = aligned_bytes(weights.size)
    copy[:] = weights
    return copy
