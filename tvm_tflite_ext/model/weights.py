"""Which constants a part of a model reads, how large they are, and letting go of them."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from tvm_tflite_ext.model.graph import Graph, Model, Tensor
from tvm_tflite_ext.model.narrow import NarrowData
from tvm_tflite_ext.model.spilling import release_pages, release_spilled_pages

if TYPE_CHECKING:
    from tvm_tflite_ext.model.entry import Entry


def weight_bytes(entries: Iterable["Entry"]) -> int:
    """Estimate the size of a package's weights, before it is compiled."""
    sizes: dict[int, int] = {}
    for entry in entries:
        sizes |= weights_of(entry.model, entry.graph)
    return sum(sizes.values())


def release_weights(model: Model) -> None:
    """Take the weights that have been read out of resident memory. They can be read again."""
    for content in (model.content, *model.weight_files.values()):
        release_pages(content)
    release_spilled_pages()


def weights_of(model: Model, graph: Graph) -> dict[int, int]:
    """Map the address of each constant that a subgraph reads to its bytes at the stored width."""
    sizes = {}
    for tensor in _operands(model, graph, visited=set()):
        stored = tensor.stored.raw if isinstance(tensor.stored, NarrowData) else tensor.stored
        if stored is not None:
            sizes[stored.ctypes.data] = stored.nbytes
    return sizes


def _operands(model: Model, graph: Graph, visited: set[int]) -> Iterator[Tensor]:
    visited.add(graph.index)
    for operator in graph.operators:
        yield from (graph.tensors[index] for index in operator.tensors)
        for index in operator.called_graphs:
            if index not in visited:
                yield from _operands(model, model.graphs[index], visited)
