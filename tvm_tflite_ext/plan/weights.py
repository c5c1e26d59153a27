"""How constants are stored: in one block of bytes, each distinct content once."""

import copy
import hashlib
from collections.abc import Hashable

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.packing import Packed, Packing
from tvm_tflite_ext.plan.plan import Place, Region, Repack, WeightBlock


class Weights:
    """Those of one plan. `for_next_plan` goes on in the same block."""

    def __init__(self) -> None:
        self._stored: dict[bytes, tuple[Place, Array]] = {}
        self._size = 0
        # Where each matrix is stored, by this plan or an earlier one, and by earlier ones alone.
        self._matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._earlier_matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._repacks: dict[bytes, Repack] = {}
        self._repacked_size = 0

    def for_next_plan(self) -> "Weights":
        """That plan repacks the matrices that are stored so far, and does not store them again."""
        following = Weights()
        following._stored = copy.copy(self._stored)
        following._size = self._size
        following._matrices = copy.copy(self._matrices)
        following._earlier_matrices = self._matrices
        return following

    def add(self, data: Array, packed: Packed | None = None) -> Place:
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        digest = hashlib.sha256(content.data).digest()
        if digest not in self._stored:
            if packed and self._can_repack(packed):
                return self._repack(digest, content.size, packed)
            self._stored[digest] = Place(Region.WEIGHTS, self._size, content.size), content
            self._size += aligned(content.size)
        place, _ = self._stored[digest]
        if packed:
            self._matrices.setdefault(packed.matrix, (place, packed.packing))
        return place

    def _can_repack(self, packed: Packed) -> bool:
        if packed.matrix not in self._earlier_matrices:
            return False
        _, stored_packing = self._earlier_matrices[packed.matrix]
        return packed.packing.can_be_made_from(stored_packing)

    def _repack(self, digest: bytes, size: int, packed: Packed) -> Place:
        if digest not in self._repacks:
            target = Place(Region.REPACKED, self._repacked_size, size)
            source, source_packing = self._earlier_matrices[packed.matrix]
            self._repacks[digest] = Repack(target, packed.packing, source, source_packing)
            self._repacked_size += aligned(size)
        return self._repacks[digest].target

    @property
    def repacks(self) -> tuple[Repack, ...]:
        return tuple(self._repacks.values())

    def content(self) -> WeightBlock:
        pieces: list[bytes | memoryview] = []
        for place, content in self._stored.values():
            pieces += [content.data, bytes(aligned(place.size) - place.size)]
        return WeightBlock(tuple(pieces))
