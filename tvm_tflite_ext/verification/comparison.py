"""Comparing a compiled model with LiteRT, and finding the first operator that departs."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tvm_tflite_ext import driver
from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.bridge.carry import Carried, Links, with_carry
from tvm_tflite_ext.model.entry import Entry, tensor_names
from tvm_tflite_ext.model.graph import Graph, Model, Operator
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.outputs import Outputs
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.model.signatures import Carry, Signatures, select
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import TensorInfo
from tvm_tflite_ext.runtime.package import Package
from tvm_tflite_ext.verification.inputs import Domain
from tvm_tflite_ext.verification.inspection import inspect
from tvm_tflite_ext.verification.reference import (
    Difference,
    RefusedRunError,
    Request,
    difference,
    half_difference,
    half_type_of_reference,
    reference_tensors,
    require_reference,
)
from tvm_tflite_ext.verification.trials import Inputs, Trial, trials_for

# Operators that may follow a final softmax without making it any less final.
_TRANSPARENT = ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")
# Where LiteRT refuses the inputs that were made up, they are drawn from the next of these.
_DOMAINS = (Domain.ANY, Domain.POSITIVE, Domain.FIRST_INDEX)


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
    signature: str = ""
    # Those of that run's inputs that vary, by name.
    sizes: dict[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Verification:
    """True if the model equals LiteRT.

    `outputs` also has the carried ones, and the logits before a final softmax. `runs` counts those
    of all signatures at all `sizes`.
    """

    equal: bool
    target: str
    emulated: bool
    runs: int
    outputs: tuple[TensorCheck, ...]
    first_departure: TensorCheck | None
    sizes: tuple[dict[str, int], ...] = field(default=(), hash=False)
    # With 16-bit products, a float's error and its tolerance are root mean squares.
    half_type: str | None = None

    def __bool__(self) -> bool:
        return self.equal


def verify(
    model: ModelSource,
    target: object = "native",
    inputs: Inputs | None = None,
    input_shapes: InputShapes | None = None,
    *,
    runs: int = 3,
    part: str | None = None,
    signature: str | None = None,
    signatures: Signatures | None = None,
    carry: Carry | None = None,
    max_elements: int | None = None,
    outputs: Outputs | None = None,
    **options: Any,
) -> Verification:
    """Compile, run several times in a row and compare. `options` are `compile`'s keywords.

    Inputs that are not given vary from run to run, and so do their sizes.
    """
    if runs < 1:
        raise ExecutionError(f"runs must be at least 1, not {runs}")
    arguments = input_shapes, signature, signatures, carry, max_elements, outputs
    entries = select(read_model(model, part), *arguments).entries
    checked = entries[0].model
    require_reference(entries)
    choice: dict[str, Any] = {
        "signature": signature,
        "signatures": signatures,
        "max_elements": max_elements,
    }

    def compiled(variant: Model) -> Package:
        return driver.compile(variant, target, input_shapes, carry=carry, **choice, **options)

    # A further output changes fusion and the memory plan. So the outputs are checked on the very
    # code that `compile` gives, and inner tensors on a build of their own.
    package = compiled(checked)
    executor = package.executor()
    whole = inspect(checked, input_shapes, **choice).selected if carry else package.signatures
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # `compile` has given them.
        carried = with_carry(whole, carry or {})

    half_type = package.manifest.half_type or half_type_of_reference(checked)
    refusals = []
    for domain in _DOMAINS:
        trials = trials_for(entries, package.signatures, executor, inputs, runs, domain)
        comparison = _Comparison(entries, carried, trials, is_half=half_type is not None)
        try:
            checks = comparison.of_outputs(package, executor, are_inner=outputs is not None)
            break
        except RefusedRunError as refusal:
            refusals.append(str(refusal))
    else:
        remedy = "" if inputs is not None else "; the inputs were made up, so give valid ones"
        raise ExecutionError(refusals[0] + remedy)

    def check_inner(chosen_in: Callable[[Graph], list[int]]) -> list[TensorCheck]:
        tensors = [chosen_in(entry.graph) for entry in entries]
        if not any(tensors):
            return []
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            inner = compiled(_with_outputs(entries, tensors))
        return comparison.of_inner(inner, tensors)

    checks += check_inner(_logits)
    is_equal = all(check.equal for check in checks)
    first_departure = None
    if not is_equal:
        suspects = check_inner(_computed_tensors) + checks
        first_departure = next(check for check in suspects if not check.equal)
    sizes = {tuple(trial.sizes.items()): trial.sizes for trial in trials if trial.sizes}
    return Verification(
        equal=is_equal,
        target=package.manifest.target,
        emulated=executor.is_emulated,
        runs=len(trials),
        outputs=tuple(checks),
        first_departure=first_departure,
        sizes=tuple(sizes.values()),
        half_type=half_type,
    )


def _with_outputs(entries: Sequence[Entry], tensors: Sequence[Sequence[int]]) -> Model:
    """Each entry's `tensors` follow its own outputs, which may be carried."""
    graphs = list(entries[0].model.graphs)
    for entry, added in zip(entries, tensors, strict=True):
        outputs = (*entry.graph.outputs, *added)
        graphs[entry.graph.index] = dataclasses.replace(entry.graph, outputs=outputs)
    return dataclasses.replace(entries[0].model, graphs=tuple(graphs))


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


class _Outcome(NamedTuple):
    difference: Difference
    dtype: str
    trial: Trial


@dataclass(frozen=True)
class _Comparison:
    """The same trials on LiteRT and on a package."""

    entries: Sequence[Entry]
    carried: Carried
    trials: Sequence[Trial]
    is_half: bool

    def of_outputs(
        self, package: Package, executor: Executor, are_inner: bool
    ) -> list[TensorCheck]:
        """`executor` has not run yet."""
        tensors = [entry.graph.outputs for entry in self.entries]
        return self._compare(package, executor, tensors, are_inner)

    def of_inner(self, package: Package, tensors: Sequence[Sequence[int]]) -> list[TensorCheck]:
        """`tensors` are the last outputs of each of the package's signatures."""
        return self._compare(package, package.executor(), tensors, is_inner=True)

    def _compare(
        self, package: Package, executor: Executor, tensors: Sequence[Sequence[int]], is_inner: bool
    ) -> list[TensorCheck]:
        requests = [self._request(trial, tensors[trial.position]) for trial in self.trials]
        arguments = requests, is_inner, self.carried.states
        wanted = reference_tensors(self.entries[0], "reference", *arguments)
        default = None
        if any(_computes_in_float(entry.graph) for entry in self.entries):
            # These can only widen the tolerance, so a model that they cannot run is still checked.
            with suppress(ExecutionError):
                default = reference_tensors(self.entries[0], "default", *arguments)

        measure = half_difference if self.is_half else difference
        outcomes: list[list[list[_Outcome]]] = [[[] for _ in chosen] for chosen in tensors]
        for number, trial in enumerate(self.trials):
            outputs = _run(package, executor, trial, self.carried.links[trial.position])
            chosen = outputs[len(outputs) - len(wanted[number]) :]
            for place, (info, ours) in enumerate(chosen):
                their_default = default[number][place] if default else None
                gap = measure(ours, wanted[number][place], their_default)
                outcomes[trial.position][place].append(_Outcome(gap, info.dtype, trial))
        return [
            check
            for each in zip(self.entries, tensors, outcomes, strict=True)
            for check in _worst_runs(*each)
        ]

    def _request(self, trial: Trial, tensors: Sequence[int]) -> Request:
        entry = self.entries[trial.position]
        facts = [f"{name}={size}" for name, size in trial.sizes.items()]
        if len(self.entries) > 1:
            facts.insert(0, f"signature {entry.key!r}")
        context = f" ({', '.join(facts)})" if facts else ""
        links = self.carried.links[trial.position]
        return Request(entry.graph, trial.inputs, tensors, links, context)


def _run(
    package: Package, executor: Executor, trial: Trial, links: Links
) -> list[tuple[TensorInfo, Array]]:
    """All outputs, with the carried ones in their places."""
    signature = package.signatures[trial.position]
    runner = executor.signature(signature.key)
    for index, array in enumerate(trial.inputs):
        runner.set_input(index, array)
    runner.run()
    outputs = [(info, runner.get_output(at).numpy()) for at, info in enumerate(signature.outputs)]
    states = {info.name: info for info in package.states}
    for name, position in sorted(links.writes.items(), key=lambda write: write[1]):
        outputs.insert(position, (states[name], runner.get_state(name).numpy()))
    return outputs


def _worst_runs(
    entry: Entry, tensors: Sequence[int], outcomes: Sequence[Sequence[_Outcome]]
) -> Iterator[TensorCheck]:
    names, writers = tensor_names(entry.graph), _writers(entry.graph)
    for index, runs in zip(tensors, outcomes, strict=True):
        worst = max(runs, key=lambda run: (not run.difference.is_equal, run.difference.error))
        writer = writers.get(index)
        yield TensorCheck(
            name=names[index],
            dtype=worst.dtype,
            equal=worst.difference.is_equal,
            error=worst.difference.error,
            tolerance=worst.difference.tolerance,
            differing=worst.difference.count,
            operator=writer.name if writer else None,
            operator_index=writer.index if writer else None,
            signature=entry.key,
            sizes=worst.trial.sizes,
        )
