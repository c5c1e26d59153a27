"""Read a model's metadata: a flatbuffer in one of its buffers, and a zip archive behind it."""

import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from tvm_tflite_ext.base.errors import Error, last_line
from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.stream import ContentStream
from tvm_tflite_ext.model.table import OUT_OF_BOUNDS, Table

# Those of `Metadata`, which the file names alike.
TEXT_FIELDS = ("name", "description", "version", "author", "license")
_NORMALIZATION = 1
# Members of AssociatedFileType.
_AXIS_LABELS, _VALUE_LABELS = 2, 3
_MOST_LABEL_BYTES = 1 << 24
_DAMAGE = (*OUT_OF_BOUNDS, Error, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class Metadata:
    """`tensors` are by their index in the first subgraph. `files` are packed behind the model."""

    name: str
    description: str
    version: str
    author: str
    license: str
    tensors: Mapping[int, TensorMetadata] = field(hash=False)
    files: tuple[str, ...]


def read_metadata(model: Model) -> Metadata | None:
    """Return None if the model has no metadata. Damaged metadata is passed over with a warning."""
    if not model.metadata:
        return None
    try:
        return _Reader(model).metadata()
    except _DAMAGE as error:
        warn_caller(f"the model's metadata is damaged ({last_line(error)})")
        return None


class _Reader:
    def __init__(self, model: Model) -> None:
        self._root = Table.root(model.metadata, "ModelMetadata")
        # As the file lists them, whatever outputs have been chosen since.
        self._graph = Table.root(model.content, "Model").element("subgraphs", 0)
        self._budget = Budget()
        self._label_bytes = 0
        stream = ContentStream(model.content)
        self._archive = zipfile.ZipFile(stream) if zipfile.is_zipfile(stream) else None
        self._files = tuple(self._archive.namelist()) if self._archive else ()

    def metadata(self) -> Metadata:
        root = self._root
        tensors: dict[int, TensorMetadata] = {}
        for graph in self._budget.tables(root, "subgraph_metadata")[:1]:
            for side in ("input", "output"):
                indices = self._budget.integers(self._graph, f"{side}s")
                tables = self._budget.tables(graph, f"{side}_tensor_metadata")
                tensors.update(zip(indices, map(self._tensor, tables), strict=False))
        texts = {field: self._budget.text(root, field) for field in TEXT_FIELDS}
        return Metadata(**texts, tensors=tensors, files=self._files)

    def _tensor(self, table: Table) -> TensorMetadata:
        mean, std = self._normalization(table)
        label_file = self._label_file(table)
        return TensorMetadata(
            name=self._budget.text(table, "name"),
            description=self._budget.text(table, "description"),
            mean=mean,
            std=std,
            labels=self._labels(label_file) if label_file else (),
            labels_values=bool(label_file and label_file.integer("type") == _VALUE_LABELS),
        )

    def _normalization(self, tensor: Table) -> tuple[tuple[float, ...], tuple[float, ...]]:
        for unit in self._budget.tables(tensor, "process_units"):
            is_normalization = unit.integer("options_type") == _NORMALIZATION
            if is_normalization and (options := unit.table("options", "NormalizationOptions")):
                mean, std = options.vector("mean"), options.vector("std")
                self._budget.spend(mean.size + std.size, "operands")
                return tuple(mean.tolist()), tuple(std.tolist())
        return (), ()

    def _label_file(self, tensor: Table) -> Table | None:
        """The first has the labels themselves. Any others translate them."""
        for file in self._budget.tables(tensor, "associated_files"):
            is_packed = self._budget.text(file, "name") in self._files
            if is_packed and file.integer("type") in (_AXIS_LABELS, _VALUE_LABELS):
                return file
        return None

    def _labels(self, file: Table) -> tuple[str, ...]:
        assert self._archive is not None
        member = self._archive.getinfo(self._budget.text(file, "name"))
        self._label_bytes += member.file_size
        if self._label_bytes > _MOST_LABEL_BYTES:
            raise ValueError(f"its labels have more than {_MOST_LABEL_BYTES} bytes")
        lines = self._archive.read(member).splitlines()
        return tuple(line.decode("utf-8-sig", errors="replace") for line in lines)
