"""The digests by which the cache finds a package."""

import hashlib
import os
import platform
import sys
import weakref
from collections.abc import Mapping
from dataclasses import astuple
from typing import TYPE_CHECKING, NamedTuple

from tvm_tflite_ext.base.machine import cpu_description
from tvm_tflite_ext.base.sizes import symbols_in
from tvm_tflite_ext.cache.source import Source
from tvm_tflite_ext.model.graph import Model
from tvm_tflite_ext.model.weights import release_weights

if TYPE_CHECKING:
    from tvm_tflite_ext.model.entry import Entry
    from tvm_tflite_ext.model.signatures import Selection

_FAMILY_DIGITS, _BUILD_DIGITS = 40, 24
_PART_BYTES = 1 << 26
_REGISTRY = "tvm_tflite_ext.convert.registry"


class Key(NamedTuple):
    """The packages of a `family` are of one model in one arithmetic, on whichever machine.

    Their `build` tells them apart: our source, the target, the signatures, the sizes and the files.
    """

    family: str
    build: str

    def __str__(self) -> str:
        return self.family + self.build


_digests: weakref.WeakKeyDictionary[Model, str] = weakref.WeakKeyDictionary()


def _digest_of(model: Model) -> str:
    """Every start waits for this, so the parts of a large file are hashed side by side."""
    parts = [
        memoryview(content)[start : start + _PART_BYTES]
        for content in (model.content, *model.weight_files.values())
        for start in range(0, len(content), _PART_BYTES)
    ]
    if len(parts) == 1:
        hashes = [hashlib.sha256(parts[0])]
    else:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as threads:
            hashes = list(threads.map(hashlib.sha256, parts))
    release_weights(model)
    return _digest_of_facts([each.digest() for each in hashes])


def family_of(model: Model, rounding: str, precision: str, max_elements: int) -> str | None:
    """None if a user's own converter has a say."""
    # Nobody has added a converter unless the registry is loaded, and loading it takes time.
    if _REGISTRY in sys.modules and sys.modules[_REGISTRY].has_users_converters():
        return None
    if model not in _digests:
        _digests[model] = _digest_of(model)
    facts = _digests[model], rounding, precision, max_elements
    return _digest_of_facts(facts)[:_FAMILY_DIGITS]


def key_of(selection: "Selection", options: Mapping[str, object]) -> Key | None:
    """Digest a selection and `compile`'s other `options`. None if a user's own code has a say."""
    written = {name: str(value) for name, value in options.items()}
    first = selection.entries[0]
    assert first.max_elements is not None
    arithmetic = written["rounding"], written["precision"]
    family = family_of(first.model, *arithmetic, first.max_elements)
    if family is None or callable(options["cross_compiler"]):
        return None
    entries = list(map(_choices, selection.entries))
    target = written["target"].strip()
    target_file = None
    if os.path.isfile(target):
        with open(target, "rb") as file:
            target_file = file.read()
    # A target that names no CPU or no C library takes this machine's.
    machine = platform.machine(), platform.libc_ver(), cpu_description()
    facts = entries, selection.carry, written, target_file, machine, Source.own().digest
    return Key(family, _digest_of_facts(facts)[:_BUILD_DIGITS])


def _digest_of_facts(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _choices(entry: "Entry") -> tuple[object, ...]:
    """List what `compile`'s arguments have made of a signature."""
    # A size prints as its symbol's name, without the bounds.
    symbols = [astuple(symbol) for shape in entry.input_shapes for symbol in symbols_in(*shape)]
    graph = entry.graph
    operators = [operator.index for operator in graph.operators]
    return entry.key, graph.index, operators, graph.outputs, entry.input_shapes, symbols
