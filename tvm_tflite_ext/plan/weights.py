"""How constants are stored: in one file, which holds each distinct content once."""

import copy
import hashlib
from collections.abc import Callable, Hashable
from typing import BinaryIO

import numpy as np

from tvm_tflite_ext.base.arithmetic import aligned
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.ir.packing import Packed, Packing
from tvm_tflite_ext.plan.plan import Place, Region, Repack, WeightBlock

_BYTES_PER_RELEASE = 8 << 20


class Weights:
    """The constants of one plan. Each is written to `file` when it is added, and is not kept.

    `release_sources` is called now and then, to drop the pages that they were packed from.
    """

    def __init__(self, file: BinaryIO, release_sources: Callable[[], None] = lambda: None) -> None:
        self._file = file
        self._release_sources = release_sources
        self._bytes_since_release = 0
        self._file_hash = hashlib.sha256()
        # Where each content lies, by its digest.
        self._stored: dict[bytes, Place] = {}
        # Where each matrix is stored, by this plan or an earlier one, and by earlier ones alone.
        self._matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._earlier_matrices: dict[Hashable, tuple[Place, Packing]] = {}
        self._repacks: dict[bytes, Repack] = {}
        self._repacked_size = 0

    def for_next_plan(self) -> "Weights":
        """Go on in the same file. The next plan repacks the matrices that are stored so far."""
        following = Weights(self._file, self._release_sources)
        following._file_hash = self._file_hash
        following._stored = self._stored
        following._matrices = copy.copy(self._matrices)
        following._earlier_matrices = self._matrices
        return following

    def add(self, data: Array, packed: Packed | None = None) -> Place:
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
        digest = hashlib.sha256(content).digest()
        self._note_added(len(content))
        if digest not in self._stored:
            if packed and self._can_repack(packed):
                return self._repack(digest, len(content), packed)
            self._stored[digest] = self._append(content)
        place = self._stored[digest]
        if packed:
            self._matrices.setdefault(packed.matrix, (place, packed.packing))
        return place

    def _note_added(self, size: int) -> None:
        self._bytes_since_release += size
        if self._bytes_since_release >= _BYTES_PER_RELEASE:
            self._release_sources()
            self._bytes_since_release = 0

    def _append(self, content: memoryview) -> Place:
        place = Place(Region.WEIGHTS, self._file.tell(), len(content))
        padding = bytes(aligned(place.size) - place.size)
        for piece in (content, padding):
            self._file.write(piece)
            self._file_hash.update(piece)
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
        return WeightBlock(self._file, self._file.tell(), self._file_hash.hexdigest())
