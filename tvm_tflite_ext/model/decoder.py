"""Turn the tables of a file into graphs.

What breaks the format is raised. What is valid but unknown is only noted on its tensor or
operator, so that it is reported with the model's other problems, and only if it is used.
"""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import Error, InvalidModelError, UnsupportedModelError, raise_all
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model import circle, constants, options, quantization, schema
from tvm_tflite_ext.model.budget import Budget, OverBudgetError
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.deferred import Deferred
from tvm_tflite_ext.model.external import ExternalBuffers, WeightFileError, WeightFiles
from tvm_tflite_ext.model.graph import Graph, Model, Operator, Signature, Tensor
from tvm_tflite_ext.model.narrow import NarrowData
from tvm_tflite_ext.model.table import OUT_OF_BOUNDS, Table

# The one kind of metadata that changes what a model means.
_COMPRESSION_METADATA = "COMPRESSION_METADATA"
_DESCRIPTION_METADATA = "TFLITE_METADATA"


class Decoder:
    def __init__(self, content: Content, root: Table, weight_files: WeightFiles) -> None:
        self._content = content
        self._root = root
        self._is_circle = circle.is_circle(content)
        self._budget = Budget()
        self._budget.allow_for_file(len(content))
        self._external = ExternalBuffers(root, weight_files, self._budget)
        self._buffer_count = root.length("buffers")
        self._problems: list[Error] = []
        # By address, size, type and shape, since each signature has its own tensors for a weight.
        self._decoded: dict[tuple[int, int, str, FixedShape], Array | NarrowData] = {}

    def outline(self, name: str) -> Model:
        """The model, with tensors and operators that are decoded when they are first read."""
        compressed = self._compressed_tensors()
        graphs = [
            self._graph(index, table, compressed.get(index, set()))
            for index, table in enumerate(self._budget.tables(self._root, "subgraphs"))
        ]
        signatures = map(self._signature, self._budget.tables(self._root, "signature_defs"))
        return Model(
            self._content,
            tuple(graphs),
            tuple(signatures),
            self._description(),
            name,
            self._external.files,
        )

    def in_full(self, outline: Model) -> Model:
        """Decode all that the outline has left, and raise what is wrong with it."""
        graphs = [
            replace(graph, tensors=tuple(graph.tensors), operators=tuple(graph.operators))
            for graph in outline.graphs
        ]
        raise_all(self._problems)
        return replace(outline, graphs=tuple(graphs))

    def _description(self) -> bytes:
        """It changes no result, so a model whose description is out of reach still runs."""
        for entry in self._budget.tables(self._root, "metadata"):
            if self._budget.text(entry, "name") == _DESCRIPTION_METADATA:
                with suppress(Error, *OUT_OF_BOUNDS):
                    return self._buffer(entry.integer("buffer")).tobytes()
        return b""

    def _compressed_tensors(self) -> dict[int, set[int]]:
        """Find each subgraph's tensors whose buffers hold indices into a table of values."""
        compressed = {}
        for entry in self._budget.tables(self._root, "metadata"):
            if self._budget.text(entry, "name") != _COMPRESSION_METADATA:
                continue
            content = self._buffer(entry.integer("buffer"))
            self._budget.spend(content.size, "decoded bytes")
            listing = Table.root(content.tobytes(), "CompressionMetadata")
            for index, graph in enumerate(self._budget.tables(listing, "subgraphs")):
                tensors = self._budget.tables(graph, "lut_tensors")
                compressed[index] = {tensor.integer("tensor") for tensor in tensors}
        return compressed

    def _graph(self, index: int, table: Table, compressed: set[int]) -> Graph:
        if self._is_circle:
            circle.check_graph(table)
        operator_count = self._budget.length(table, "operators", "operators")
        tensors = self._tensors(table, compressed)

        def operator(position: int) -> Operator:
            return self._operator(position, table.element("operators", position), tensors)

        inputs = self._budget.integers(table, "inputs")
        outputs = self._budget.integers(table, "outputs")
        return Graph(index, tensors, Deferred(operator_count, operator), inputs, outputs)

    def _tensors(self, graph: Table, compressed: set[int]) -> Sequence[Tensor]:
        """Data is decoded by itself, since one tensor's quantization may be another's data."""

        def with_data(tensor: Tensor, table: Table) -> Tensor:
            if tensor.index in compressed:
                raise UnsupportedModelError(
                    "it is compressed for TFLite Micro; use the model from before that compression"
                )
            table.refuse_unknown()
            if self._is_circle:
                circle.check_tensor(table)
            stored = self._data(tensor, table)
            return tensor if stored is None else replace(tensor, stored=stored)

        def with_quantization(tensor: Tensor, table: Table) -> Tensor:
            parameters = table.table("quantization")
            if parameters is None or tensor.unsupported:
                return tensor
            decoded = quantization.decode(parameters, tensor.shape, plain, self._budget)
            return tensor if decoded is None else replace(tensor, quantization=decoded)

        def plain_tensor(index: int) -> Tensor:
            return self._attempt(with_data, self._declaration(index, tables[index]), tables[index])

        def whole_tensor(index: int) -> Tensor:
            return self._attempt(with_quantization, plain[index], tables[index])

        count = self._budget.length(graph, "tensors", "tensors")
        tables = Deferred(count, functools.partial(graph.element, "tensors"))
        plain = Deferred(count, plain_tensor)
        return Deferred(count, whole_tensor)

    def _attempt(
        self, step: Callable[[Tensor, Table], Tensor], tensor: Tensor, table: Table
    ) -> Tensor:
        try:
            return step(tensor, table)
        except (OverBudgetError, WeightFileError):
            raise
        except UnsupportedModelError as error:
            return replace(tensor, unsupported=str(error))
        except InvalidModelError as error:
            self._problems.append(InvalidModelError(f"{tensor.label}: {error}"))
            return tensor

    def _declaration(self, index: int, table: Table) -> Tensor:
        name = self._budget.text(table, "name")
        shape = self._budget.integers(table, "shape")
        type_name = dtypes.type_name(table.integer("type"))
        if self._is_circle:
            type_name = circle.TYPE_NAMES.get(table.integer("type"), type_name)
        if type_name not in dtypes.TYPE_NAMES:
            # The tensor will be refused. Until then, bytes let the search for problems go on.
            type_name = "uint8"
        is_variable, is_sparse = bool(table.scalar("is_variable")), table.has("sparsity")
        tensor = Tensor(index, name, type_name, shape, is_variable=is_variable, is_sparse=is_sparse)
        declared = self._budget.integers(table, "shape_signature")
        if len(declared) != len(shape):
            return tensor
        open_axes = tuple(axis for axis, size in enumerate(declared) if size < 0)
        return replace(tensor, open_axes=open_axes)

    def _data(self, tensor: Tensor, table: Table) -> Array | NarrowData | None:
        external_id = 0 if self._is_circle else table.integer("external_buffer")
        if external_id:
            file, raw = self._external.part(external_id)
        else:
            file, raw = self._content, self._buffer(table.integer("buffer"))
        sparsity = table.table("sparsity")
        if not raw.size and sparsity is None and not external_id:
            return None
        if tensor.type in dtypes.NON_NUMERIC:
            return raw
        check_shape(tensor.shape)
        if sparsity is not None:
            # A sparse tensor is decoded through 64-bit positions.
            self._budget.spend(8 * math.prod(tensor.shape), "decoded bytes")
            return constants.decode_sparse(raw, tensor.type, tensor.shape, sparsity)
        key = raw.ctypes.data, raw.size, tensor.type, tensor.shape
        if key not in self._decoded:
            if tensor.type in ("bool", *dtypes.SUB_BYTE_BITS):
                self._budget.spend(math.prod(tensor.shape), "decoded bytes")
            self._decoded[key] = constants.decode_dense(file, raw, tensor.type, tensor.shape)
        return self._decoded[key]

    def _buffer(self, index: int) -> Array:
        count = self._buffer_count
        if index >= count:
            if index:
                raise InvalidModelError(f"it names buffer {index}, but the file has {count}")
            return np.zeros(0, np.uint8)
        buffer = self._root.element("buffers", index)
        buffer.refuse_unknown()
        inside = buffer.vector("data")
        if inside.size:
            return inside
        return self._appended(buffer.integer("offset"), buffer.integer("size"))

    def _appended(self, offset: int, size: int) -> Array:
        """Bytes that follow the flatbuffer. The offsets 0 and 1 mean that there are none."""
        if offset <= 1:
            return np.zeros(0, np.uint8)
        return np.frombuffer(self._content, np.uint8, size, offset)

    def _operator(self, index: int, table: Table, tensors: Sequence[Tensor]) -> Operator:
        code = self._operator_code(index, table.integer("opcode_index"))
        name = self._builtin_name(code)
        is_custom = name == "CUSTOM"
        operator = Operator(
            index,
            name=self._budget.text(code, "custom_code") if is_custom else name,
            is_custom=is_custom,
            inputs=self._budget.integers(table, "inputs"),
            outputs=self._budget.integers(table, "outputs"),
            intermediates=self._budget.integers(table, "intermediates"),
            options={},
            custom_options=self._custom_options(table),
        )
        try:
            code.refuse_unknown()
            table.refuse_unknown()
            decoded = options.decode(table, name, self._budget)
        except OverBudgetError:
            raise
        except UnsupportedModelError as error:
            return replace(operator, unsupported=str(error))
        return replace(operator, options=decoded, unsupported=_tensor_problem(operator, tensors))

    def _builtin_name(self, code: Table) -> str:
        # Old writers fill only the old field, and new ones may leave it at zero.
        numbers = code.integer("deprecated_builtin_code"), code.integer("builtin_code")
        if self._is_circle and min(numbers) < 0:
            return circle.OPERATOR_NAMES.get(min(numbers), f"BUILTIN_{min(numbers)}")
        return schema.OPERATOR_NAMES.get(max(numbers), f"BUILTIN_{max(numbers)}")

    def _operator_code(self, operator: int, index: int) -> Table:
        count = self._root.length("operator_codes")
        if index >= count:
            raise InvalidModelError(
                f"operator {operator} names operator code {index}, but the file has {count}"
            )
        return self._root.element("operator_codes", index)

    def _custom_options(self, operator: Table) -> bytes:
        offset = operator.integer("large_custom_options_offset")
        content = self._appended(offset, operator.integer("large_custom_options_size"))
        if not content.size:
            content = operator.vector("custom_options")
        self._budget.spend(content.size, "decoded bytes")
        return content.tobytes()

    def _signature(self, table: Table) -> Signature:
        def names(side: str) -> dict[str, int]:
            return {
                self._budget.text(entry, "name"): entry.integer("tensor_index")
                for entry in self._budget.tables(table, side)
            }

        key = self._budget.text(table, "signature_key")
        return Signature(key, table.integer("subgraph_index"), names("inputs"), names("outputs"))


def _tensor_problem(operator: Operator, tensors: Sequence[Tensor]) -> str | None:
    """Why the first of an operator's tensors that is unsupported is so."""
    for index in operator.tensors:
        if 0 <= index < len(tensors) and tensors[index].unsupported:
            return f"{tensors[index].label}: {tensors[index].unsupported}"
    return None
