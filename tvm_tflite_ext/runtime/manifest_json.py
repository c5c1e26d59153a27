"""A manifest as a member of a package. docs/package-format.md describes it."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.sizes import Size, Symbol, Varying
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest, lone_symbol
from tvm_tflite_ext.runtime.records import from_json, to_json
from tvm_tflite_ext.runtime.upgrade import NEWEST_VERSION, checksum_of, upgraded

FORMAT = "tvm-tflite-ext"

_JsonObject: TypeAlias = dict[str, Any]
_OPERATIONS = ("//", "min", "max")


def with_manifest(manifest: Manifest, files: Mapping[str, Content]) -> dict[str, Content]:
    """Give all the members of a package: its manifest, and then its files."""
    fields: _JsonObject = {"format": FORMAT, "format_version": NEWEST_VERSION}
    fields |= to_json(manifest)
    fields["files"] = {name: checksum_of(content) for name, content in files.items()}
    fields["checksum"] = _fields_checksum(fields)
    return {names.MANIFEST: json.dumps(fields).encode(), **files}


def read_manifest(members: Mapping[str, Content]) -> tuple[Manifest, dict[str, Content]]:
    """Read the manifest and the members that it lists, each of which must pass its checksum."""
    with _naming_damage():
        fields = json.loads(bytes(members[names.MANIFEST]))
        is_intact = fields.pop("checksum", None) == _fields_checksum(fields)
        version = fields.pop("format_version", None)
        _check_format(fields.pop("format"), version)
        if not is_intact:
            raise PackageError("its manifest is damaged: it fails its checksum")
        files = _checked_files(members, fields.pop("files"), version)
        fields, files = upgraded(version, fields, files)
        manifest = from_json(Manifest, fields)
        _check_sense(manifest, files)
        return manifest, files


def read_unchecked(content: bytes) -> Manifest:
    """Read a manifest of the newest version without its kernels, and check none of its files."""
    with _naming_damage():
        fields = json.loads(content)
        for name in ("format", "format_version", "checksum", "files", "kernels"):
            del fields[name]
        return from_json(Manifest, fields)


@contextmanager
def _naming_damage() -> Iterator[None]:
    try:
        yield
    except PackageError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise PackageError(f"its manifest is damaged ({last_line(error)})") from None


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _check_format(name: str, version: int) -> None:
    if name != FORMAT:
        raise PackageError("its manifest belongs to another program")
    if version > NEWEST_VERSION:
        origin = "comes from a newer release of tvm-tflite-ext"
        raise PackageError(f"its format version, {version}, {origin}; upgrade")
    if version not in range(1, NEWEST_VERSION + 1):
        raise PackageError(f"its format version, {version}, is unknown")


def _checked_files(
    members: Mapping[str, Content], checksums: Mapping[str, str], version: int
) -> dict[str, Content]:
    for name, checksum in checksums.items():
        if name not in members:
            raise PackageError(f"it is damaged: {name!r} is missing")
        if checksum_of(members[name], version) != checksum:
            raise PackageError(f"it is damaged: {name!r} fails its checksum")
    return {name: members[name] for name in checksums}


def _check_sense(manifest: Manifest, files: Mapping[str, Content]) -> None:
    _require(bool(manifest.signatures), "it has no signature")
    inputs = [tensor for signature in manifest.signatures for tensor in signature.inputs]
    outputs = [tensor for signature in manifest.signatures for tensor in signature.outputs]
    for tensor in (*inputs, *outputs, *manifest.states):
        _require(tensor.dtype in dtypes.TYPE_NAMES, f"{tensor.dtype!r} is no type")
        for size in tensor.shape:
            _check_size(size)
    for size in (size for tensor in inputs for size in tensor.shape):
        is_simple = isinstance(size, int) or lone_symbol(size) is not None
        _require(is_simple and sizes.lowest(size) >= 0, f"an input has the size {size}")
    _require(not any(state.varies for state in manifest.states), "a state has no fixed shape")
    if weights := manifest.weights:
        end = weights.offset + weights.size
        is_inside = 0 <= weights.offset <= end <= len(files[weights.member])
        _require(is_inside, f"the weights do not lie inside {weights.member!r}")


def _check_size(size: Size) -> None:
    terms = size.terms if isinstance(size, Varying) else ()
    for factor in (factor for term in terms for factor in term.factors):
        if isinstance(factor, Symbol):
            _require(factor.low <= factor.high, f"{factor.low}..{factor.high} is no range")
            continue
        _require(factor.kind in _OPERATIONS, f"{factor.kind!r} is no operation")
        _check_size(factor.left)
        _check_size(factor.right)
        divides_by_zero = factor.kind == "//" and sizes.lowest(factor.right) < 1
        _require(not divides_by_zero, f"{factor} may divide by zero")


def _fields_checksum(fields: _JsonObject) -> str:
    """The executor sizes its buffers from the manifest, so a changed number must not pass."""
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
