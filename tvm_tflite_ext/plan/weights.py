"""How constants are stored: in one block of bytes, each distinct content once."""

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.plan.plan import Place, Region


class Weights:
    def __init__(self) -> None:
        self._places: dict[bytes, Place] = {}
        self._size = 0

    def add(self, data: Array) -> Place:
        stored = data.tobytes()
        if stored not in self._places:
            self._places[stored] = Place(Region.WEIGHTS, self._size, len(stored))
            self._size += aligned(len(stored))
        return self._places[stored]

    def content(self) -> bytes:
        return b"".join(stored.ljust(aligned(len(stored)), b"\0") for stored in self._places)
