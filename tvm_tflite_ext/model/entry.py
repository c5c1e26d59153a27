"""The subgraph to compile, with the names and shapes of its inputs and outputs."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import Error, InvalidModelError
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Graph, Model, Signature

InputShapes: TypeAlias = Mapping[Any, Sequence[int]]


def unique_names(names: Sequence[str], first: Sequence[int]) -> list[str]:
    """A distinct name for each tensor. Those listed in `first` have first claim to their own."""
    unique: dict[int, str] = {}
    claimed, declared = set(), set(names)
    for index in dict.fromkeys([*first, *range(len(names))]):
        name = names[index]
        if not name or name in claimed:
            name = f"{name or 'tensor'}_{index}"
            while name in declared or name in claimed:
                name += "_"
        claimed.add(name)
        unique[index] = name
    return [unique[index] for index in range(len(names))]


def tensor_names(graph: Graph) -> list[str]:
    return unique_names([tensor.name for tensor in graph.tensors], graph.inputs + graph.outputs)


@dataclass(frozen=True)
class Entry:
    model: Model
    graph: Graph
    signature: Signature | None
    input_shapes: tuple[Shape, ...]

    def aliases(self, tensor: int, is_input: bool) -> list[str]:
        """What the signature calls a tensor."""
        if self.signature is None:
            return []
        names = self.signature.inputs if is_input else self.signature.outputs
        return [name for name, index in names.items() if index == tensor]


def choose_entry(
    model: Model, signature: str | None = None, input_shapes: InputShapes | None = None
) -> Entry:
    if signature is None:
        chosen = next((s for s in model.signatures if s.graph == 0), None)
    else:
        chosen = next((s for s in model.signatures if s.key == signature), None)
        if chosen is None:
            raise InvalidModelError(
                f"no signature is named {signature!r}; there are {[s.key for s in model.signatures]}"
            )
    graph = model.graphs[chosen.graph if chosen else 0]
    if not graph.outputs:
        raise InvalidModelError("the model has no outputs")
    if not isinstance(input_shapes, Mapping | None):
        raise InvalidModelError("input_shapes must map input names or indices to shapes")
    all_names = tensor_names(graph)
    names = [all_names[i] for i in graph.inputs]
    aliases = {
        key: graph.inputs.index(i)
        for key, i in (chosen.inputs if chosen else {}).items()
        if i in graph.inputs
    }
    numbers = {str(i): i for i in range(len(names))}  # As a command line gives them.
    positions: dict[Any, int] = {
        **numbers,
        **aliases,
        **{key: i for i, name in enumerate(names) for key in (name, i)},
    }
    shapes = [graph.tensors[i].shape for i in graph.inputs]
    for key, shape in (input_shapes or {}).items():
        if key not in positions:
            raise InvalidModelError(
                f"input_shapes names {key!r}, but the model's inputs are {names}"
            )
        shapes[positions[key]] = _resized(shapes[positions[key]], shape, names[positions[key]])
    for name, shape in zip(names, shapes, strict=True):
        try:
            check_shape(shape)
        except Error as error:
            raise type(error)(f"input {name!r}: {error}; set its shape with input_shapes") from None
    return Entry(model, graph, chosen, tuple(shapes))


def _resized(default: Shape, wanted: Sequence[int | None], name: str) -> Shape:
    """None or a negative size keeps the file's default."""
    try:
        sizes = [-1 if size is None else operator.index(size) for size in wanted]
    except TypeError:
        raise InvalidModelError(
            f"the shape of input {name!r} must be a list of integers, not {wanted!r}"
        ) from None
    if min(sizes, default=0) < 0 and len(sizes) != len(default):
        raise InvalidModelError(
            f"shape {sizes} leaves a size open, but input {name!r} has rank {len(default)}"
        )
    return tuple(default[axis] if size < 0 else size for axis, size in enumerate(sizes))
