"""The packages of earlier format versions, in the terms of the newest. Nothing else knows of them.

Version 1 has one signature of fixed shapes, whose inputs and outputs stand in the manifest. Version
2 has any signatures, in interface.json. Either may have details.json, with the origins.
The libraries of version 3 cannot be told where their weights are.
"""

import hashlib
import itertools
import json
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names

NEWEST_VERSION = 4

_JsonObject: TypeAlias = dict[str, Any]
_INTERFACE, _DETAILS = "interface.json", "details.json"
_SIDES = ("inputs", "outputs")


def checksum_of(content: Content, version: int = NEWEST_VERSION) -> str:
    """Check a member for damage. SHA-256 took too long for a package of several gigabytes."""
    if version < 4:
        return hashlib.sha256(content).hexdigest()
    return f"{zlib.crc32(content):08x}"


def upgraded(
    version: int, old_fields: _JsonObject, old_files: Mapping[str, Content]
) -> tuple[_JsonObject, dict[str, Content]]:
    """Return the manifest's fields and the package's other members in the newest version."""
    fields, files = dict(old_fields), dict(old_files)
    if version < 3:
        _to_version_3(version, fields, files)
    if version < 4:
        fields["weights"] = None
    return fields, files


def _to_version_3(version: int, fields: _JsonObject, files: dict[str, Content]) -> None:
    only_signature = {"key": "", **{side: fields.pop(side) for side in _SIDES}}
    if version > 1 or _INTERFACE in files:
        fields |= json.loads(bytes(files.pop(_INTERFACE)))
    else:
        fields |= {"signatures": [only_signature], "states": []}
    has_details = _DETAILS in files
    if has_details:
        fields |= json.loads(bytes(files.pop(_DETAILS)))
    else:
        fields["origins"] = list(map(_numbered_in_order, fields["signatures"]))

    # A header that does not mention state belongs to a model that may have some.
    header = bytes(files.get(names.HEADER, b""))
    fields["has_state"] = b"_HAS_STATE 0\n" not in header
    fields["has_unlisted_state"] = not has_details or fields["executor"] == "vm"
    fields["can_be_stopped"] = b"_pool_set_stop(" in header
    fields["blames"] = {}
    # Servers for older Arm cores were linked against Debian's C library, which needs ARMv7.
    if b"/lib/ld-linux-armhf" in bytes(files.get(names.SERVER, b"")):
        fields["cpu_flags"] = list(dict.fromkeys([*fields["cpu_flags"], "vfpv3"]))


def _numbered_in_order(signature: _JsonObject) -> _JsonObject:
    """An origin for a package that does not know its file's indices."""
    numbers = itertools.count()

    def in_file(tensor: _JsonObject) -> _JsonObject:
        described = {"name": tensor["name"], "open_axes": tensor.get("open_axes", [])}
        return {"index": next(numbers), **described, "metadata": None}

    sides = {side: list(map(in_file, signature[side])) for side in _SIDES}
    return {"subgraph": 0, **sides, "shapes": {}, "variables": {}}
