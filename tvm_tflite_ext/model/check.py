"""Rules that every graph obeys, whatever its operators."""

from collections.abc import Iterator, Sequence

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import Error, InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.sizes import Size, capacity, highest, product
from tvm_tflite_ext.model.graph import OMITTED, Graph, Model, Operator, Tensor


def check_shape(shape: Sequence[Size], most: int = limits.TENSOR_ELEMENTS) -> None:
    if len(shape) > limits.RANK:
        raise UnsupportedModelError(f"rank {len(shape)} is above the limit of {limits.RANK}")
    if any(highest(size) < 0 for size in shape):
        raise InvalidModelError(f"shape {list(shape)} has a negative size")
    if capacity(product(size or 1 for size in shape)) > most:
        raise UnsupportedModelError(
            f"shape {list(shape)} is above the limit of {limits.TENSOR_ELEMENTS} elements"
        )


def structural_problems(model: Model) -> list[Error]:
    if not model.graphs:
        return [InvalidModelError("the model has no subgraph")]
    graph_count = len(model.graphs)
    messages: list[str] = []
    for graph in model.graphs:
        messages += _dataflow_problems(graph, graph_count)
    for signature in model.signatures:
        if signature.graph >= graph_count:
            key, index = signature.key, signature.graph
            messages.append(f"signature {key!r} names subgraph {index}, which does not exist")
    if messages:
        return [InvalidModelError(message) for message in messages]
    problems = _nesting_problems(model)
    for graph in model.graphs:
        problems += _unsupported_ends(graph)
    return problems


def _first_stray(indices: Sequence[int], count: int) -> int | None:
    return next((index for index in indices if not 0 <= index < count), None)


def _needs_no_writer(tensor: Tensor) -> bool:
    may_be_constant = tensor.is_constant or tensor.unsupported is not None
    return may_be_constant or tensor.is_variable or 0 in tensor.shape


def _dataflow_problems(graph: Graph, graph_count: int) -> Iterator[str]:
    count = len(graph.tensors)
    place = f"subgraph {graph.index}"
    stray = _first_stray(graph.inputs + graph.outputs, count)
    if stray is not None:
        yield f"{place} has tensor {stray} as an input or output, but holds {count} tensors"
        return
    if len(set(graph.inputs)) < len(graph.inputs):
        yield f"{place} lists one tensor as two inputs"
    written = set(graph.inputs)
    for operator in graph.operators:
        for problem in _operator_problems(operator, graph, graph_count, written):
            yield f"{graph.describe(operator)}: {problem}"
    for index in graph.outputs:
        tensor = graph.tensors[index]
        if index not in written and not _needs_no_writer(tensor):
            yield f"nothing writes output {tensor.label} of {place}"


def _operator_problems(
    operator: Operator, graph: Graph, graph_count: int, written: set[int]
) -> Iterator[str]:
    """Adds the operator's outputs to `written`."""
    tensors = graph.tensors
    stray = _first_stray(operator.tensors, len(tensors))
    if stray is not None:
        yield f"it names tensor {stray}, but the subgraph holds {len(tensors)}"
        written.update(operator.outputs)
        return
    for index in operator.inputs:
        if index != OMITTED and index not in written and not _needs_no_writer(tensors[index]):
            yield f"it reads {tensors[index].label} before anything writes it"
    for index in operator.outputs:
        if index in written:
            yield f"it writes {tensors[index].label}, which is already defined"
        written.add(index)
    for called in operator.called_graphs:
        if not 0 <= called < graph_count:
            yield f"it calls subgraph {called}, but the file has {graph_count}"


def _unsupported_ends(graph: Graph) -> Iterator[Error]:
    """An unsupported tensor is reported by its operators. An input or output may have none."""
    used = {index for operator in graph.operators for index in operator.tensors}
    for index in sorted({*graph.inputs, *graph.outputs} - used):
        tensor = graph.tensors[index]
        if tensor.unsupported:
            yield UnsupportedModelError(f"{tensor.label}: {tensor.unsupported}")


def _nesting_problems(model: Model) -> list[Error]:
    """Peel off, level by level, the subgraphs whose callees are all known to be finite."""
    pending = {graph.index: _callees(graph) for graph in model.graphs}
    # How many operators each peeled subgraph has, with those of its callees.
    sizes: dict[int, int] = {}
    for _ in range(limits.NESTING + 1):
        ready = [index for index, callees in pending.items() if sizes.keys() >= set(callees)]
        if pending and not ready:
            message = f"subgraphs call each other in a cycle, reached from subgraph {min(pending)}"
            return [InvalidModelError(message)]
        for index in ready:
            called = sum(sizes[callee] for callee in pending.pop(index))
            sizes[index] = len(model.graphs[index].operators) + called
    if pending:
        return [UnsupportedModelError(f"subgraphs nest deeper than the limit of {limits.NESTING}")]
    if max(sizes.values()) > limits.OPERATORS:
        message = f"subgraph calls expand to more than the limit of {limits.OPERATORS} operators"
        return [UnsupportedModelError(message)]
    return []


def _callees(graph: Graph) -> list[int]:
    return [index for operator in graph.operators for index in operator.called_graphs]
