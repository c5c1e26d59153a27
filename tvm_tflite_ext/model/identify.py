"""Tell the user what a file is, when it is no TFLite model."""

import io
import zipfile

_FOREIGN_STARTS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model with `git lfs pull`",
    b"\x89HDF": "a Keras HDF5 file; convert it with tf.lite.TFLiteConverter",
    b"\x1f\x8b": "gzip-compressed; unpack it first",
    b"GGUF": "a GGUF file",
    b"\x7fELF": "a compiled program or library",
    b"\x93NUMPY": "a NumPy array",
}
_FOREIGN_IDENTIFIERS = {
    b"CIR0": "a Circle model; use the .tflite file that it was made from",
    b"ORTM": "an ONNX Runtime model",
    b"ET12": "an ExecuTorch program",
}


def foreign_kind(content: bytes) -> str | None:
    """What the file is, if it is recognisably something else."""
    if content[4:8] == b"TFL3":
        return None
    if not content:
        return "empty"
    for start, kind in _FOREIGN_STARTS.items():
        if content.startswith(start):
            return kind
    if (
        content[:512]
        .lstrip(b"\xef\xbb\xbf \t\r\n")
        .lower()
        .startswith((b"<!doctype", b"<html", b"<?xml", b"<head"))
    ):
        return "an HTML or XML page; download the raw file instead"
    if b"PK\x03\x04" in content[:8]:
        return _archive_kind(content)
    if content[257:262] == b"ustar":
        return "a tar archive; if it is a compiled package, open it with `run` or `load`"
    # An ONNX protobuf opens with its IR version, then a producer name, domain, model version or graph.
    if (
        len(content) > 2
        and content[0] == 0x08
        and 0 < content[1] < 32
        and content[2] in b"\x12\x1a\x22\x28\x3a"
    ):
        return "an ONNX model; convert it to TFLite, or use TVM's ONNX frontend"
    return _FOREIGN_IDENTIFIERS.get(content[4:8])


def _archive_kind(content: bytes) -> str:
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return "a damaged zip archive"
    if models := [name for name in names if name.lower().endswith(".tflite")]:
        return f"a zip archive, such as a MediaPipe .task bundle; unzip it and pick one of its models: {models}"
    if "config.json" in names:
        return "a Keras model; convert it with tf.lite.TFLiteConverter"
    return "a zip archive with no .tflite file inside"
