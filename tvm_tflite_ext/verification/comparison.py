"""Comparing a compiled model with LiteRT, and finding the first operator that departs."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tvm_tflite_ext import driver
from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.model.entry import Entry, InputShapes, choose_entry
from tvm_tflite_ext.model.graph import Graph, Operator
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.verification.reference import (
    Difference,
    difference,
    reference_tensors,
    varied_input,
)

# Operators that may follow a final softmax without making it any less final.
_TRANSPARENT = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True)
class TensorCheck:
    """The run in which a tensor was furthest from LiteRT's. `error` is in steps for integers."""

    name: str
    dtype: str
    equal: bool
    error: float
    tolerance: float
    differing: int
    operator: str | None
    operator_index: int | None


@dataclass(frozen=True)
class Verification:
    """`outputs` also has the logits before a final softmax. It is true if the model equals LiteRT."""

    equal: bool
    target: str
    emulated: bool
    runs: int
    outputs: tuple[TensorCheck, ...]
    first_departure: TensorCheck | None

    def __bool__(self) -> bool:
        return self.equal


def verify(
    model: ModelSource,
    target: Any = "native",
    inputs: Mapping[Any, Any] | Sequence[Any] | None = None,
    input_shapes: InputShapes | None = None,
    *,
    runs: int = 3,
    signature: str | None = None,
    **options: Any,
) -> Verification:
    """Compile, run several times in a row and compare. Inputs that are not given vary. `options` are `compile`'s."""
    if runs < 1:
        raise ExecutionError(f"runs must be at least 1, not {runs}")
    entry = choose_entry(read_model(model), signature, input_shapes)

    def compiled(tensors: Sequence[int]) -> Package:
        graph = dataclasses.replace(entry.graph, outputs=tuple(tensors))
        graphs = tuple(graph if other is entry.graph else other for other in entry.model.graphs)
        return driver.compile(
            dataclasses.replace(entry.model, graphs=graphs),
            target,
            input_shapes,
            signature=signature,
            **options,
        )

    package = compiled(entry.graph.outputs)
    executor, generator, feeds = package.executor(), np.random.default_rng(0), []
    given = (
        inputs
        if isinstance(inputs, Mapping)
        else dict(enumerate([inputs] if isinstance(inputs, np.ndarray) else inputs or ()))
    )
    for run in range(runs):
        for key, array in [
            *enumerate(varied_input(info, generator, run) for info in package.inputs),
            *given.items(),
        ]:
            executor.set_input(key, array)
        feeds.append([executor.get_input(index).numpy() for index in range(len(package.inputs))])
    checks = _compare(entry, package, entry.graph.outputs, feeds)
    if logits := _logits(entry.graph):
        checks += _compare(entry, compiled(logits), logits, feeds)
    equal, first = all(check.equal for check in checks), None
    if not equal:
        computed = [
            i
            for op in entry.graph.operators
            for i in op.outputs
            if entry.graph.tensors[i].type not in dtypes.NON_NUMERIC
        ]
        suspects = _compare(entry, compiled(computed), computed, feeds) + checks
        first = next(check for check in suspects if not check.equal)
    return Verification(
        equal, package.manifest.target, executor.is_emulated, runs, tuple(checks), first
    )


def _writers(graph: Graph) -> dict[int, Operator]:
    return {index: operator for operator in graph.operators for index in operator.outputs}


def _logits(graph: Graph) -> list[int]:
    """A softmax saturates, and so can hide an error in what it is given."""
    writers, found = _writers(graph), []
    for index in graph.outputs:
        while index in writers and writers[index].name in _TRANSPARENT:
            index = writers[index].inputs[0]
        if index in writers and writers[index].name == "SOFTMAX":
            found.append(writers[index].inputs[0])
    return [
        index for index in dict.fromkeys(found) if index in writers and index not in graph.outputs
    ]


def _computes_in_float(graph: Graph) -> bool:
    exact = (*_TRANSPARENT, "CAST")
    return any(
        op.name not in exact and dtypes.is_float(graph.tensors[i].type)
        for op in graph.operators
        if not op.is_custom
        for i in op.outputs
    )


def _compare(
    entry: Entry, package: Package, tensors: Sequence[int], feeds: Sequence[Sequence[Array]]
) -> list[TensorCheck]:
    executor, writers, is_inner = (
        package.executor(),
        _writers(entry.graph),
        tuple(tensors) != entry.graph.outputs,
    )
    wanted = reference_tensors(entry, "reference", tensors, feeds, is_inner)
    default = (
        reference_tensors(entry, "default", tensors, feeds, is_inner)
        if _computes_in_float(entry.graph)
        else None
    )
    found: list[list[Difference]] = [[] for _ in tensors]
    for run, feed in enumerate(feeds):
        for index, array in enumerate(feed):
            executor.set_input(index, array)
        executor.run()
        for position, theirs in enumerate(wanted[run]):
            found[position].append(
                difference(
                    executor.get_output(position).numpy(),
                    theirs,
                    default and default[run][position],
                )
            )
    checks = []
    for info, index, differences in zip(package.outputs, tensors, found, strict=True):
        worst, writer = (
            max(differences, key=lambda d: (not d.is_equal, d.error)),
            writers.get(index),
        )
        origin = (writer.name, writer.index) if writer else (None, None)
        checks.append(
            TensorCheck(
                info.name,
                info.dtype,
                worst.is_equal,
                worst.error,
                worst.tolerance,
                worst.count,
                *origin,
            )
        )
    return checks
