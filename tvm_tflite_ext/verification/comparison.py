"""Comparing a compiled model with LiteRT, and finding the first operator that departs."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext import driver
from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.model.entry import Entry, choose_entry
from tvm_tflite_ext.model.graph import Graph, Model, Operator
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import TensorInfo
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.verification.reference import (
    Difference,
    Feed,
    difference,
    reference_tensors,
    require_litert,
    varied_input,
)

# By name or index, or in the model's order.
Inputs: TypeAlias = Mapping[str | int, ArrayLike] | Sequence[ArrayLike] | Array

# Operators that may follow a final softmax without making it any less final.
_TRANSPARENT = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")


@dataclass(frozen=True)
class TensorCheck:
    """The run in which a tensor was furthest from LiteRT's. For integers, `error` is in steps."""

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
    """True if the model equals LiteRT. `outputs` also has the logits before a final softmax."""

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
    target: object = "native",
    inputs: Inputs | None = None,
    input_shapes: InputShapes | None = None,
    *,
    runs: int = 3,
    signature: str | None = None,
    **options: Any,
) -> Verification:
    """Compile, run several times in a row and compare. `options` are `compile`'s keywords.

    Inputs that are not given vary from run to run.
    """
    if runs < 1:
        raise ExecutionError(f"runs must be at least 1, not {runs}")
    entry = choose_entry(read_model(model), signature, input_shapes)
    require_litert()

    def compiled(tensors: Sequence[int]) -> Package:
        variant = _with_outputs(entry, tensors)
        return driver.compile(variant, target, input_shapes, signature=signature, **options)

    # A further output changes fusion and the memory plan. So the outputs are checked on the very
    # code that `compile` gives, and inner tensors on a build of their own.
    package = compiled(entry.graph.outputs)
    executor = package.executor()
    feeds = _feeds(package, executor, inputs, runs)
    checks = _compare(entry, package, executor, entry.graph.outputs, feeds)

    def check_inner(tensors: Sequence[int]) -> list[TensorCheck]:
        inner = compiled(tensors)
        return _compare(entry, inner, inner.executor(), tensors, feeds)

    if logits := _logits(entry.graph):
        checks += check_inner(logits)
    is_equal = all(check.equal for check in checks)
    first_departure = None
    if not is_equal:
        suspects = check_inner(_computed_tensors(entry.graph)) + checks
        first_departure = next(check for check in suspects if not check.equal)
    return Verification(
        equal=is_equal,
        target=package.manifest.target,
        emulated=executor.is_emulated,
        runs=runs,
        outputs=tuple(checks),
        first_departure=first_departure,
    )


def _with_outputs(entry: Entry, tensors: Sequence[int]) -> Model:
    graphs = list(entry.model.graphs)
    graphs[entry.graph.index] = dataclasses.replace(entry.graph, outputs=tuple(tensors))
    return dataclasses.replace(entry.model, graphs=tuple(graphs))


def _feeds(package: Package, executor: Executor, inputs: Inputs | None, runs: int) -> list[Feed]:
    """The inputs of each run. They pass through the executor, which checks and converts them."""
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    given = inputs.items() if isinstance(inputs, Mapping) else list(enumerate(inputs or ()))
    generator = np.random.default_rng(0)
    feeds: list[Feed] = []
    for run in range(runs):
        for index, info in enumerate(package.inputs):
            executor.set_input(index, varied_input(info, generator, run))
        for key, array in given:
            executor.set_input(key, array)
        feeds.append([executor.get_input(index).numpy() for index in range(len(package.inputs))])
    return feeds


def _writers(graph: Graph) -> dict[int, Operator]:
    return {index: operator for operator in graph.operators for index in operator.outputs}


def _computed_tensors(graph: Graph) -> list[int]:
    return [i for i in _writers(graph) if graph.tensors[i].type not in dtypes.NON_NUMERIC]


def _logits(graph: Graph) -> list[int]:
    """A softmax saturates, and so can hide an error in what it is given."""
    writers = _writers(graph)
    found = []
    for index in graph.outputs:
        while index in writers and writers[index].name in _TRANSPARENT:
            index = writers[index].inputs[0]
        if index in writers and writers[index].name == "SOFTMAX":
            found.append(writers[index].inputs[0])
    return [i for i in dict.fromkeys(found) if i in writers and i not in graph.outputs]


def _computes_in_float(graph: Graph) -> bool:
    exact = (*_TRANSPARENT, "CAST")
    for index, writer in _writers(graph).items():
        may_round = writer.name not in exact and not writer.is_custom
        if may_round and dtypes.is_float(graph.tensors[index].type):
            return True
    return False


def _compare(
    entry: Entry,
    package: Package,
    executor: Executor,
    tensors: Sequence[int],
    feeds: Sequence[Feed],
) -> list[TensorCheck]:
    """`tensors` are the outputs of `package`, and `executor` has not run yet."""
    is_inner = tuple(tensors) != entry.graph.outputs
    wanted = reference_tensors(entry, "reference", tensors, feeds, is_inner)
    default = None
    if _computes_in_float(entry.graph):
        # These can only widen the tolerance, so a model that they cannot run is still checked.
        with suppress(ExecutionError):
            default = reference_tensors(entry, "default", tensors, feeds, is_inner)

    differences: list[list[Difference]] = [[] for _ in tensors]
    for run, feed in enumerate(feeds):
        for index, array in enumerate(feed):
            executor.set_input(index, array)
        executor.run()
        for position, theirs in enumerate(wanted[run]):
            ours = executor.get_output(position).numpy()
            their_default = default[run][position] if default else None
            differences[position].append(difference(ours, theirs, their_default))

    writers = _writers(entry.graph)
    return [
        _worst_run(info, writers.get(index), found)
        for info, index, found in zip(package.outputs, tensors, differences, strict=True)
    ]


def _worst_run(info: TensorInfo, writer: Operator | None, runs: list[Difference]) -> TensorCheck:
    worst = max(runs, key=lambda run: (not run.is_equal, run.error))
    return TensorCheck(
        name=info.name,
        dtype=info.dtype,
        equal=worst.is_equal,
        error=worst.error,
        tolerance=worst.tolerance,
        differing=worst.count,
        operator=writer.name if writer else None,
        operator_index=writer.index if writer else None,
    )
