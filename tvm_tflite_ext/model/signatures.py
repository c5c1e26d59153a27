"""Which of a file's signatures go into one package."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import InvalidModelError, TargetError
from tvm_tflite_ext.model.entry import Entry, choose_entry, input_keys
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.input_shapes import InputKey, InputShapes, parse_shapes
from tvm_tflite_ext.model.outputs import Outputs, with_outputs
from tvm_tflite_ext.model.variables import check_initializers

_T = TypeVar("_T")

ALL = "all"
AUTO = "auto"
# ALL, one key, or several.
Signatures: TypeAlias = str | Sequence[str]
# AUTO, or an input's name for an output's.
Carry: TypeAlias = str | Mapping[str, str]


class Selection(NamedTuple):
    """The first entry is the package's default."""

    entries: tuple[Entry, ...]
    carry: Carry


def select(
    model: Model,
    input_shapes: InputShapes | None = None,
    signature: str | None = None,
    signatures: Signatures | None = None,
    carry: Carry | None = None,
    max_elements: int | None = None,
    outputs: Outputs | None = None,
) -> Selection:
    """Checks the arguments of these names that `compile` takes."""
    if carry is not None and not _maps_names(carry) and not _is_word(carry, AUTO):
        raise TargetError(f'carry must be "auto" or map output names to input names, not {carry!r}')
    if signature is not None and signatures is not None:
        raise TargetError("give either signature or signatures, not both")
    if max_elements is None:
        max_elements = limits.DEFAULT_MAX_ELEMENTS
    keys = [signature] if signatures is None else _keys(model, signatures)
    shapes = by_signature(model, keys, parse_shapes(input_shapes), "input_shapes")
    entries = [choose_entry(model, *each, max_elements) for each in zip(keys, shapes, strict=True)]
    if outputs is not None:
        cut = with_outputs(entries, outputs)
        return select(cut, input_shapes, signature, signatures, carry, max_elements)
    check_initializers(entries)
    return Selection(tuple(entries), carry or {})


def _is_word(argument: object, word: str) -> bool:
    return isinstance(argument, str) and argument == word


def _maps_names(carry: object) -> bool:
    if not isinstance(carry, Mapping):
        return False
    return all(isinstance(name, str) for name in (*carry, *carry.values()))


def _keys(model: Model, signatures: Signatures) -> Sequence[str | None]:
    """In a file without signatures, the first subgraph is all there is."""
    if _is_word(signatures, ALL):
        default_first = sorted(model.signatures, key=lambda signature: signature.graph != 0)
        return list(dict.fromkeys(signature.key for signature in default_first)) or [None]
    keys = [signatures] if isinstance(signatures, str) else signatures
    if not isinstance(keys, Sequence) or not keys or not all(isinstance(k, str) for k in keys):
        raise TargetError(f'signatures must be "all" or a list of keys, not {signatures!r}')
    return list(dict.fromkeys(keys))


def by_signature(
    model: Model, keys: Sequence[str | None], given: Mapping[InputKey, _T], argument: str
) -> list[dict[InputKey, _T]]:
    """For each signature, what an `argument` gives for its inputs, by their names there.

    A name serves every signature that has such an input. KEY/NAME serves one, and wins there.
    """
    names = [_own_names(input_keys(model, key), key, given) for key in keys]
    unknown = [name for name in given if not any(name in own for own in names)]
    if unknown and len(keys) > 1:
        problem = f"which is an input of none of the signatures {list(keys)}"
        raise InvalidModelError(f"{argument} names {unknown[0]!r}, {problem}")
    # Whoever knows the one signature's inputs can say more about an unknown name.
    strays = {name: given[name] for name in unknown}
    return [{own[name]: given[name] for name in own} | strays for own in names]


def _own_names(
    known: Collection[InputKey], key: str | None, given: Collection[InputKey]
) -> dict[InputKey, InputKey]:
    names = {name: name for name in given if name in known}
    for name in given:
        if isinstance(name, str) and name not in known and name.removeprefix(f"{key}/") in known:
            names[name] = name.removeprefix(f"{key}/")
    return names
