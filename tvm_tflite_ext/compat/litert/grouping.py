"""Which of a model's signatures are compiled into one package."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

from tvm_tflite_ext.model.graph import Graph, Model
from tvm_tflite_ext.model.weights import weights_of

_T = TypeVar("_T")

# Below this, a second copy costs less than compiling a signature that may never run.
_LEAST_SHARED_BYTES = 1 << 20


def graphs_by_key(model: Model) -> dict[str, Graph]:
    """The subgraphs that a program can run, in order. The first has the key "" if it has none."""
    keys = {0: ""} | {signature.graph: signature.key for signature in reversed(model.signatures)}
    return {keys[index]: model.graphs[index] for index in sorted(keys)}


def compiled_together(model: Model) -> list[list[str]]:
    """Sort the keys into groups that share variables, or weights that a package stores once."""
    graphs = graphs_by_key(model)
    if len(graphs) == 1:
        return [list(graphs)]
    from tvm_tflite_ext.model.variables import usage_of  # Most models start without it.

    variables = {key: set(usage_of(model, graph).named) for key, graph in graphs.items()}
    weights = {key: weights_of(model, graph) for key, graph in graphs.items()}

    def are_linked(first: str, second: str) -> bool:
        if not first or not second:  # A package names its signatures.
            return False
        if variables[first] & variables[second]:
            return True
        if _cannot_compile(graphs[first]) or _cannot_compile(graphs[second]):
            return False
        shared = weights[first].keys() & weights[second].keys()
        return sum(weights[first][address] for address in shared) >= _LEAST_SHARED_BYTES

    groups = _connected(list(graphs), are_linked)
    return [sorted(group, key=lambda key: graphs[key].index) for group in groups]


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
