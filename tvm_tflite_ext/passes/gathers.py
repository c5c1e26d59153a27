"""Folding gathers into the map that alone reads them.

A converter reads through a table what it knows at compile time, as when it resizes an image. Where
sizes vary it must gather instead, and this pass gives it back the one kernel.
"""

from __future__ import annotations

from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.sizes import Size, lowest
from tvm_tflite_ext.ir.access import Access, coalesce
from tvm_tflite_ext.ir.composition import compose
from tvm_tflite_ext.ir.primitives import Gather, IndexedMap, Jump, Map
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.passes.graph import Uses, merged_sources


class _Index(NamedTuple):
    """Indices that move a read on by `stride` each, up to `extent` of them."""

    buffer: Buffer
    access: Access
    extent: Size
    stride: Size


class _Read(NamedTuple):
    buffer: Buffer
    access: Access
    indices: tuple[_Index, ...] = ()


def absorb_gathers(uses: Uses, step: Step) -> None:
    function = step.primitive
    if not isinstance(function, Map) or not function.symbols:
        return
    reads = list(map(_Read, step.operands, function.accesses))
    tried: set[Buffer] = set()
    while pending := [read.buffer for read in reads if read.buffer not in tried]:
        gathered = pending[0]
        tried.add(gathered)
        producer = uses.writer.get(gathered)
        if producer is None or uses.only_reader(gathered) is not step:
            continue
        through = _all_through(producer, function.shape, reads)
        if through is not None:
            reads = through
            primitive, operands = _indexed_map(function, reads)
            sources = merged_sources(producer, step)
            uses.replace(step, Step(primitive, operands, step.results, sources))
            # What another gather read too may now have this one reader.
            tried.clear()


def _all_through(producer: Step, shape: Shape, reads: list[_Read]) -> list[_Read] | None:
    """The same reads, with those of a gather's result going to its source."""
    gather, result = producer.primitive, producer.results[0]
    if not isinstance(gather, Gather) or lowest(gather.extent) < 1:
        return None
    if any(index.buffer is result for read in reads for index in read.indices):
        return None
    moved = []
    for read in reads:
        through = (
            _through(gather, producer.operands, shape, read) if read.buffer is result else read
        )
        if through is None:
            return None
        moved.append(through)
    return moved


def _through(gather: Gather, operands: list[Buffer], shape: Shape, read: _Read) -> _Read | None:
    # The indices that the read has already count as further axes.
    rank = len(shape)
    whole_shape = (*shape, *(index.extent for index in read.indices))
    whole = Access((*read.access.strides, *(i.stride for i in read.indices)), read.access.offset)
    grid = gather.outer, gather.count, gather.inner
    to_source = compose(whole_shape, whole, grid, Access((gather.extent * gather.inner, 0, 1)))
    to_indices = compose(whole_shape, whole, grid, Access((0, 1, 0)))
    if to_source is None or to_indices is None or any(to_indices.strides[rank:]):
        return None
    strides = [stride for stride in to_source.strides[rank:] if not isinstance(stride, tuple)]
    has_tables = any(isinstance(stride, tuple) for stride in to_indices.strides)
    if has_tables or len(strides) < len(read.indices):
        return None

    source, indices = operands
    source_access, index_access = (
        Access(access.strides[:rank], access.offset) for access in (to_source, to_indices)
    )
    # A vector's lanes should share their index.
    axes, (merged,) = coalesce(shape, [index_access])
    if axes and merged.strides[-1]:
        return None
    earlier = (i._replace(stride=stride) for i, stride in zip(read.indices, strides, strict=True))
    added = _Index(indices, index_access, gather.extent, gather.inner)
    return _Read(source, source_access, (*earlier, added))


def _indexed_map(function: Map, reads: list[_Read]) -> tuple[IndexedMap, list[Buffer]]:
    """The indices follow the formula's operands, each once."""
    operands = [(read.buffer, read.access) for read in reads]
    jumps = []
    for position, read in enumerate(reads):
        for buffer, access, extent, stride in read.indices:
            if (buffer, access) not in operands[len(reads) :]:
                operands.append((buffer, access))
            indices = operands.index((buffer, access), len(reads))
            jumps.append(Jump(position, indices, extent, stride))
    accesses = tuple(access for _, access in operands)
    primitive = IndexedMap(Map(function.shape, function.formula, accesses), tuple(jumps))
    return primitive, [buffer for buffer, _ in operands]
