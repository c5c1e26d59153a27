"""The file as TVM's own converters should see it: with unique names, computed shapes and folded constants."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tflite

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.convert.faithful import faithful_tensors
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.entry import Entry, tensor_names
from tvm_tflite_ext.model.graph import Graph, Operator, Quantization, Tensor


@dataclass(frozen=True)
class Outcome:
    """Who converted an operator: "plugin", "user" or "tvm". If nobody could, `problem` says why."""

    graph: Graph
    operator: Operator
    converter: str | None
    problem: str | None = None


class ModelView(tflite.Model):
    """Subgraph 0 is the entry's. It also carries the settings of one import, and what became of it."""

    def __init__(self, entry: Entry, strict: bool) -> None:
        root = tflite.Model.GetRootAs(entry.model.content, 0)
        self.Init(root._tab.Bytes, root._tab.Pos)
        self.entry, self.strict = entry, strict
        self.faithful = faithful_tensors(entry.model, entry.graph)
        self.outcomes: list[Outcome] = []
        self.main = self.view_of(entry.graph.index)

    def view_of(self, index: int) -> "GraphView":
        return GraphView(super().Subgraphs(index), self.entry.model.graphs[index])

    def Subgraphs(self, index: int) -> "GraphView":
        return self.view_of(index) if index else self.main

    def Buffers(self, index: Any) -> Any:
        return index if isinstance(index, _BufferView) else super().Buffers(index)


class GraphView:
    def __init__(self, table: Any, graph: Graph) -> None:
        self._table, self.graph, self.names = table, graph, tensor_names(graph)
        self.values: dict[int, Value] = {}
        # Tensors whose shape is known only at run time, with the shape that TVM's converters are told.
        self.dynamic: dict[int, Shape] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def InputsAsNumpy(self) -> Array:
        return np.array(self.graph.inputs, np.int32)

    def OutputsAsNumpy(self) -> Array:
        return np.array(self.graph.outputs, np.int32)

    def Tensors(self, index: int) -> "_TensorView":
        tensor, value = self.graph.tensors[index], self.values.get(index)
        if index in self.dynamic:
            tensor, value = replace(tensor, shape=self.dynamic[index]), None
        return _TensorView(self._table.Tensors(index), tensor, self.names[index], value)


class _TensorView:
    def __init__(self, table: Any, tensor: Tensor, name: str, value: Value | None) -> None:
        self._table, self._tensor, self._name = table, tensor, name
        self._shape = value.file_shape if value else tensor.shape
        self._data = value.data if value else tensor.data
        self._type = value.type if value else tensor.type

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)

    def Name(self) -> bytes:
        return self._name.encode()

    def Type(self) -> int:
        return dtypes.TYPE_NAMES.index(
            dtypes.held_as(self._type) if self._type in dtypes.SUB_BYTE_BITS else self._type
        )

    def Shape(self, axis: int) -> int:
        return self._shape[axis]

    def ShapeLength(self) -> int:
        return len(self._shape)

    def ShapeAsNumpy(self) -> Array:
        return np.array(self._shape, np.int32)

    def Buffer(self) -> "_BufferView":
        return _BufferView(self._data)

    def Sparsity(self) -> None:
        return None

    def Quantization(self) -> "_QuantizationView | None":
        """LiteRT ignores the quantization fields of other types, and TVM would not."""
        counts = self._tensor.quantization and self._type in (
            *dtypes.INTEGERS,
            *dtypes.SUB_BYTE_BITS,
        )
        return (
            _QuantizationView(self._tensor.quantization)
            if counts and self._tensor.quantization
            else None
        )


@dataclass
class _BufferView:
    data: Array | None

    def DataAsNumpy(self) -> Array | int:
        return (
            0 if self.data is None else np.ascontiguousarray(self.data).reshape(-1).view(np.uint8)
        )

    def DataLength(self) -> int:
        return 0 if self.data is None else self.data.nbytes


@dataclass
class _QuantizationView:
    fields: Quantization

    def ScaleAsNumpy(self) -> Array:
        return self.fields.scales

    def ZeroPointAsNumpy(self) -> Array:
        return self.fields.zero_points

    def QuantizedDimension(self) -> int:
        return self.fields.axis
