"""The cache's entries. Each is a package, named by its key.

A reader needs no lock: an entry appears by a rename, and it keeps the file that it has opened.
"""

import dataclasses
import json
import os
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tvm_tflite_ext.base.errors import Error, PackageError
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.machine import cpu_description, host_architecture
from tvm_tflite_ext.base.mapping import Content, map_guarded, map_own
from tvm_tflite_ext.base.warning import warn_caller
from tvm_tflite_ext.cache import place
from tvm_tflite_ext.cache.key import Key
from tvm_tflite_ext.cache.place import files, folder, limit
from tvm_tflite_ext.cache.source import Source, own_digest
from tvm_tflite_ext.runtime.archive import own_members
from tvm_tflite_ext.runtime.files import DRAFT_NAME, Pieces, write_atomically
from tvm_tflite_ext.runtime.manifest import MANIFEST, Manifest
from tvm_tflite_ext.runtime.manifest_json import read_unchecked
from tvm_tflite_ext.runtime.package import Package, read_package

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.tar")
# A member that says which key the package belongs to, which model, and which source made it.
_LABEL = "cache.json"
# A draft or a lock that is older than this was left by a process that was killed.
_LONGEST_WRITE_SECONDS = 600
_PRIVATE_FOLDER, _SHIPPED_FOLDER, _SHIPPED_ENTRY = stat.S_IRWXU, 0o755, 0o644


class CachedPackage(NamedTuple):
    """`model` is its file's name, if it had one. `target` is None if the entry is damaged."""

    path: Path
    bytes: int
    # In seconds since the epoch.
    last_used: float
    model: str
    target: str | None


def cached(key: Key, model_name: str, build: Callable[[], Package]) -> Package:
    """A cache that cannot be used costs a compilation and a warning, never the result."""
    if not limit():
        return build()
    with suppress(Error):
        return _use(_path_of(key))
    with using_tvm(), place.taking_turns(str(key), _PRIVATE_FOLDER):
        with suppress(Error):  # Another worker may have compiled it meanwhile.
            return _use(_path_of(key))
        package = build()
        try:
            _write(key, model_name, package)
            # Mapped from the cache, its pages are those that other processes will use.
            return _use(_path_of(key))
        except (OSError, PackageError) as error:
            warn_caller(f"the compiled model is not cached: {error}")
            return package


def ship(key: Key, model_name: str, build: Callable[[], Package]) -> Package:
    """Like `cached`, but all users can read the entry, and it is an error if it cannot be kept."""
    path = _path_of(key)
    try:
        place.make_folder(_SHIPPED_FOLDER)
        try:
            package = _use(path)
        except Error:
            package = build()
            _write(key, model_name, package)
        path.chmod(_SHIPPED_ENTRY)
    except OSError as error:
        raise PackageError(f"cannot add to {str(folder())!r}: {error.strerror}") from None
    return package


def manifests_of(family: str) -> dict[Path, Content]:
    """Those of the family's entries that our own source made. No weights are read."""
    sources, manifests = {}, {}
    for entry in files(re.compile(rf"{family}[0-9a-f]+\.tar")) if limit() else ():
        damage = Error, OSError, MemoryError, ValueError, KeyError, TypeError
        with suppress(*damage), place.open_trusted(entry.path) as file:
            members = own_members(map_own(file))
            manifests[entry.path] = members[MANIFEST]
            sources[entry.path] = Source(*json.loads(bytes(members[_LABEL]))["source"])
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
            package = _use(path)
        except Error:
            continue
        if serves(package.manifest):
            yield package


def _ranked(written: Mapping[Path, Content], serves: Callable[[Manifest], bool]) -> list[Path]:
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


def _path_of(key: Key) -> Path:
    return folder() / f"{key}.tar"


def _use(path: Path) -> Package:
    package, _ = _read(path)
    with suppress(OSError):
        os.utime(path)
    return package


def _read(path: Path) -> tuple[Package, str]:
    """Return a cached package and the name of its model."""
    package = read_package(lambda: place.open_trusted(path), repr(str(path)), _members)
    members = dict(package.files)
    label = json.loads(bytes(members.pop(_LABEL, b"{}")))
    if label.get("key") != path.stem:
        raise PackageError("it belongs to another key")
    return dataclasses.replace(package, files=members), label["model"]


def _members(file: BinaryIO) -> dict[str, Content]:
    return own_members(map_guarded(file))


def _write(key: Key, model_name: str, package: Package) -> None:
    label = json.dumps({"key": str(key), "model": model_name, "source": Source.own()}).encode()
    content = dataclasses.replace(package, files={**package.files, _LABEL: label}).archive()
    if len(content) > limit():
        raise PackageError(f"its {len(content)} bytes are more than {place.LIMIT_SETTING} allows")
    path = _path_of(key)
    place.make_folder(_PRIVATE_FOLDER)
    path.unlink(missing_ok=True)  # A link or a pipe in its place would be written through.
    write_atomically({path: content}, is_private=True)
    if path.stat().st_mode & place.OPEN_TO_OTHERS:
        path.unlink()
        problem = f"the file system of {str(path.parent)!r} lets other users write its files"
        raise PackageError(f"{problem}; set {place.FOLDER_SETTING} to another folder")
    _make_room(path, content)


def _make_room(newest: Path, content: Pieces) -> None:
    for leftover in _leftovers():
        if time.time() - leftover.last_used > _LONGEST_WRITE_SECONDS:
            leftover.path.unlink(missing_ok=True)
    kept_bytes = len(content)
    for file in sorted(files(_ENTRY_NAME), reverse=True):
        if file.path != newest:
            kept_bytes += file.bytes
            if kept_bytes > limit():
                file.path.unlink(missing_ok=True)


def _leftovers() -> list[place.File]:
    return [*files(DRAFT_NAME), *files(place.LOCK_NAME)]


def entries() -> list[CachedPackage]:
    """The most recently used comes first."""
    found = []
    for last_used, size, path in sorted(files(_ENTRY_NAME), reverse=True):
        model, target = "", None
        with suppress(Error):
            package, model = _read(path)
            target = package.manifest.target
        found.append(CachedPackage(path, size, last_used, model, target))
    return found


def clear() -> int:
    """Returns how many entries it removed."""
    try:
        held = list(files(_ENTRY_NAME))
        for file in (*held, *_leftovers()):
            file.path.unlink(missing_ok=True)
    except OSError as error:
        raise PackageError(f"cannot clear {str(folder())!r}: {error.strerror}") from None
    return len(held)
