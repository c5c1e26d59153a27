"""Tell the user what a file is, when it is no TFLite model."""

from tvm_tflite_ext.base.mapping import Content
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


def has_identifier(content: Content) -> bool:
    return content[4:8] == b"TFL3" or is_circle(content)


def foreign_kind(content: Content) -> str | None:
    """What the file is, if it is recognisably something else."""
    if has_identifier(content):
        return None
    if not content:
        return "empty"
    head = bytes(content[:512])
    for start, kind in _FOREIGN_STARTS.items():
        if head.startswith(start):
            return kind
    opening = head.lstrip(_BYTE_ORDER_MARK_AND_SPACES).lower()
    if opening.startswith(_PAGE_STARTS):
        return "an HTML or XML page; download the raw file instead"
    if head[257:262] == b"ustar":
        return "a tar archive; if it is a compiled package, open it with `run` or `load`"
    if _is_onnx(head):
        return "an ONNX model; convert it to TFLite, or use TVM's ONNX frontend"
    return _FOREIGN_IDENTIFIERS.get(head[4:8])


def _is_onnx(head: bytes) -> bool:
    """Its protobuf opens with the IR version, then a producer, domain, model version or graph."""
    if len(head) < 3:
        return False
    first_tag, version, second_tag = head[:3]
    return first_tag == 0x08 and 0 < version < 32 and second_tag in b"\x12\x1a\x22\x28\x3a"
