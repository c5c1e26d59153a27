"""How constants are stored: in one block of bytes, each distinct content once."""

import hashlib

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.plan.plan import Place, Region, WeightBlock


class Weights:
    def __init__(self) -> None:
        self._stored: dict[bytes, tuple[Place, Array]] = {}
        self._size = 0

    def add(self, data: Array) -> Place:
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(content.data).digest()
        if digest not in self._stored:
            self._stored[digest] = Place(Region.WEIGHTS, self._size, content.size), content
            self._size += aligned(content.size)
        return self._stored[digest][0]

    def content(self) -> WeightBlock:
        pieces: list[bytes | memoryview] = []
        for place, content in self._stored.values():
            pieces += [content.data, bytes(aligned(place.size) - place.size)]
        return WeightBlock(tuple(pieces))
