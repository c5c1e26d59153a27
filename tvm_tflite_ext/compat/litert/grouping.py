"""Which of a model's signatures are compiled into one package."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from tvm_tflite_ext.model.graph import Graph, Model
from tvm_tflite_ext.model.variables import usage_of
from tvm_tflite_ext.model.weights import weights_of

_T = TypeVar("_T")

# Below this, a second copy costs less than compiling a signature that may never run.
_LEAST_SHARED_BYTES = 1 << 20


def compiled_together(model: Model, indices: Sequence[int]) -> list[list[list[int]]]:
    """Sort subgraphs into groups, and each group into parts.

    The subgraphs of a part share variables, so they must be compiled together. The parts of a group
    share weights, of which one package holds one copy.
    """
    graphs = {index: model.graphs[index] for index in indices}
    variables = {index: set(usage_of(model, graph).named) for index, graph in graphs.items()}
    weights = {index: weights_of(model, graph) for index, graph in graphs.items()}

    def share_variables(first: int, second: int) -> bool:
        return bool(variables[first] & variables[second])

    def share_weights(first: list[int], second: list[int]) -> bool:
        if any(_cannot_compile(graphs[index]) for index in (*first, *second)):
            return False
        pairs = itertools.product(first, second)
        return any(shared_bytes(*pair) >= _LEAST_SHARED_BYTES for pair in pairs)

    def shared_bytes(first: int, second: int) -> int:
        return sum(size for key, size in weights[first].items() if key in weights[second])

    parts = [sorted(part) for part in _connected(indices, share_variables)]
    return _connected(parts, share_weights)


def _cannot_compile(graph: Graph) -> bool:
    """Whether that is plain without trying, as for a training signature with Flex operators."""
    return any(each.unsupported or each.name.startswith("Flex") for each in graph.operators)


def _connected(items: Sequence[_T], are_linked: Callable[[_T, _T], bool]) -> list[list[_T]]:
    """Split the items into the smallest sets that no link leaves."""
    sets: list[list[_T]] = []
    for item in items:
        linked = [each for each in sets if any(are_linked(item, other) for other in each)]
        sets = [each for each in sets if each not in linked]
        sets.append([*itertools.chain(*linked), item])
    return sets
