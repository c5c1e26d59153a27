"""The `outputs` argument: any tensors in place of a model's own outputs."""

import difflib
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

from tvm_tflite_ext.base.errors import InvalidModelError
from tvm_tflite_ext.model.entry import Entry, tensor_names
from tvm_tflite_ext.model.graph import Graph, Model, Operator

# A tensor's name, its name in the signature, or its index.
TensorKey: TypeAlias = str | int
Outputs: TypeAlias = Sequence[TensorKey]


def with_outputs(entries: Sequence[Entry], outputs: Outputs) -> Model:
    """The entries' model, without the operators that these outputs do not need.

    A name serves every signature that has such a tensor, and KEY/NAME serves one. An index counts
    in the first. A signature for which nothing is named keeps its outputs.
    """
    keys = _checked_keys(outputs)
    model = entries[0].model
    known = [_tensor_keys(entry, is_first=entry is entries[0]) for entry in entries]
    for key in keys:
        if not any(key in own for own in known):
            raise InvalidModelError(_unknown_key(key, entries[0].graph))
    graphs = list(model.graphs)
    for entry, own in zip(entries, known, strict=True):
        if chosen := tuple(own[key] for key in keys if key in own):
            graphs[entry.graph.index] = _ending_in(entry.graph, chosen)
    return replace(model, graphs=tuple(graphs))


def _checked_keys(outputs: object) -> list[TensorKey]:
    keys = [outputs] if isinstance(outputs, str | numbers.Integral) else outputs
    listed = list(keys) if isinstance(keys, Iterable) and not isinstance(keys, bytes) else []
    if listed and all(isinstance(key, str | numbers.Integral) for key in listed):
        return [key if isinstance(key, str) else int(key) for key in listed]
    raise InvalidModelError(f"outputs must list tensors' names or indices, not {outputs!r}")


def _tensor_keys(entry: Entry, is_first: bool) -> Mapping[TensorKey, int]:
    """A tensor's name wins over an alias, and that over a numeral."""
    indices = range(len(entry.graph.tensors))
    numerals = {str(index): index for index in indices}
    aliases = entry.signature.outputs if entry.signature else {}
    names = {name: index for name, index in aliases.items() if index in indices}
    names.update(zip(tensor_names(entry.graph), indices, strict=True))
    keys: dict[TensorKey, int] = {}
    keys.update((f"{entry.key}/{name}", index) for name, index in (numerals | names).items())
    if is_first:
        keys.update(zip(indices, indices, strict=True))
        keys.update(numerals.items())
    keys.update(names.items())
    return keys


def _unknown_key(key: TensorKey, graph: Graph) -> str:
    problem = f"outputs names {key!r}, but the model has no such tensor"
    nearest = difflib.get_close_matches(str(key), tensor_names(graph), n=3)
    if isinstance(key, str) and nearest:
        return f"{problem}; did you mean {' or '.join(map(repr, nearest))}?"
    return f"{problem}; `inspect` lists its {len(graph.tensors)}"


def _ending_in(graph: Graph, outputs: tuple[int, ...]) -> Graph:
    needed, kept = set(outputs), []
    for operator in reversed(graph.operators):
        if _has_effect(operator) or not needed.isdisjoint(operator.outputs):
            kept.append(operator)
            needed.update(operator.inputs)
    given = {*graph.inputs, *(index for operator in kept for index in operator.outputs)}
    for tensor in (graph.tensors[index] for index in outputs):
        if tensor.index not in given and not tensor.is_constant and not tensor.is_variable:
            raise InvalidModelError(f"outputs names {tensor.label}, which nothing writes")
    return replace(graph, operators=tuple(reversed(kept)), outputs=outputs)


def _has_effect(operator: Operator) -> bool:
    """Whether it may assign a variable, which a later run reads."""
    return not operator.outputs or bool(operator.called_graphs)
