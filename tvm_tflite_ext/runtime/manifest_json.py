"""A manifest as a member of a package. docs/package-format.md describes it."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.base.sizes import Factor, Operation, Size, Symbol, Term, Varying
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo, lone_symbol
from tvm_tflite_ext.runtime.origin import FileTensor, Origin
from tvm_tflite_ext.runtime.upgrade import NEWEST_VERSION, upgraded

FORMAT = "tvm-tflite-ext"

_JsonObject: TypeAlias = dict[str, Any]
_SIDES = ("inputs", "outputs")
_OPERATIONS = ("//", "min", "max")


# Writing


def with_manifest(manifest: Manifest, files: Mapping[str, Content]) -> dict[str, Content]:
    """All the members of a package."""
    fields: _JsonObject = {"format": FORMAT, "format_version": NEWEST_VERSION}
    fields |= _fields_of(manifest)
    fields["signatures"] = list(map(_signature_json, manifest.signatures))
    fields["states"] = list(map(_tensor_json, manifest.states))
    fields["origins"] = list(map(_origin_json, manifest.origins))
    fields["blames"] = {str(status): blame for status, blame in manifest.blames.items()}
    fields["weights"] = manifest.weights and dataclasses.asdict(manifest.weights)
    fields["files"] = {name: _checksum(content) for name, content in files.items()}
    fields["checksum"] = _fields_checksum(fields)
    return {names.MANIFEST: json.dumps(fields).encode(), **files}


def _signature_json(signature: SignatureInfo) -> _JsonObject:
    return {
        "key": signature.key,
        "inputs": list(map(_tensor_json, signature.inputs)),
        "outputs": list(map(_tensor_json, signature.outputs)),
    }


def _origin_json(origin: Origin) -> _JsonObject:
    return {
        "subgraph": origin.subgraph,
        "inputs": list(map(dataclasses.asdict, origin.inputs)),
        "outputs": list(map(dataclasses.asdict, origin.outputs)),
        "shapes": {
            str(index): list(map(_size_json, shape)) for index, shape in origin.shapes.items()
        },
        "variables": {str(index): name for index, name in origin.variables.items()},
    }


def _tensor_json(tensor: TensorInfo) -> _JsonObject:
    return {**_fields_of(tensor), "shape": list(map(_size_json, tensor.shape))}


def _size_json(size: Size) -> int | list[_JsonObject]:
    if not isinstance(size, Varying):
        return int(size)
    return [
        {"coefficient": int(coefficient), "factors": list(map(_factor_json, factors))}
        for factors, coefficient in size.terms
    ]


def _factor_json(factor: Factor) -> _JsonObject:
    if isinstance(factor, Symbol):
        return _fields_of(factor)
    return {"kind": factor.kind, "left": _size_json(factor.left), "right": _size_json(factor.right)}


def _fields_of(record: Manifest | TensorInfo | Symbol) -> _JsonObject:
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}


# Reading


def read_manifest(members: Mapping[str, Content]) -> tuple[Manifest, dict[str, Content]]:
    """With the other members that it lists, each of which has passed its checksum."""
    with _naming_damage():
        fields = json.loads(bytes(members[names.MANIFEST]))
        is_intact = fields.pop("checksum", None) == _fields_checksum(fields)
        version = fields.pop("format_version", None)
        _check_format(fields.pop("format"), version)
        if not is_intact:
            raise PackageError("its manifest is damaged: it fails its checksum")
        files = _checked_files(members, fields.pop("files"))
        fields, files = upgraded(version, fields, files)
        return _manifest(fields), files


def _manifest(fields: _JsonObject) -> Manifest:
    parts: _JsonObject = {
        "signatures": list(map(_signature, fields["signatures"])),
        "states": list(map(_tensor, fields["states"])),
        "origins": list(map(_origin, fields["origins"])),
        "weights": fields["weights"] and names.WeightsInfo(**fields["weights"]),
        "blames": {int(status): blame for status, blame in fields["blames"].items()},
    }
    manifest = Manifest(**_with_tuples(fields | parts))
    _require(bool(manifest.signatures), "it has no signature")
    _require(not any(state.varies for state in manifest.states), "a state has no fixed shape")
    return manifest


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
    members: Mapping[str, Content], checksums: Mapping[str, str]
) -> dict[str, Content]:
    for name, checksum in checksums.items():
        if name not in members:
            raise PackageError(f"it is damaged: {name!r} is missing")
        if _checksum(members[name]) != checksum:
            raise PackageError(f"it is damaged: {name!r} fails its checksum")
    return {name: members[name] for name in checksums}


def _signature(fields: _JsonObject) -> SignatureInfo:
    inputs, outputs = (tuple(map(_tensor, fields[side])) for side in _SIDES)
    _require(isinstance(fields["key"], str), "a signature's key is no text")
    for size in (size for tensor in inputs for size in tensor.shape):
        is_simple = isinstance(size, int) or lone_symbol(size) is not None
        _require(is_simple and sizes.lowest(size) >= 0, f"an input has the size {size}")
    return SignatureInfo(fields["key"], inputs, outputs)


def _origin(fields: _JsonObject) -> Origin:
    inputs, outputs = (tuple(map(_file_tensor, fields[side])) for side in _SIDES)
    shapes = {int(index): tuple(map(_size, shape)) for index, shape in fields["shapes"].items()}
    variables = {int(index): name for index, name in fields["variables"].items()}
    return Origin(fields["subgraph"], inputs, outputs, shapes, variables)


def _file_tensor(fields: _JsonObject) -> FileTensor:
    metadata = fields["metadata"] and TensorMetadata(**_with_tuples(fields["metadata"]))
    return FileTensor(fields["index"], fields["name"], tuple(fields["open_axes"]), metadata)


def _tensor(fields: _JsonObject) -> TensorInfo:
    _require(fields["dtype"] in dtypes.TYPE_NAMES, f"{fields['dtype']!r} is no type")
    return TensorInfo(**_with_tuples({**fields, "shape": list(map(_size, fields["shape"]))}))


def _size(written: object) -> Size:
    if not isinstance(written, list):
        return _integer(written)
    terms = [
        Term(tuple(map(_factor, term["factors"])), _integer(term["coefficient"]))
        for term in written
    ]
    _require(any(term.factors for term in terms), "a size that varies has no symbol")
    return Varying(tuple(terms))


def _factor(fields: _JsonObject) -> Factor:
    if "kind" in fields:
        operation = Operation(fields["kind"], _size(fields["left"]), _size(fields["right"]))
        _require(operation.kind in _OPERATIONS, f"{operation.kind!r} is no operation")
        divides_by_zero = operation.kind == "//" and sizes.lowest(operation.right) < 1
        _require(not divides_by_zero, f"{operation} may divide by zero")
        return operation
    low, high = _integer(fields["low"]), _integer(fields["high"])
    ceiling = None if fields["ceiling"] is None else _integer(fields["ceiling"])
    _require(low <= high, f"{low}..{high} is no range")
    return Symbol(str(fields["name"]), low, high, ceiling)


def _integer(written: object) -> int:
    if not isinstance(written, int):
        raise ValueError(f"{written!r} is no whole number")
    return written


def _with_tuples(fields: _JsonObject) -> _JsonObject:
    tuples = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return {**fields, **tuples}


def _checksum(content: Content) -> str:
    return hashlib.sha256(content).hexdigest()


def _fields_checksum(fields: _JsonObject) -> str:
    """The executor sizes its buffers from the manifest, so a changed number must not pass."""
    return _checksum(json.dumps(fields, sort_keys=True).encode())
