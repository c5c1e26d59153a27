"""A manifest as three members of a package. docs/package-format.md describes them.

manifest.json has the fields of version 1 and no others, since its readers refuse any more. All the
rest is in interface.json and details.json, which they pass over. So a package that they can run
stays version 1.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.errors import PackageError, last_line
from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.base.sizes import Factor, Operation, Size, Symbol, Term, Varying
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo, lone_symbol
from tvm_tflite_ext.runtime.origin import FileTensor, Origin

FORMAT = "tvm-tflite-ext"
NEWEST_VERSION = 2

_JsonObject: TypeAlias = dict[str, Any]
_SIDES = ("inputs", "outputs")
_OPERATIONS = ("//", "min", "max")
_RUN_TIME_SIZE = -1


# Writing


def with_manifest(manifest: Manifest, files: Mapping[str, bytes]) -> dict[str, bytes]:
    """All the members of a package."""
    members = dict(files)
    plain = _as_in_version_1(manifest.signatures[0])
    if manifest.states or manifest.signatures != (plain,):
        members[names.INTERFACE] = json.dumps(_interface_json(manifest), indent=1).encode()
    details = {
        "stack_bytes": manifest.stack_bytes,
        "origins": list(map(_origin_json, manifest.origins)),
    }
    if any(details.values()):
        members[names.DETAILS] = json.dumps(details).encode()

    is_version_1 = len(manifest.signatures) == 1 and not manifest.signatures[0].varies
    fields: _JsonObject = {"format": FORMAT, "format_version": 1 if is_version_1 else 2}
    for name, value in _fields_of(manifest).items():
        if name == "signatures":
            fields["inputs"] = list(map(_version_1_json, plain.inputs))
            fields["outputs"] = list(map(_version_1_json, plain.outputs))
        elif name != "states" and name not in details:
            fields[name] = value
    fields["files"] = {name: _checksum(content) for name, content in members.items()}
    fields["checksum"] = _fields_checksum(fields)
    return {names.MANIFEST: json.dumps(fields, indent=1).encode(), **members}


def _as_in_version_1(signature: SignatureInfo) -> SignatureInfo:
    def plain(tensor: TensorInfo) -> TensorInfo:
        shape = [_RUN_TIME_SIZE if isinstance(size, Varying) else size for size in tensor.shape]
        return dataclasses.replace(tensor, shape=tuple(shape), open_axes=())

    inputs, outputs = map(plain, signature.inputs), map(plain, signature.outputs)
    return SignatureInfo("", tuple(inputs), tuple(outputs))


def _version_1_json(tensor: TensorInfo) -> _JsonObject:
    return {name: value for name, value in _tensor_json(tensor).items() if name != "open_axes"}


def _interface_json(manifest: Manifest) -> _JsonObject:
    signatures = [
        {
            "key": signature.key,
            "inputs": list(map(_tensor_json, signature.inputs)),
            "outputs": list(map(_tensor_json, signature.outputs)),
        }
        for signature in manifest.signatures
    ]
    return {"signatures": signatures, "states": list(map(_tensor_json, manifest.states))}


def _origin_json(origin: Origin) -> _JsonObject:
    return {
        "subgraph": origin.subgraph,
        "inputs": list(map(dataclasses.asdict, origin.inputs)),
        "outputs": list(map(dataclasses.asdict, origin.outputs)),
        "shapes": {index: list(map(_size_json, shape)) for index, shape in origin.shapes.items()},
        "variables": origin.variables,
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


def read_manifest(members: Mapping[str, bytes]) -> tuple[Manifest, dict[str, bytes]]:
    """With the other members that it lists, each of which has passed its checksum."""
    with _naming_damage():
        fields = json.loads(members[names.MANIFEST])
        is_intact = fields.pop("checksum", None) == _fields_checksum(fields)
        version = fields.pop("format_version", None)
        _check_format(fields.pop("format"), version)
        if not is_intact:
            raise PackageError("its manifest is damaged: it fails its checksum")
        files = _checked_files(members, fields.pop("files"))

        plain = {"key": "", **{side: fields.pop(side) for side in _SIDES}}
        interface: _JsonObject = {"signatures": [plain], "states": []}
        if version > 1 or names.INTERFACE in files:
            interface = json.loads(files.pop(names.INTERFACE))
        signatures = tuple(map(_signature, interface["signatures"]))
        states = tuple(map(_tensor, interface["states"]))
        _require(bool(signatures), "it has no signature")
        _require(not any(state.varies for state in states), "a state has no fixed shape")
        if names.DETAILS in files:
            details = json.loads(files.pop(names.DETAILS))
            fields["stack_bytes"] = details["stack_bytes"]
            fields["origins"] = list(map(_origin, details["origins"]))
        return Manifest(**_with_tuples(fields), signatures=signatures, states=states), files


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


def _checked_files(members: Mapping[str, bytes], checksums: Mapping[str, str]) -> dict[str, bytes]:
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


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _fields_checksum(fields: _JsonObject) -> str:
    """The executor sizes its buffers from the manifest, so a changed number must not pass."""
    return _checksum(json.dumps(fields, sort_keys=True).encode())
