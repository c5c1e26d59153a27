"""A package's members as files that another process can open."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tvm_tflite_ext.base.cleanup import temporary_folder
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.memory_files import memory_file, path_of
from tvm_tflite_ext.runtime.engines.mapping import naming_failures
from tvm_tflite_ext.runtime.files import write_atomically


class Mapped(NamedTuple):
    """Another process can use `folder` only if it inherits the `descriptors`."""

    folder: Path
    descriptors: list[int]


@contextmanager
def mapped(members: Mapping[str, Content]) -> Iterator[Mapped]:
    """Offer the members to another process. They are gone afterwards, unless it has opened them.

    The folder has only links to files in memory, since it may be mounted `noexec`.
    """
    with naming_failures(), temporary_folder() as folder, ExitStack() as open_files:
        descriptors = []
        for name, content in members.items():
            file = open_files.enter_context(memory_file(name, content))
            descriptors.append(file.fileno())
            (folder / name).symlink_to(path_of(file))
        yield Mapped(folder, descriptors)


@contextmanager
def written(members: Mapping[str, Content]) -> Iterator[Mapped]:
    """Offer the members as plain files, for a program that has another process open them."""
    with naming_failures(), temporary_folder() as folder:
        write_atomically({folder / name: content for name, content in members.items()})
        yield Mapped(folder, [])
