"""Writing bundles and protocol buffers, without any of the code that reads them."""

import io
import struct
import zipfile
import zlib

import flatbuffers

MODEL, SENTENCEPIECE, SETTINGS, TOKENIZER, WEIGHTS = 3, 4, 5, 6, 7
_STRING_VALUE = 9
_LIST_START = 32
_BLOCK = 256


def _varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def proto(*fields):
    """Each field is its number, and an integer, a text or the bytes of a message."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            content = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(content)) + content
    return encoded


def zipped(members, method=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return stream.getvalue()


def task(members):
    """As MediaPipe writes it, with zeros in front."""
    return bytes(2) + zipped(members)


def packed_tokenizer(text):
    return struct.pack("<Q", len(text)) + zlib.compress(text)


def _table(builder, *fields):
    """Each field is the kind of its slot, and its value."""
    builder.StartObject(len(fields))
    for slot, (kind, value) in enumerate(fields):
        getattr(builder, f"Prepend{kind}Slot")(slot, value, 0)
    return builder.EndObject()


def _vector(builder, tables):
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return builder.EndVector()


def litertlm(*sections, version=1):
    """Each section is its data type, its model type or None, and its content."""
    builder, link = flatbuffers.Builder(), "UOffsetTRelative"
    first = _BLOCK * (len(sections) + 1)
    body, tables = b"", []
    for data_type, model_type, content in sections:
        items = []
        if model_type is not None:
            key = builder.CreateString("model_type")
            text = _table(builder, (link, builder.CreateString(model_type)))
            items.append(_table(builder, (link, key), ("Uint8", _STRING_VALUE), (link, text)))
        begin = first + len(body)
        extent = ("Uint64", begin), ("Uint64", begin + len(content))
        tables.append(
            _table(builder, (link, _vector(builder, items)), *extent, ("Uint8", data_type))
        )
        body += content + bytes(-len(content) % _BLOCK)
    listed = _table(builder, (link, _vector(builder, tables)))
    builder.Finish(_table(builder, (link, 0), (link, listed)))
    listing = bytes(builder.Output())
    preamble = struct.pack("<8s3I4xQ", b"LITERTLM", version, 5, 0, _LIST_START + len(listing))
    return (preamble + listing).ljust(first, b"\0") + body
