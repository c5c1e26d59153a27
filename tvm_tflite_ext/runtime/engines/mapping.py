"""A package's members as files that the loader can map."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.errors import ExecutionError, PackageError, is_out_of_memory, last_line
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.memory_files import memory_file, path_of
from tvm_tflite_ext.runtime import soname
from tvm_tflite_ext.runtime.files import write_atomically

_UNIQUE_BITS = 64


class Mapped(NamedTuple):
    """Another process can use `folder` only if it inherits the `descriptors`."""

    folder: Path
    descriptors: list[int]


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
    with _naming_failures(), memory_file("model.so") as file:
        file.write(whole[: unread.start])
        file.seek(unread.stop)
        file.write(whole[unread.stop :])
        file.flush()
        soname.rename_in_place(file, name)
        yield "".join(steps) + path_of(file)


@contextmanager
def mapped(members: Mapping[str, Content]) -> Iterator[Mapped]:
    """Offer the members to another process. They are gone afterwards, unless it has opened them.

    The folder has only links to files in memory, since it may be mounted `noexec`.
    """
    with _naming_failures(), temporary_folder() as folder, ExitStack() as open_files:
        descriptors = []
        for name, content in members.items():
            file = open_files.enter_context(memory_file(name, content))
            descriptors.append(file.fileno())
            (folder / name).symlink_to(path_of(file))
        yield Mapped(folder, descriptors)


@contextmanager
def written(members: Mapping[str, Content]) -> Iterator[Mapped]:
    """Offer the members as plain files, for a program that has another process open them."""
    with _naming_failures(), temporary_folder() as folder:
        write_atomically({folder / name: content for name, content in members.items()})
        yield Mapped(folder, [])


@contextmanager
def _naming_failures() -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError) as error:
        if is_out_of_memory(error):
            raise ExecutionError("there is not enough memory to load the library") from None
        raise PackageError(f"cannot load the package's library: {last_line(error)}") from None
