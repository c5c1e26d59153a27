"""Weights that a model keeps in other files: in its own folder, or in its bundle."""

import functools
import os
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content, map_guarded
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.table import Table

# Gives the content of a file of weights, by the name that the model has for it.
WeightFiles: TypeAlias = Callable[[str], Content]


class WeightFileError(InvalidModelError):
    """Ends the reading at once, since every tensor in that file would have the same problem."""


class ExternalBuffers:
    """A tensor names a buffer by its id. A buffer is a part of the file that its group names."""

    def __init__(self, root: Table, read_file: WeightFiles, budget: Budget) -> None:
        self._root = root
        self._read_file = read_file
        self._budget = budget
        # The files that have been mapped so far, by their names in the model.
        self.files: dict[str, Content] = {}

    @functools.cached_property
    def _by_id(self) -> dict[int, Table]:
        buffers = self._budget.tables(self._root, "external_buffers")
        return {buffer.integer("id"): buffer for buffer in buffers}

    def part(self, buffer_id: int) -> tuple[Content, Array]:
        """Return the file that holds a buffer, and the buffer's bytes."""
        buffer = self._by_id.get(buffer_id)
        if buffer is None:
            raise InvalidModelError(f"it names external buffer {buffer_id}, which the file lacks")
        buffer.refuse_unknown()
        if packing := self._budget.text(buffer, "packing"):
            raise UnsupportedModelError(f"its external buffer has the unknown packing {packing!r}")
        name = self._file_name(buffer.integer("group"))
        if name not in self.files:
            self.files[name] = self._read_file(name)
            self._budget.allow_for_file(len(self.files[name]))
        content = self.files[name]
        offset, length = buffer.integer("offset"), buffer.integer("length")
        if offset + length > len(content):
            problem = f"it has {len(content)} bytes, but the model reads up to {offset + length}"
            raise WeightFileError(f"the weights in {name!r} are cut short: {problem}")
        return content, np.frombuffer(content, np.uint8, length, offset)

    def _file_name(self, group_index: int) -> str:
        count = self._root.length("external_buffer_groups")
        if group_index >= count:
            raise InvalidModelError(f"it names weight file {group_index}, but there are {count}")
        group = self._root.element("external_buffer_groups", group_index)
        group.refuse_unknown()
        return self._budget.text(group, "name")


def map_beside(model_folder: str | None, name: str) -> Content:
    """A model that came as bytes has no folder."""
    problem = f"cannot read the model's weights from {name!r}"
    if model_folder is None:
        raise WeightFileError(f"{problem}: give the model by its path, and not as bytes")
    try:
        folder = os.path.realpath(model_folder)
        path = os.path.realpath(os.path.join(folder, name))
        if os.path.isabs(name) or os.path.commonpath([folder, path]) != folder:
            raise WeightFileError(f"{problem}: the path must stay inside the model's folder")
        if os.path.exists(path) and not os.path.isfile(path):
            raise WeightFileError(f"{problem}: it is not a regular file")
        with open(path, "rb") as file:
            return map_guarded(file)
    except (OSError, ValueError) as error:
        raise WeightFileError(f"{problem}: {getattr(error, 'strerror', error)}") from None
