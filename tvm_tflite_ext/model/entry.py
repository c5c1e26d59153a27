"""The subgraph to compile, with the names and shapes of its inputs and outputs."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.errors import Error, InvalidModelError, TargetError
from tvm_tflite_ext.model.check import check_shape
from tvm_tflite_ext.model.graph import Graph, Model, Signature
from tvm_tflite_ext.model.input_shapes import InputKey, InputShapes, WantedShape, parse_shapes


def unique_names(names: Sequence[str], first: Sequence[int]) -> list[str]:
    """A distinct name for each tensor. Those listed in `first` have first claim to their own."""
    unique: dict[int, str] = {}
    declared = set(names)
    claimed: set[str] = set()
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
    """A subgraph that a user runs, as opposed to the body of a loop or a branch."""

    model: Model
    graph: Graph
    signature: Signature | None
    # Each size is a number or one symbol.
    input_shapes: tuple[Shape, ...]
    # Bounds a tensor that nothing else bounds. Under TVM's own VM, nothing has to.
    max_elements: int | None = None

    @property
    def key(self) -> str:
        return self.signature.key if self.signature else ""

    def aliases(self, tensor: int, is_input: bool) -> list[str]:
        """What the signature calls a tensor."""
        if self.signature is None:
            return []
        names = self.signature.inputs if is_input else self.signature.outputs
        return [name for name, index in names.items() if index == tensor]


def choose_entry(
    model: Model,
    signature: str | None = None,
    input_shapes: InputShapes | None = None,
    max_elements: int | None = None,
) -> Entry:
    chosen = _find_signature(model, signature)
    graph = model.graphs[chosen.graph if chosen else 0]
    if not graph.outputs:
        raise InvalidModelError("the model has no outputs")
    shapes = _input_shapes(graph, chosen, parse_shapes(input_shapes))
    return Entry(model, graph, chosen, shapes, _checked_limit(max_elements))


def _checked_limit(max_elements: object) -> int | None:
    if max_elements is None:
        return None
    most = limits.TENSOR_ELEMENTS
    if isinstance(max_elements, numbers.Integral) and 1 <= int(max_elements) <= most:
        return int(max_elements)
    raise TargetError(f"max_elements must be an integer from 1 to {most}, not {max_elements!r}")


def input_keys(model: Model, signature: str | None) -> Mapping[InputKey, int]:
    """Map all that `input_shapes` may call a signature's inputs to their positions."""
    chosen = _find_signature(model, signature)
    graph = model.graphs[chosen.graph if chosen else 0]
    names = tensor_names(graph)
    return _input_positions(graph, chosen, [names[index] for index in graph.inputs])


def _find_signature(model: Model, key: str | None) -> Signature | None:
    """Find a signature by its key. No key means that of the first subgraph, if it has one."""
    if key is None:
        return next((signature for signature in model.signatures if signature.graph == 0), None)
    keys = [signature.key for signature in model.signatures]
    if key not in keys:
        raise InvalidModelError(f"no signature is named {key!r}; there are {keys}")
    return model.signatures[keys.index(key)]


def _input_shapes(
    graph: Graph, signature: Signature | None, wanted: Mapping[InputKey, WantedShape]
) -> tuple[Shape, ...]:
    all_names = tensor_names(graph)
    names = [all_names[index] for index in graph.inputs]
    positions = _input_positions(graph, signature, names)
    shapes: list[Shape] = [graph.tensors[index].shape for index in graph.inputs]
    for key, shape in wanted.items():
        if key not in positions:
            message = f"input_shapes names {key!r}, but the model's inputs are {names}"
            raise InvalidModelError(message)
        position = positions[key]
        shapes[position] = _resized(shapes[position], shape, names[position])
    for name, shape in zip(names, shapes, strict=True):
        try:
            check_shape(shape)
        except Error as error:
            raise type(error)(f"input {name!r}: {error}; set its shape with input_shapes") from None
    return tuple(shapes)


def _input_positions(
    graph: Graph, signature: Signature | None, names: Sequence[str]
) -> dict[InputKey, int]:
    """Every key for an input. A tensor's name wins over an alias, and that over a numeral."""
    positions: dict[InputKey, int] = {}
    for position in range(len(names)):
        positions[position] = position
        positions[str(position)] = position  # As a command line gives it.
    aliases = signature.inputs if signature else {}
    for alias, index in aliases.items():
        if index in graph.inputs:
            positions[alias] = graph.inputs.index(index)
    for position, name in enumerate(names):
        positions[name] = position
    return positions


def _resized(default: Shape, wanted: WantedShape, name: str) -> Shape:
    if None in wanted and len(wanted) != len(default):
        sizes = [-1 if size is None else size for size in wanted]
        message = f"shape {sizes} leaves a size open, but input {name!r} has rank {len(default)}"
        raise InvalidModelError(message)
    return tuple(default[axis] if size is None else size for axis, size in enumerate(wanted))
