"""Finding a model's entries in the cache, and reading them. This is all that a warm start needs.

A reader takes no lock: an entry appears by a rename, and it keeps the file that it has opened.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import BinaryIO

from tvm_tflite_ext.base.errors import Error, PackageError
from tvm_tflite_ext.base.machine import cpu_description, host_architecture
from tvm_tflite_ext.base.mapping import Content, map_guarded, map_own
from tvm_tflite_ext.cache import place
from tvm_tflite_ext.cache.place import files, limit
from tvm_tflite_ext.cache.source import Source, own_digest
from tvm_tflite_ext.runtime.archive import own_members
from tvm_tflite_ext.runtime.manifest import MANIFEST, Manifest
from tvm_tflite_ext.runtime.manifest_json import read_unchecked
from tvm_tflite_ext.runtime.package import Package, read_package

# A member that says which key the package belongs to, which model, and which source made it.
LABEL = "cache.json"


def manifests_of(family: str) -> dict[str, Content]:
    """Those of the family's entries that our own source made. No weights are read."""
    sources, manifests = {}, {}
    for entry in files(lambda name: name.startswith(family)) if limit() else ():
        damage = Error, OSError, MemoryError, ValueError, KeyError, TypeError
        with suppress(*damage), place.open_trusted(entry.path) as file:
            members = own_members(map_own(file))
            manifests[entry.path] = members[MANIFEST]
            sources[entry.path] = Source(*json.loads(bytes(members[LABEL]))["source"])
    digest = own_digest(sources.values()) if sources else None
    return {path: manifests[path] for path, source in sources.items() if source.digest == digest}


def for_this_machine(family: str, suits: Callable[[Manifest], bool]) -> Iterator[Package]:
    """Give the family's packages that suit, from the fastest on this CPU down.

    One may still need a feature or a C library that this machine lacks, which starting it shows.
    """

    def serves(manifest: Manifest) -> bool:
        return _is_for_this_system(manifest) and suits(manifest)

    written = manifests_of(family)
    for path in _ranked(written, serves) if len(written) > 1 else written:
        try:
            package = use(path)
        except Error:
            continue
        if serves(package.manifest):
            yield package


def _ranked(written: Mapping[str, Content], serves: Callable[[Manifest], bool]) -> list[str]:
    merits = {}
    for path, content in written.items():
        with suppress(Error):
            manifest = read_unchecked(bytes(content))
            if serves(manifest):
                merits[path] = _merit(manifest)
    return sorted(merits, key=merits.__getitem__, reverse=True)


def _is_for_this_system(manifest: Manifest) -> bool:
    return manifest.architecture == host_architecture() and "-linux-" in manifest.triple


def _merit(manifest: Manifest) -> tuple[int, bool, bool]:
    """First the number of this CPU's features that it uses; then fixed sizes; then one CPU."""
    present = set(" ".join(cpu_description()).split())
    cpus = (manifest.cpu_flags, *manifest.newer_cpu_flags)
    used = max((len(flags) for flags in cpus if present.issuperset(flags)), default=0)
    return used, not manifest.is_ranged, not manifest.newer_cpu_flags


def use(path: str) -> Package:
    package, _ = read(path)
    with suppress(OSError):
        os.utime(path)
    return package


def read(path: str) -> tuple[Package, str]:
    """Return a cached package and the name of its model."""
    package = read_package(lambda: place.open_trusted(path), repr(path), _members)
    members = dict(package.files)
    label = json.loads(bytes(members.pop(LABEL, b"{}")))
    if f"{label.get('key')}.tar" != os.path.basename(path):
        raise PackageError("it belongs to another key")
    return dataclasses.replace(package, files=members), label["model"]


def _members(file: BinaryIO) -> dict[str, Content]:
    return own_members(map_guarded(file))
