"""The decoded contents of a .tflite file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tvm_tflite_ext.base.dtypes import Array, Shape


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = scale * (stored - zero_point), per tensor, per slice along `axis`, or per block of the last axis."""

    scales: Array
    zero_points: Array
    axis: int = 0
    block_size: int = 0

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1 and not self.block_size


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor as the file declares it. The shape of a computed tensor may be wrong or empty."""

    index: int
    name: str
    type: str
    shape: Shape
    quantization: Quantization | None = None
    data: Array | None = None
    is_variable: bool = False


@dataclass(frozen=True, eq=False)
class Operator:
    """`name` is the builtin's name or the custom code. An omitted input is -1."""

    index: int
    name: str
    is_custom: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: Mapping[str, Any]
    custom_options: bytes

    @property
    def called_graphs(self) -> list[int]:
        single = [
            value
            for key, value in self.options.items()
            if key.endswith(("subgraph_index", "subgraph"))
        ]
        return [*single, *self.options.get("branch_subgraph_indices", ())]


@dataclass(frozen=True, eq=False)
class Graph:
    index: int
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def describe(self, operator: Operator) -> str:
        """How messages name an operator."""
        name = repr(operator.name) if operator.is_custom else operator.name
        where = f" of subgraph {self.index}" if self.index else ""
        outputs = [self.tensors[i].name for i in operator.outputs[:1] if 0 <= i < len(self.tensors)]
        return f"{name} (operator {operator.index}{where}{''.join(f', output {text!r}' for text in outputs)})"


@dataclass(frozen=True)
class Signature:
    """Names for the inputs and outputs of one subgraph, as maps from name to tensor index."""

    key: str
    graph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True, eq=False)
class Model:
    content: bytes = field(repr=False)
    graphs: tuple[Graph, ...]
    signatures: tuple[Signature, ...]
