"""Outputs that are fed back as inputs become states, which signatures share by name."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base.errors import InvalidModelError, UnsupportedModelError
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.model.signatures import Carry
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo


class Links(NamedTuple):
    """The position of each carried state among a signature's inputs and among its outputs."""

    reads: dict[str, int]
    writes: dict[str, int]


class Carried(NamedTuple):
    """The signatures without their carried inputs and outputs, and the states that these became."""

    signatures: tuple[SignatureInfo, ...]
    links: tuple[Links, ...]
    states: tuple[TensorInfo, ...]


def carried_key(name: str) -> str:
    """The key of the program's state."""
    return f"carried {name}"


def with_carry(signatures: Sequence[SignatureInfo], carry: Carry) -> Carried:
    states: dict[str, TensorInfo] = {}
    if isinstance(carry, Mapping):
        _check_names(signatures, carry)
        links = [_named(signature, carry, states) for signature in signatures]
    else:
        _find_pairs(signatures, states)
        links = [_matching(signature, states) for signature in signatures]
    return Carried(tuple(map(_without, signatures, links)), tuple(links), tuple(states.values()))


def _position(infos: Sequence[TensorInfo], name: str) -> int | None:
    """Find a tensor by name. As in an executor, its own name wins over one in the signature."""
    by_name = (position for position, info in enumerate(infos) if info.name == name)
    by_alias = (position for position, info in enumerate(infos) if name in info.aliases)
    return next(by_name, next(by_alias, None))


def _as_state(name: str, info: TensorInfo) -> TensorInfo:
    axis = info.axis if len(info.scales) > 1 else 0
    return dataclasses.replace(info, name=name, aliases=(), axis=axis, open_axes=())


def _join(states: dict[str, TensorInfo], name: str, info: TensorInfo, key: str) -> None:
    """The first tensor of a state defines it. Its bytes are handed on, so the rest must agree."""
    if info.varies:
        raise UnsupportedModelError(
            f"cannot carry {name!r}: it is {info}, but a state has one size"
        )
    state = states.setdefault(name, _as_state(name, info))
    if _as_state(name, info) != state:
        where = f" of signature {key!r}" if key else ""
        problem = f"it is {state}, but {info.name!r}{where} is {info}"
        raise InvalidModelError(f"cannot carry {name!r}: {problem}")


def _without(signature: SignatureInfo, links: Links) -> SignatureInfo:
    reads, writes = links
    if len(set(reads.values())) < len(reads):
        raise InvalidModelError(f"carry has two names for one input among {list(reads)}")
    inputs = [x for place, x in enumerate(signature.inputs) if place not in reads.values()]
    outputs = [x for place, x in enumerate(signature.outputs) if place not in writes.values()]
    return SignatureInfo(signature.key, tuple(inputs), tuple(outputs))


# By the user's names


def _check_names(signatures: Sequence[SignatureInfo], carry: Mapping[str, str]) -> None:
    inputs = [info for signature in signatures for info in signature.inputs]
    outputs = [info for signature in signatures for info in signature.outputs]
    for kind, infos, names in (("output", outputs, carry), ("input", inputs, carry.values())):
        for name in names:
            if _position(infos, name) is None:
                known = list(dict.fromkeys((*info.aliases, info.name)[0] for info in infos))
                raise InvalidModelError(f"carry names the {kind} {name!r}, but there are {known}")


def _named(
    signature: SignatureInfo, carry: Mapping[str, str], states: dict[str, TensorInfo]
) -> Links:
    """A state has its input's name. A signature may only read it, or only write it."""
    reads: dict[str, int] = {}
    writes: dict[str, int] = {}
    for output, name in carry.items():
        read, written = _position(signature.inputs, name), _position(signature.outputs, output)
        if read is not None:
            _join(states, name, signature.inputs[read], signature.key)
            reads[name] = read
        if written is not None:
            if name in writes:
                raise InvalidModelError(f"carry feeds two outputs of one run to {name!r}")
            _join(states, name, signature.outputs[written], signature.key)
            writes[name] = written
    return Links(reads, writes)


# By equal names in a signature


def _by_alias(infos: Sequence[TensorInfo]) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, info in enumerate(infos):
        for alias in info.aliases:
            positions.setdefault(alias, position)
    return positions


def _find_pairs(signatures: Sequence[SignatureInfo], states: dict[str, TensorInfo]) -> None:
    for signature in signatures:
        outputs = _by_alias(signature.outputs)
        for name, position in _by_alias(signature.inputs).items():
            info = signature.inputs[position]
            if name in outputs and _has_form(signature.outputs[outputs[name]], info):
                _join(states, name, info, signature.key)
    if not states:
        problem = "no output has an input's name in a signature, and its shape and type"
        warn_caller(f"nothing is carried: {problem}; name the pairs instead")


def _has_form(info: TensorInfo, other: TensorInfo) -> bool:
    return (info.shape, info.dtype) == (other.shape, other.dtype)


def _matching(signature: SignatureInfo, states: dict[str, TensorInfo]) -> Links:
    """Half a pair joins too, such as the output of a signature that starts a cache afresh."""

    def carried(infos: Sequence[TensorInfo]) -> dict[str, int]:
        positions = {}
        for name, position in _by_alias(infos).items():
            if name in states and _has_form(infos[position], states[name]):
                _join(states, name, infos[position], signature.key)
                positions[name] = position
        return positions

    return Links(carried(signature.inputs), carried(signature.outputs))
