"""Which constants a part of a model reads, and how large they are."""

from collections.abc import Iterable, Iterator

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.graph import Graph, Model, Tensor


def weight_bytes(entries: Iterable[Entry]) -> int:
    """Estimate the size of a package's weights, before it is compiled."""
    sizes: dict[int, int] = {}
    for entry in entries:
        sizes |= weights_of(entry.model, entry.graph)
    return sum(sizes.values())


def weights_of(model: Model, graph: Graph) -> dict[int, int]:
    """Map the address of each constant that a subgraph reads to its bytes at the stored width."""
    sizes = {}
    for tensor in _operands(model, graph, visited=set()):
        if tensor.data is not None:
            bits = dtypes.SUB_BYTE_BITS.get(tensor.type, 8 * tensor.data.itemsize)
            sizes[tensor.data.ctypes.data] = tensor.data.size * bits // 8
    return sizes


def _operands(model: Model, graph: Graph, visited: set[int]) -> Iterator[Tensor]:
    visited.add(graph.index)
    for operator in graph.operators:
        yield from (graph.tensors[index] for index in operator.tensors)
        for index in operator.called_graphs:
            if index not in visited:
                yield from _operands(model, model.graphs[index], visited)
