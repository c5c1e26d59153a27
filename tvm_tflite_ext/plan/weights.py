"""How constants are stored: in one file, which holds each distinct content once."""

import hashlib
from collections.abc import Callable, Hashable
from typing import BinaryIO

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.constant_key import bytes_of
from tvm_tflite_ext.ir.packing import Packed, Packing
from tvm_tflite_ext.ir.program import Buffer
from tvm_tflite_ext.plan.plan import Place, Region, Repack, WeightBlock

_BYTES_PER_RELEASE = 8 << 20


class Weights:
    """The constants of a library's plans. Packed weights go to `file`, and are not kept.

    `release_sources` is called now and then, to drop the pages that they were packed from.
    """

    def __init__(self, file: BinaryIO, release_sources: Callable[[], None] = lambda: None) -> None:
        self._file = file
        self._release_sources = release_sources
        self._bytes_since_release = 0
        self._file_hash = hashlib.sha256()
        self._stored: dict[Hashable, Place] = {}
        # The first packing of each matrix that is stored, and those that earlier plans stored.
        self._matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._earlier_matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._repacks: dict[Hashable, Repack] = {}
        self._repacked_size = 0

    def add(self, constant: Buffer) -> Place:
        if constant.packed:
            return self._add_packed(constant.packed, constant.bytes)
        key = constant.identity
        if key not in self._stored:
            self._stored[key] = self._append(constant.elements)
        return self._stored[key]

    def _add_packed(self, packed: Packed, size: int) -> Place:
        key = packed.matrix, packed.packing
        if key in self._stored:
            return self._stored[key]
        source, source_packing = self._earlier_matrices.get(packed.matrix, (None, None))
        if source and source_packing and packed.packing.can_be_made_from(source_packing):
            if key not in self._repacks:
                target = Place(Region.REPACKED, self._repacked_size, size)
                self._repacks[key] = Repack(target, packed.packing, source, source_packing)
                self._repacked_size += aligned(size)
            return self._repacks[key].target
        place = self._stored[key] = self._append(packed.make())
        self._matrices.setdefault(packed.matrix, (place, packed.packing))
        return place

    def _append(self, array: Array) -> Place:
        place = Place(Region.WEIGHTS, self._file.tell(), array.nbytes)
        padding = bytes(aligned(place.size) - place.size)
        for piece in (bytes_of(array).data, padding):
            self._file.write(piece)
            self._file_hash.update(piece)
        self._bytes_since_release += place.size
        if self._bytes_since_release >= _BYTES_PER_RELEASE:
            self._release_sources()
            self._bytes_since_release = 0
        return place

    def end_plan(self) -> tuple[Repack, ...]:
        """Gives what the plan repacks. The next plan may repack all that is stored so far."""
        repacks = tuple(self._repacks.values())
        self._repacks, self._repacked_size = {}, 0
        self._earlier_matrices = dict(self._matrices)
        return repacks

    def content(self) -> WeightBlock:
        return WeightBlock(self._file, self._file.tell(), self._file_hash.hexdigest())
