"""Tell the user what a file is, when it is no TFLite model."""

import io
import zipfile

from tvm_tflite_ext.model.circle import is_circle

_FOREIGN_STARTS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"\x89HDF": "a Keras HDF5 file; convert it with tf.lite.TFLiteConverter",
    b"\x1f\x8b": "gzip-compressed; unpack it first",
    b"GGUF": "a GGUF file",
    b"\x7fELF": "a compiled program or library",
    b"\x93NUMPY": "a NumPy array",
}
_FOREIGN_IDENTIFIERS = {
    b"ORTM": "an ONNX Runtime model",
    b"ET12": "an ExecuTorch program",
}
_PAGE_STARTS = (b"<!doctype", b"<html", b"<?xml", b"<head")
_BYTE_ORDER_MARK_AND_SPACES = b"\xef\xbb\xbf \t\r\n"


def has_identifier(content: bytes) -> bool:
    return content[4:8] == b"TFL3" or is_circle(content)


def foreign_kind(content: bytes) -> str | None:
    """What the file is, if it is recognisably something else."""
    if has_identifier(content):
        return None
    if not content:
        return "empty"
    for start, kind in _FOREIGN_STARTS.items():
        if content.startswith(start):
            return kind
    opening = content[:512].lstrip(_BYTE_ORDER_MARK_AND_SPACES).lower()
    if opening.startswith(_PAGE_STARTS):
        return "an HTML or XML page; download the raw file instead"
    if b"PK\x03\x04" in content[:8]:
        return _archive_kind(content)
    if content[257:262] == b"ustar":
        return "a tar archive; if it is a compiled package, open it with `run` or `load`"
    if _is_onnx(content):
        return "an ONNX model; convert it to TFLite, or use TVM's ONNX frontend"
    return _FOREIGN_IDENTIFIERS.get(content[4:8])


def _is_onnx(content: bytes) -> bool:
    """Its protobuf opens with the IR version, then a producer, domain, model version or graph."""
    if len(content) < 3:
        return False
    first_tag, version, second_tag = content[:3]
    return first_tag == 0x08 and 0 < version < 32 and second_tag in b"\x12\x1a\x22\x28\x3a"


def _archive_kind(content: bytes) -> str:
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return "a damaged zip archive"
    if models := [name for name in names if name.lower().endswith(".tflite")]:
        advice = f"unzip it and pick one of its models: {models}"
        return f"a zip archive, such as a MediaPipe .task bundle; {advice}"
    if "config.json" in names:
        return "a Keras model; convert it with tf.lite.TFLiteConverter"
    return "a zip archive with no .tflite file inside"
