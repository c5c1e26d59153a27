"""Filling the cache ahead of time with what an interpreter will look for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.compat.litert.compiling import compile_signatures
from tvm_tflite_ext.compat.litert.description import inner_tensors
from tvm_tflite_ext.compat.litert.grouping import compiled_together
from tvm_tflite_ext.compat.litert.packages import Packages, input_key
from tvm_tflite_ext.compat.litert.ranges import Ranges
from tvm_tflite_ext.model.entry import input_keys
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.input_shapes import InputShapes, parse_shapes
from tvm_tflite_ext.model.signatures import by_signature

ALL_TENSORS = "all"
_REFUSALS = (InvalidModelError, UnsupportedModelError)


def add_to_cache(
    model: Model,
    input_shapes: InputShapes | None,
    inner: Collection[int] | str,
    precision: str,
    **target_options: Any,
) -> None:
    """`inner` is ALL_TENSORS, or the indices of inner tensors in the first subgraph."""
    packages = Packages(model, precision)
    shapes = _shapes_by_key(packages, input_shapes)
    kept = {key: _kept(packages, key, inner) for key in packages.graphs}

    def compile_together(keys: Sequence[str], **options: Any) -> None:
        own_shapes = {name: shape for key in keys for name, shape in shapes[key].items()}
        compile_signatures(
            packages, {key: kept[key] for key in keys}, own_shapes, **target_options, **options
        )

    refusals = {}

    def compiles_alone(key: str) -> bool:
        try:
            compile_together([key])
        except _REFUSALS as error:
            refusals[key] = error
        return key not in refusals

    for keys in compiled_together(model):
        try:
            compile_together(keys, cache="ship")
        except _REFUSALS as error:
            if len(keys) == 1:
                refusals[keys[0]] = error
            elif others := list(filter(compiles_alone, keys)):
                compile_together(others, cache="ship")
    if len(refusals) == len(packages.graphs):
        raise next(iter(refusals.values()))
    for key, refusal in refusals.items():
        warn_caller(f"signature {key!r} is not added: {refusal}")


def _shapes_by_key(packages: Packages, input_shapes: InputShapes | None) -> Mapping[str, Ranges]:
    """Give each signature its own shapes, under names that serve no other."""
    model, keys = packages.model, list(packages.graphs)
    signatures = [key or None for key in keys]
    given = by_signature(model, signatures, parse_shapes(input_shapes), "input_shapes")
    shapes: dict[str, dict[str, Any]] = {key: {} for key in keys}
    for key, own in zip(keys, given, strict=True):
        positions = input_keys(model, key or None)
        for name, shape in own.items():
            # The compiler tells of an unknown name.
            shapes[key][input_key(key, positions[name]) if name in positions else str(name)] = shape
    return shapes


def _kept(packages: Packages, key: str, inner: Collection[int] | str) -> frozenset[int]:
    graph = packages.graphs[key]
    if isinstance(inner, str):
        return inner_tensors(graph)
    if graph.index != 0:
        return frozenset()
    if unknown := set(inner) - inner_tensors(graph):
        raise InvalidModelError(f"tensor {min(unknown)} is no inner tensor; `inspect` lists them")
    return frozenset(inner)
