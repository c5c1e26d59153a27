"""A package's library as a file that this process's loader can map."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tvm_tflite_ext.base.errors import ExecutionError, PackageError, is_out_of_memory, last_line
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.memory_files import memory_file, path_of
from tvm_tflite_ext.runtime import soname

_UNIQUE_BITS = 64


@contextmanager
def loadable(library: Content, unread: range = range(0)) -> Iterator[str]:
    """Give a path from which this process can load a library, even if no folder is writable.

    The bytes at the `unread` positions are left as a hole in the file, which takes no memory.

    The loader takes a path that it has seen before for the same library, and descriptors are
    reused. So the path is spelt in a way of its own, with random steps that lead nowhere.
    """
    steps = ("/." if byte % 2 else "/" for byte in os.urandom(_UNIQUE_BITS))
    whole = memoryview(library)
    # Under its usual name, it would stand in for a model.so that the program loads later.
    name = f"model-{os.urandom(8).hex()}.so"
    with naming_failures(), memory_file("model.so") as file:
        file.write(whole[: unread.start])
        file.seek(unread.stop)
        file.write(whole[unread.stop :])
        file.flush()
        soname.rename_in_place(file, name)
        yield "".join(steps) + path_of(file)


@contextmanager
def naming_failures() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        if is_out_of_memory(error):
            raise ExecutionError("there is not enough memory to load the library") from None
        raise PackageError(f"cannot load the package's library: {last_line(error)}") from None
