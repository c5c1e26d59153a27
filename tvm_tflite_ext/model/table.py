"""Read the tables of a flatbuffer by the field names in `schema`, and find fields beyond them.

An offset or a length that leaves the file raises one of OUT_OF_BOUNDS.
"""

from __future__ import annotations

import functools
import struct

import numpy as np

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model import schema

OUT_OF_BOUNDS = (struct.error, IndexError, ValueError, OverflowError)

_SCALAR_FORMATS = {
    "bool": "<?",
    "int8": "<b",
    "uint8": "<B",
    "int32": "<i",
    "uint32": "<I",
    "int64": "<q",
    "uint64": "<Q",
    "float32": "<f",
}
_OFFSET_BYTES = 4
# A vtable holds its own size and its table's, then one 16-bit entry for each slot.
_VTABLE_HEADER_BYTES = 4
# Far beyond any table of the schema. It bounds the search for unknown fields in a damaged file.
_MOST_SLOTS = 512


def _follow(content: Content, position: int) -> int:
    """Return the position to which the offset at `position` points."""
    return position + struct.unpack_from("<I", content, position)[0]


@functools.cache
def _enumerated_fields(table: str) -> list[tuple[str, str]]:
    kinds = ((name, field.kind) for name, field in schema.fields(table).items())
    return [(name, kind) for name, kind in kinds if kind in schema.ENUMERATIONS]


class Table:
    """One table of the kind `name`. An absent field reads as its default, or as empty."""

    def __init__(self, content: Content, position: int, name: str) -> None:
        self.name = name
        self.fields = schema.fields(name)
        self._content = content
        self._position = position
        vtable = position - struct.unpack_from("<i", content, position)[0]
        if vtable < 0:
            raise IndexError("a vtable lies before the file")
        vtable_bytes = struct.unpack_from("<H", content, vtable)[0]
        slots = (vtable_bytes - _VTABLE_HEADER_BYTES) // 2
        if not 0 <= slots <= _MOST_SLOTS:
            raise IndexError("a vtable has an impossible size")
        self._offsets = struct.unpack_from(f"<{slots}H", content, vtable + _VTABLE_HEADER_BYTES)

    @staticmethod
    def root(content: Content, name: str) -> Table:
        return Table(content, _follow(content, 0), name)

    def refuse_unknown(self) -> None:
        """Refuse a field, or a member of an enumeration or union, that the schema lacks."""
        for slot in range(len(self.fields), len(self._offsets)):
            if self._offsets[slot]:
                raise _too_new(f"its {self.name} table has the unknown field number {slot}")
        for name, kind in _enumerated_fields(self.name):
            if not schema.ENUMERATIONS[kind].has(self.integer(name)):
                raise _too_new(f"its {name} is the unknown {kind} {self.integer(name)}")

    def has(self, name: str) -> bool:
        return self._place(name) is not None

    def scalar(self, name: str) -> bool | int | float:
        field = self.fields[name]
        enumeration = schema.ENUMERATIONS.get(field.kind)
        dtype = enumeration.dtype if enumeration else field.kind
        place = self._place(name)
        if place is not None:
            return struct.unpack_from(_SCALAR_FORMATS[dtype], self._content, place)[0]
        if dtype == "bool":
            return bool(field.default)
        return float(field.default) if dtype == "float32" else field.default

    def integer(self, name: str) -> int:
        return int(self.scalar(name))

    def vector(self, name: str) -> Array:
        """A view into the file."""
        start, length = self._extent(name)
        return np.frombuffer(self._content, self._element_kind(name), length, start)

    def string(self, name: str) -> bytes:
        start, length = self._extent(name)
        return np.frombuffer(self._content, np.uint8, length, start).tobytes()

    def length(self, name: str) -> int:
        """Count the tables in a vector of them."""
        start, length = self._extent(name)
        if start + length * _OFFSET_BYTES > len(self._content):
            raise IndexError("a vector ends after the file")
        return length

    def element(self, name: str, index: int) -> Table:
        """Read one table from a vector of them."""
        start, _ = self._extent(name)
        position = _follow(self._content, start + index * _OFFSET_BYTES)
        return Table(self._content, position, self._element_kind(name))

    def table(self, name: str, member: str | None = None) -> Table | None:
        """A nested table. That of a union is read as its `member`."""
        place = self._place(name)
        if place is None:
            return None
        position = _follow(self._content, place)
        return Table(self._content, position, member or self.fields[name].kind)

    def _place(self, name: str) -> int | None:
        slot = self.fields[name].slot
        if slot >= len(self._offsets) or not self._offsets[slot]:
            return None
        return self._position + self._offsets[slot]

    def _extent(self, name: str) -> tuple[int, int]:
        """The start and the length of a vector."""
        place = self._place(name)
        if place is None:
            return 0, 0
        header = _follow(self._content, place)
        return header + _OFFSET_BYTES, struct.unpack_from("<I", self._content, header)[0]

    def _element_kind(self, name: str) -> str:
        return self.fields[name].kind.strip("[]")


def _too_new(finding: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{finding}, which could change the result; the file's format is newer than LiteRT 2.4's"
    )
