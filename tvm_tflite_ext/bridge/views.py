"""The file as TVM should see it: with unique names, computed shapes and folded constants.

Methods in CamelCase stand in for those of the `tflite` package's generated classes.
"""

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import tflite

from tvm_tflite_ext.base import dtypes, generation
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Symbol, symbols_in
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.tvm_types import Expr, Host
from tvm_tflite_ext.convert.faithful import faithful_tensors
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.model.entry import Entry, tensor_names
from tvm_tflite_ext.model.graph import Graph, Operator, Quantization, Tensor
from tvm_tflite_ext.model.route import Route

# What TVM's converters are told for a size that varies. One that builds on it fails loudly.
_VARIES = 1 << 30


@dataclass(frozen=True)
class Outcome:
    """Who converted an operator: "plugin", "user" or "tvm". If nobody could, `problem` says why."""

    graph: Graph
    operator: Operator
    converter: str | None
    problem: str | None = None


@dataclass
class SharedStates:
    """What the imports of a package's signatures have in common."""

    # By a state's key.
    initial: dict[str, Array] = field(default_factory=dict)
    # The texts of the run-time checks, by status from 1.
    messages: list[str] = field(default_factory=list)
    symbol_names: set[str] = field(default_factory=set)
    # Each large array is handed to TVM once. It is known by its address, so it is kept too.
    constants: dict[Hashable, tuple[Array, Expr]] = field(default_factory=dict)

    def new_name(self, stem: str) -> str:
        """Give a name that no symbol has yet."""
        numbered = (f"{stem}_{number}" for number in itertools.count(2))
        names = itertools.chain([stem], numbered)
        name = next(name for name in names if name not in self.symbol_names)
        self.symbol_names.add(name)
        return name


class ModelView(tflite.Model):
    """Subgraph 0 is the entry's. It also carries the settings of one import, and its outcomes.

    Unless it `needs_bodies`, the module only declares our primitives, and TVM cannot run it.
    Without a `route` the module is for `compile`, and only marks its states and its checks.
    """

    def __init__(
        self,
        entry: Entry,
        strict: bool = False,
        rounding: str = "exact",
        shared: SharedStates | None = None,
        needs_bodies: bool = True,
        route: Route | None = None,
    ) -> None:
        root = tflite.Model.GetRootAs(entry.model.content, 0)
        self.Init(root._tab.Bytes, root._tab.Pos)
        self.entry = entry
        self.strict = strict
        self.needs_bodies = needs_bodies
        self.route = route
        self.shared = shared or SharedStates()
        self.faithful = faithful_tensors(
            entry.model, entry.graph, only_quantizers=rounding == "fast"
        )
        self.outcomes: list[Outcome] = []
        # Once the import is complete: the states that follow the inputs, as they start.
        self.initial_state: list[Array] = []
        # TVM's converters, one for each conversion of a subgraph.
        self.hosts: list[Host] = []
        self.main = self.view_of(entry.graph.index)

    @staticmethod
    def for_route(entry: Entry, route: Route, strict: bool = False) -> "ModelView":
        return ModelView(entry, strict, route.rounding, route=route)

    @property
    def input_symbols(self) -> list[Symbol]:
        return symbols_in(*itertools.chain.from_iterable(self.entry.input_shapes))

    def release_hosts(self) -> None:
        """Each lies in a cycle with its own table, which would keep the model alive."""
        while self.hosts:
            host = self.hosts.pop()
            host.convert_map.clear()
            vars(host).clear()

    def view_of(self, index: int) -> "GraphView":
        return GraphView(super().Subgraphs(index), self.entry.model.graphs[index])

    def Subgraphs(self, index: int) -> "GraphView":
        return self.view_of(index) if index else self.main

    def SubgraphsLength(self) -> int:
        """Relay insists on one. Our converters reach the others."""
        return 1 if generation.is_relay() else len(self.entry.model.graphs)

    def Buffers(self, index: "int | _BufferView") -> "tflite.Buffer | _BufferView":
        return index if isinstance(index, _BufferView) else super().Buffers(index)


def views_of(
    entries: Sequence[Entry], strict: bool, rounding: str = "exact", needs_bodies: bool = True
) -> list[ModelView]:
    """Make the views of one package's signatures, which share their states and constants."""
    shared = SharedStates()
    return [ModelView(entry, strict, rounding, shared, needs_bodies) for entry in entries]


class GraphView:
    """One conversion of a subgraph, with what is known of its tensors so far."""

    def __init__(self, table: tflite.SubGraph, graph: Graph) -> None:
        self._table = table
        self.graph = graph
        self.names = tensor_names(graph)
        self.values: dict[int, Value] = {}
        # The results of TVM's own converters whose shape it cannot tell before a run.
        self.shapeless: set[int] = set()
        # Set if one of our converters calls the subgraph, which then goes on in the same function.
        self.callers_builder: Backend | None = None

    def __getattr__(self, name: str) -> object:
        return getattr(self._table, name)

    def InputsAsNumpy(self) -> Array:
        return np.array(self.graph.inputs, np.int32)

    def OutputsAsNumpy(self) -> Array:
        return np.array(self.graph.outputs, np.int32)

    def Operators(self, index: int) -> "OperatorView":
        """The index counts the operators that are left, so it may differ from that in the file."""
        operator = self.graph.operators[index]
        return OperatorView(self._table.Operators(operator.index), operator)

    def OperatorsLength(self) -> int:
        return len(self.graph.operators)

    def Tensors(self, index: int) -> "_TensorView":
        tensor = replace(self.graph.tensors[index], name=self.names[index])
        value = self.values.get(index)
        if value is not None and index not in self.shapeless:
            told = tuple(size if isinstance(size, int) else _VARIES for size in value.file_shape)
            tensor = replace(tensor, shape=told, type=value.type, stored=value.data)
        return _TensorView(self._table.Tensors(index), tensor)


class OperatorView(tflite.Operator):
    """What TVM's loop hands to a handler, with the `operator` that we decoded from it."""

    def __init__(self, table: tflite.Operator, operator: Operator) -> None:
        self.Init(table._tab.Bytes, table._tab.Pos)
        self.operator = operator

    def InputsAsNumpy(self) -> Array:
        return np.array(self.operator.inputs, np.int32)

    def OutputsAsNumpy(self) -> Array:
        return np.array(self.operator.outputs, np.int32)


def tvm_can_read(quantization: Quantization) -> bool:
    """TVM knows no blocks, and no zero points along an axis."""
    if quantization.block_shape:
        return False
    return quantization.per_tensor or not quantization.zero_points.any()


class _TensorView:
    def __init__(self, table: tflite.Tensor, tensor: Tensor) -> None:
        self._table = table
        self._tensor = tensor

    def __getattr__(self, name: str) -> object:
        return getattr(self._table, name)

    def Name(self) -> bytes:
        return self._tensor.name.encode()

    def Type(self) -> int:
        name = self._tensor.type
        if name not in dtypes.TYPE_NAMES:
            return self._table.Type()
        held = dtypes.held_as(name) if name in dtypes.SUB_BYTE_BITS else name
        return dtypes.TYPE_NAMES.index(held)

    def Shape(self, axis: int) -> int:
        return int(self._tensor.shape[axis])

    def ShapeLength(self) -> int:
        return len(self._tensor.shape)

    def ShapeAsNumpy(self) -> Array:
        return np.array(self._tensor.shape, np.int32)

    def Buffer(self) -> "_BufferView":
        return _BufferView(self._tensor.data)

    def Sparsity(self) -> None:
        return None

    def Quantization(self) -> "_QuantizationView | None":
        """LiteRT ignores these fields unless the tensor holds integers, and TVM would not.

        TVM's loop reads them for every output, so it is not shown those that it would fail on.
        """
        fields = self._tensor.quantization
        is_integer = self._tensor.type in (*dtypes.INTEGERS, *dtypes.SUB_BYTE_BITS)
        if fields is None or not is_integer or not tvm_can_read(fields):
            return None
        return _QuantizationView(fields)


@dataclass
class _BufferView:
    data: Array | None

    def DataAsNumpy(self) -> Array | int:
        if self.data is None:
            return 0
        return np.ascontiguousarray(self.data).reshape(-1).view(np.uint8)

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
