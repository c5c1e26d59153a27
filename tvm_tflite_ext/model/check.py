"""Rules that every graph obeys, whatever its operators."""

import math
from collections.abc import Iterator, Sequence

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import Error, InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.model.graph import Graph, Model


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > limits.RANK:
        raise UnsupportedModelError(f"rank {len(shape)} is above the limit of {limits.RANK}")
    if any(size < 0 for size in shape):
        raise InvalidModelError(f"shape {list(shape)} has a negative size")
    if math.prod(size or 1 for size in shape) > limits.TENSOR_ELEMENTS:
        raise UnsupportedModelError(
            f"shape {list(shape)} is above the limit of {limits.TENSOR_ELEMENTS} elements"
        )


def structural_problems(model: Model) -> list[Error]:
    if not model.graphs:
        return [InvalidModelError("the model has no subgraph")]
    messages = [
        message
        for graph in model.graphs
        for message in _dataflow_problems(graph, len(model.graphs))
    ]
    for signature in model.signatures:
        if signature.graph >= len(model.graphs):
            messages.append(
                f"signature {signature.key!r} names subgraph {signature.graph}, which does not exist"
            )
    return [InvalidModelError(message) for message in messages] or _nesting_problems(model)


def _dataflow_problems(graph: Graph, graph_count: int) -> Iterator[str]:
    count = len(graph.tensors)
    if strays := [i for i in (*graph.inputs, *graph.outputs) if not 0 <= i < count]:
        yield f"subgraph {graph.index} has tensor {strays[0]} as an input or output, but holds {count} tensors"
        return
    if len(set(graph.inputs)) < len(graph.inputs):
        yield f"subgraph {graph.index} lists one tensor as two inputs"
    given = {t.index for t in graph.tensors if t.data is not None or t.is_variable or 0 in t.shape}
    written = set(graph.inputs)
    for operator in graph.operators:
        label = graph.describe(operator)
        operands = (
            *(i for i in operator.inputs if i != -1),
            *operator.outputs,
            *operator.intermediates,
        )
        if strays := [i for i in operands if not 0 <= i < count]:
            yield f"{label}: it names tensor {strays[0]}, but the subgraph holds {count}"
            written.update(operator.outputs)
            continue
        for i in operator.inputs:
            if i != -1 and i not in given and i not in written:
                yield f"{label}: it reads tensor {i} ({graph.tensors[i].name!r}) before anything writes it"
        for i in operator.outputs:
            if i in written:
                yield f"{label}: it writes tensor {i} ({graph.tensors[i].name!r}), which is already defined"
            written.add(i)
        for called in operator.called_graphs:
            if not 0 <= called < graph_count:
                yield f"{label}: it calls subgraph {called}, but the file has {graph_count}"
    for i in graph.outputs:
        if i not in given and i not in written:
            yield f"nothing writes output tensor {i} ({graph.tensors[i].name!r}) of subgraph {graph.index}"


def _nesting_problems(model: Model) -> list[Error]:
    """Peel off, level by level, the subgraphs whose callees are all known to be finite."""
    calls = {
        graph.index: [i for op in graph.operators for i in op.called_graphs]
        for graph in model.graphs
    }
    expanded: dict[int, int] = {}
    for _ in range(limits.NESTING + 1):
        ready = [index for index, called in calls.items() if all(i in expanded for i in called)]
        if calls and not ready:
            return [
                InvalidModelError(
                    f"subgraphs call each other in a cycle, reached from subgraph {min(calls)}"
                )
            ]
        for index in ready:
            expanded[index] = len(model.graphs[index].operators) + sum(
                expanded[i] for i in calls.pop(index)
            )
    if calls:
        return [UnsupportedModelError(f"subgraphs nest deeper than the limit of {limits.NESTING}")]
    if max(expanded.values()) > limits.OPERATORS:
        return [
            UnsupportedModelError(
                f"subgraph calls expand to more than the limit of {limits.OPERATORS} operators"
            )
        ]
    return []
