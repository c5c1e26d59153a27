"""What a verification runs: which signatures, at which sizes, on which inputs."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Symbol, symbols_in
from tvm_tflite_ext.model.entry import Entry, tensor_names
from tvm_tflite_ext.model.input_shapes import InputKey
from tvm_tflite_ext.model.signatures import by_signature
from tvm_tflite_ext.model.variables import running_order
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.input_shapes import shape_at, sizes_of
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.npz import set_given
from tvm_tflite_ext.verification.inputs import Domain, domains_in, varied_input

# By name or index, or in the model's order.
Inputs: TypeAlias = Mapping[InputKey, ArrayLike] | Sequence[ArrayLike] | Array

# How far into its range each varying axis of an input goes. They differ, so that a height that is
# taken for a width shows.
_BETWEEN = (0.4, 0.7, 0.55)


class Trial(NamedTuple):
    """One run of the signature at `position`, with the `sizes` of its inputs by their names."""

    position: int
    sizes: dict[str, int]
    inputs: list[Array]


def trials_for(
    entries: Sequence[Entry],
    signatures: Sequence[SignatureInfo],
    executor: Executor,
    inputs: Inputs | None,
    runs: int,
    usual: Domain,
) -> list[Trial]:
    """Plan `runs` rounds at each choice of sizes. In a round, every signature has its turn.

    `usual` is the domain of the inputs that no operator is known to restrict.
    """
    given = _given_arrays(entries, signatures, executor, inputs)
    infos = [info for signature in signatures for info in signature.inputs]
    given_sizes = [
        sizes_of(signature.inputs, {index: array.shape for index, array in arrays.items()})
        for signature, arrays in zip(signatures, given, strict=True)
    ]
    domains = list(map(_domains_by_name, entries))
    generator = np.random.default_rng(0)

    def trial(position: int, choice: Mapping[Symbol, int], run: int) -> Trial:
        own = signatures[position].inputs
        sizes = {symbol: choice[symbol] for symbol in _symbols(own)} | given_sizes[position]
        arrays = []
        for index, info in enumerate(own):
            domain = domains[position].get(info.name, usual)
            varied = varied_input(info, generator, run, shape_at(info, sizes), domain)
            arrays.append(given[position].get(index, varied))
        return Trial(position, {symbol.name: size for symbol, size in sizes.items()}, arrays)

    free = [
        symbol
        for signature, settled in zip(signatures, given_sizes, strict=True)
        for symbol in _symbols(signature.inputs)
        if symbol not in settled
    ]
    choices = {tuple(choice[symbol] for symbol in free): choice for choice in _choices(infos)}
    order = running_order(entries)
    rounds = [(choice, run) for choice in choices.values() for run in range(runs)]
    return [trial(position, choice, run) for choice, run in rounds for position in order]


def _domains_by_name(entry: Entry) -> dict[str, Domain]:
    names = tensor_names(entry.graph)
    return {names[index]: domain for index, domain in domains_in(entry.graph).items()}


def _given_arrays(
    entries: Sequence[Entry],
    signatures: Sequence[SignatureInfo],
    executor: Executor,
    inputs: Inputs | None,
) -> list[dict[int, Array]]:
    """Sort the given inputs by signature and position. The executor checks and converts them."""
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    named: dict[InputKey, ArrayLike] = {}
    named.update(inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs or ()))
    keys = [entry.signature.key if entry.signature else None for entry in entries]
    shares = by_signature(entries[0].model, keys, named, "inputs")
    arrays = []
    for signature, share in zip(signatures, shares, strict=True):
        runner = executor.signature(signature.key)
        arrays.append({at: runner.get_input(at).numpy() for at in set_given(runner, share)})
    return arrays


def _symbols(infos: Sequence[TensorInfo]) -> list[Symbol]:
    return symbols_in(*(size for info in infos for size in info.shape))


def _choices(infos: Sequence[TensorInfo]) -> list[dict[Symbol, int]]:
    """The smallest sizes, the largest, and some between."""
    between: dict[Symbol, int] = {}
    for info in infos:
        for number, symbol in enumerate(_symbols([info])):
            between.setdefault(symbol, _inside(symbol, _BETWEEN[number % len(_BETWEEN)]))
    smallest = {symbol: symbol.low for symbol in between}
    largest = {symbol: symbol.high for symbol in between}
    return [smallest, largest, between]


def _inside(symbol: Symbol, fraction: float) -> int:
    """A model for 32..512 may take only multiples of 32, so a factor of both bounds is kept."""
    step = math.gcd(symbol.low, symbol.high) if symbol.low else 1
    steps = (symbol.high - symbol.low) // step
    if steps == 1:
        step, steps = 1, step
    return symbol.low + step * round(fraction * steps)
