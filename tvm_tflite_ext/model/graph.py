"""The decoded contents of a .tflite file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.narrow import NarrowData

# In place of a tensor's index, for an optional input that an operator lacks.
OMITTED = -1


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), per tensor, per slice along `axis`, or per block.

    With a `block_shape`, both arrays are float32 or float16 and have the tensor's rank, with one
    entry for each block; the last block of an axis may be short. `block_size` is set as well where
    the file gives only the length of a block along the last axis, which LiteRT runs otherwise.
    """

    scales: Array
    zero_points: Array
    axis: int = 0
    block_size: int = 0
    block_shape: FixedShape = ()

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1 and not self.block_shape


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor as the file declares it. The shape of a computed tensor may be wrong or empty.

    `unsupported` says why no operator can use it. Its data or quantization are then missing.
    """

    index: int
    name: str
    type: str
    shape: FixedShape
    quantization: Quantization | None = None
    stored: Array | NarrowData | None = None
    is_variable: bool = False
    # How the file stores it. `data` is always dense.
    is_sparse: bool = False
    # The axes whose size the file leaves open. `shape` has a default for them.
    open_axes: tuple[int, ...] = ()
    unsupported: str | None = None

    @property
    def is_constant(self) -> bool:
        return self.stored is not None

    @property
    def data(self) -> Array | None:
        """A constant's elements, each in a byte or more."""
        return self.stored.unpacked if isinstance(self.stored, NarrowData) else self.stored

    @property
    def label(self) -> str:
        """How messages name a tensor."""
        return f"tensor {self.index} ({self.name!r})"


@dataclass(frozen=True, eq=False)
class Operator:
    """`name` is the builtin's name or the custom code.

    `unsupported` says why it must not be converted, by anyone: the file says something about it
    that is unknown here, or about one of its tensors. Its options may then be missing.
    """

    index: int
    name: str
    is_custom: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    custom_options: bytes
    unsupported: str | None = None

    @property
    def tensors(self) -> list[int]:
        """Every tensor that it names."""
        present = [index for index in self.inputs if index != OMITTED]
        return [*present, *self.outputs, *self.intermediates]

    @property
    def called_graphs(self) -> list[int]:
        keys = [key for key in self.options if key.endswith(("subgraph_index", "subgraph"))]
        branches = self.options.get("branch_subgraph_indices", ())
        return [*(self.options[key] for key in keys), *branches]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """One subgraph. `inputs` and `outputs` are indices into its `tensors`."""

    index: int
    tensors: Sequence[Tensor]
    operators: Sequence[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def describe(self, operator: Operator) -> str:
        """How messages name an operator."""
        name = repr(operator.name) if operator.is_custom else operator.name
        place = f"operator {operator.index}"
        if self.index:
            place += f" of subgraph {self.index}"
        if operator.outputs and 0 <= operator.outputs[0] < len(self.tensors):
            place += f", output {self.tensors[operator.outputs[0]].name!r}"
        return f"{name} ({place})"


class Signature(NamedTuple):
    """Names for the inputs and outputs of one subgraph, as maps from name to tensor index."""

    key: str
    graph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A file's bytes, and what they say."""

    content: Content
    graphs: tuple[Graph, ...]
    signatures: tuple[Signature, ...]
    # The flatbuffer that `metadata.py` reads, if the file has one.
    metadata: bytes = b""
    # The name of its file, if it came from one.
    name: str = ""
    # The files beside it that hold weights, by the names that the model gives them.
    weight_files: Mapping[str, Content] = field(default_factory=dict)


def reachable_graphs(model: Model, starts: Iterable[int]) -> list[Graph]:
    """The subgraphs with these indices, and all that they call."""
    seen = dict.fromkeys(starts)
    graphs = [model.graphs[index] for index in seen]
    for graph in graphs:
        for operator in graph.operators:
            new = dict.fromkeys(index for index in operator.called_graphs if index not in seen)
            seen |= new
            graphs += [model.graphs[index] for index in new]
    return graphs
