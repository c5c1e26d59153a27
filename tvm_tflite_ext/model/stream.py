"""A model's content as a file object, for `zipfile`. `io.BytesIO` would copy all of it."""

import io

from tvm_tflite_ext.base.mapping import Content


class ContentStream(io.RawIOBase):
    def __init__(self, content: Content) -> None:
        self._content = content
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: len(self._content)}
        self._position = max(origins[whence] + offset, 0)
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = len(self._content) if size < 0 else self._position + size
        part = bytes(self._content[self._position : stop])
        self._position += len(part)
        return part
