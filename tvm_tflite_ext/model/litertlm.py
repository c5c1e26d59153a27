"""The .litertlm format: a flatbuffer that lists sections, and then those sections."""

import functools
import struct
import zlib
from collections.abc import Iterator

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.budget import Budget
from tvm_tflite_ext.model.parts import DamageError, Kind, Part
from tvm_tflite_ext.model.table import Table

_MAGIC = b"LITERTLM"
# After the magic: the major version, and where the list of sections ends.
_PREAMBLE = struct.Struct("<8xI12xQ")
_MAJOR_VERSION = 1
_STRING_VALUE = 9
# By a section's data type: its kind, and its name unless it has a `model_type`.
_SECTIONS = {
    3: (Kind.MODEL, "model"),
    4: (Kind.SENTENCEPIECE_TOKENIZER, "tokenizer"),
    5: (Kind.LITERT_LM_SETTINGS, "metadata"),
    6: (Kind.HUGGING_FACE_TOKENIZER, "tokenizer"),
    7: (Kind.WEIGHTS, "model"),
}
_UNPACKED_SIZE = struct.Struct("<Q")
_MOST_TOKENIZER_BYTES = 1 << 28


def is_litertlm(content: Content) -> bool:
    return content[: len(_MAGIC)] == _MAGIC


def parts_of(content: Content) -> Iterator[Part]:
    version, list_end = _PREAMBLE.unpack_from(content)
    if version != _MAJOR_VERSION:
        problem = f"the bundle has version {version} of the .litertlm format"
        raise UnsupportedModelError(f"{problem}, and only version {_MAJOR_VERSION} is known")
    listing = _stretch(content, _PREAMBLE.size, list_end, "its list of parts")
    sections = Table.root(listing, "BundleHeader").table("sections")
    budget = Budget()
    for section in budget.tables(sections, "objects", "operators") if sections else ():
        kind, usual_name = _SECTIONS.get(section.integer("data_type"), (Kind.OTHER, "data"))
        name = _model_type(section, budget) or usual_name
        begin, end = section.integer("begin_offset"), section.integer("end_offset")
        stored = _stretch(content, begin, end, f"part {name!r}")
        yield Part(name, kind, len(stored), functools.partial(_read, kind, stored))


def _stretch(content: Content, begin: int, end: int, what: str) -> memoryview:
    if not begin <= end <= len(content):
        raise DamageError(f"{what} has bytes {begin} to {end}, but the file has {len(content)}")
    return memoryview(content)[begin:end]


def _model_type(section: Table, budget: Budget) -> str | None:
    for item in budget.tables(section, "items"):
        is_text = item.integer("value_type") == _STRING_VALUE
        if is_text and budget.text(item, "key") == "model_type":
            value = item.table("value", "BundleText")
            return budget.text(value, "value") if value else None
    return None


def _read(kind: Kind, stored: memoryview) -> Content:
    """Only a Hugging Face tokenizer is compressed."""
    if kind is not Kind.HUGGING_FACE_TOKENIZER:
        return stored
    inflater = zlib.decompressobj()
    text = inflater.decompress(stored[_UNPACKED_SIZE.size :], _MOST_TOKENIZER_BYTES)
    if not inflater.eof:
        raise DamageError("its tokenizer does not unpack")
    return text
