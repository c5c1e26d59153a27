"""Reading a map's operands and writing its results, a few vectors at a time.

A kernel names the elements that it wants by an origin in the map's shape, and a span for each
vector. So maps, prologues and epilogues share this code, whatever the loops around them are.
"""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.sizes import Size, Varying, total
from tvm_tflite_ext.ir.access import dense_strides
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import Jump, Map
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.kernels.blocks.formulas import lower
from tvm_tflite_ext.kernels.isa.base import LANE_BYTES, Isa
from tvm_tflite_ext.kernels.isa.bundles import filled
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.indices import greatest, least
from tvm_tflite_ext.kernels.language.memory import Memory
from tvm_tflite_ext.kernels.language.types import Bundle, Extent, Index, Vector
from tvm_tflite_ext.kernels.language.variables import as_index

# The elements that a vector holds, as [lane, axis] offsets from an origin.
Span: TypeAlias = Array
Origin: TypeAlias = Sequence[Extent]

# Lanes spread over at most this many vectors are loaded whole and shuffled; others run by run.
_SHUFFLED_VECTORS = 4
_FEWEST_TRANSPOSED_ROWS = 4
_RGB = 3
# With more instructions, the CPU waits on their chain unless a second vector runs beside the first.
_LONG_FORMULA = 24
_LONG_FUNCTIONS = {"sine", "logarithm", "erf", "inverse_root"}
# The operations that work as well on bytes and shorts as on 32-bit lanes.
_NARROW_OPERATIONS = {"input", "literal", "lookup", "clamp", "select", "lt", "xor", "bitcast"}


class _Piece(NamedTuple):
    """Elements that lie at known `offsets` from a `start` that only a run can tell."""

    start: Index
    offsets: list[int]


def span(start: Sequence[int], count: int, axis: int = -1) -> Span:
    """`count` neighbours along an axis."""
    offsets = np.full((count, len(start)), start, np.int64)
    offsets[:, axis] += np.arange(count)
    return offsets


def cut_span(whole: Span, lanes: int) -> list[Span]:
    return [whole[start : start + lanes] for start in range(0, len(whole), lanes)]


def spans_along(rank: int, count: int, lanes: int, axis: int = -1) -> list[Span]:
    """The vectors of `count` neighbours that start at the origin."""
    return cut_span(span((0,) * rank, count, axis), lanes)


def natural_lanes(isa: Isa, formula: Formula) -> int:
    """As many lanes as fill a register with the widest type. 64-bit types take two."""
    if any(instruction.op not in _NARROW_OPERATIONS for instruction in formula.instructions):
        return isa.lanes
    widest = max(dtypes.item_size(instruction.dtype) for instruction in formula.instructions)
    return isa.lanes_for(min(widest, LANE_BYTES))


def bundle_size(isa: Isa, formula: Formula, lanes: int) -> int:
    """How many vectors are computed side by side. They fill a register with the narrowest type."""
    if isa.converts_in_memory:
        return 1
    types = {formula.dtype}
    for instruction in formula.instructions:
        if instruction.op not in ("input", "literal") and instruction.dtype != "bool":
            types.add(instruction.dtype)
    narrowest = min(map(dtypes.item_size, types))
    filling = max(isa.lanes_for(narrowest) // lanes, 1)
    fewest = 1
    if isa.turns:
        fewest = isa.turns.vectors // filling * filling
    elif isa.has_vectors and any(each.op in _LONG_FUNCTIONS for each in formula.instructions):
        fewest = 4 if isa.lanes >= 8 else 2
    elif isa.has_vectors and len(formula.instructions) > _LONG_FORMULA:
        fewest = 4 if isa.lanes == 16 else 2
    return max(filling, fewest)


def _offset(origin: Origin, strides: Sequence[Size], start: Extent = 0) -> Index:
    axes = zip(origin, strides, strict=True)
    terms = (as_index(position) * as_index(stride) for position, stride in axes if stride)
    return sum(terms, as_index(start))


def _fixed_strides(strides: Sequence[Size]) -> list[int]:
    return [stride if isinstance(stride, int) else 0 for stride in strides]


def _varying_strides(strides: Sequence[Size]) -> list[Size]:
    return [stride if isinstance(stride, Varying) else 0 for stride in strides]


class Reader:
    """Evaluates a map. Its first operand may be None, and is then handed in by the kernel."""

    def __init__(
        self,
        code: Code,
        isa: Isa,
        function: Map,
        operands: Sequence[Buffer | None],
        jumps: Sequence[Jump] = (),
    ) -> None:
        self.code = code
        self.isa = isa
        self.function = function
        self._operands = operands
        self._jumps = jumps

    def evaluate(
        self, origin: Origin, spans: Sequence[Span], lanes: int, given: Iterable[Vector] = ()
    ) -> Bundle:
        """A vector of `lanes` for each span."""
        return self._evaluate(origin, spans, lanes, ready={0: list(given)} if given else {})

    def prefetch(self, origin: Origin) -> None:
        """Ask for the line that holds the last operand there, unless it is read by a table."""
        operand, access = self._operands[-1], self.function.accesses[-1]
        strides = [stride for stride in access.strides if not isinstance(stride, tuple)]
        if operand and len(strides) == len(origin) and self.isa.l1_bytes:
            self.code.prefetch(self.code.argument(operand), _offset(origin, strides, access.offset))

    def _evaluate(
        self, origin: Origin, spans: Sequence[Span], lanes: int, ready: Mapping[int, Bundle]
    ) -> Bundle:
        """`ready` has the vectors of some operands already, by their position."""
        formula = self.function.formula
        inputs: list[Bundle] = []
        for position, operand in enumerate(self._operands):
            if operand is None or position in ready or position not in formula.input_types:
                inputs.append(ready.get(position, []))
            else:
                loaded = self._read(operand, position, origin, spans, lanes)
                is_chosen = operand.data is not None and formula.selects
                inputs.append(self.isa.unmasked(self.code, loaded) if is_chosen else loaded)
        return lower(self.code, self.isa, formula, inputs, len(spans), lanes)

    def _read_transposed(
        self, origin: Origin, spans: Sequence[Span], lanes: int
    ) -> dict[int, Bundle]:
        """If the spans are a few whole rows, the operands whose columns are contiguous."""
        elements = np.concatenate(spans)
        rows = len(np.unique(elements[:, -2])) if len(origin) > 1 else 1
        width = len(elements) // rows
        is_square = rows == len(spans) and rows <= lanes
        if rows < _FEWEST_TRANSPOSED_ROWS or not (is_square or width <= _SHUFFLED_VECTORS):
            return {}
        columns = list(elements.reshape(rows, width, -1).swapaxes(0, 1))
        ready = {}
        for position, operand in enumerate(self._operands):
            if operand is None or not self.function.accesses[position].is_transposed:
                continue
            if is_square:
                read = self._read(operand, position, origin, columns, lanes)
                ready[position] = v.transposed(filled(read, lanes), self.code.let)[:rows]
            else:
                in_order = v.interleave(self._read(operand, position, origin, columns, rows))
                in_order = self.code.let(v.repeat_to(self.code.let(in_order), len(spans) * lanes))
                ready[position] = self.code.let_all(v.split(in_order, lanes))
        return ready

    def _read(
        self, operand: Buffer, position: int, origin: Origin, spans: Sequence[Span], lanes: int
    ) -> Bundle:
        code = self.code
        memory, access = code.argument(operand), self.function.accesses[position]
        jumps = [jump for jump in self._jumps if jump.operand == position]
        # An axis advances by a stride, or else through a table.
        strides: list[Size] = [0] * len(access.strides)
        tables: dict[int, Memory] = {}
        for axis, stride in enumerate(access.strides):
            if isinstance(stride, tuple):
                tables[axis] = code.constant(np.array(stride, np.int32))
            else:
                strides[axis] = stride
        base = code.let(_offset(origin, strides, access.offset))
        fixed_strides, varying_strides = _fixed_strides(strides), _varying_strides(strides)
        unknown_axes = set(tables)
        for each in (varying_strides, *(self._index_strides(jump) for jump in jumps)):
            unknown_axes.update(axis for axis, stride in enumerate(each) if stride)

        def unknown_steps(lane: list[int]) -> list[int]:
            """Its steps along the axes whose distances only a run can tell."""
            return [step if axis in unknown_axes else 0 for axis, step in enumerate(lane)]

        def find_pieces(elements: Span) -> Iterator[_Piece]:
            for steps, neighbours in itertools.groupby(elements.tolist(), unknown_steps):
                found: list[Index] = [
                    table.load(as_index(origin[axis]) + steps[axis])
                    for axis, table in tables.items()
                ]
                found += (self._distance(jump, origin, steps) for jump in jumps)
                start = code.let(sum(found, _offset(steps, varying_strides, base)))
                offsets = np.array(list(neighbours)) @ fixed_strides
                yield _Piece(start, offsets.tolist())

        def read_vector(elements: Span) -> Vector:
            pieces = [self._gather(memory, *piece) for piece in find_pieces(elements)]
            joined = code.let(v.join(pieces))
            return code.let(v.repeat_to(joined, lanes))

        is_one_element = not any(strides) and not unknown_axes
        if is_one_element:
            return [read_vector(spans[0])] * len(spans)
        has_short_runs = self.function.shape[-1] == _RGB and strides[-1] == 1 and unknown_axes
        if has_short_runs and dtypes.item_size(memory.dtype) == 1 and self.isa.has_vectors:
            gathered = self._gather_by_pairs(memory, find_pieces(np.concatenate(spans)))
            parts = zip(itertools.accumulate(map(len, spans)), map(len, spans), strict=True)
            vectors = (v.part(gathered, end - count, count) for end, count in parts)
            return [code.let(v.repeat_to(code.let(vector), lanes)) for vector in vectors]
        return [read_vector(elements) for elements in spans]

    def _index_strides(self, jump: Jump) -> list[Size]:
        strides = self.function.accesses[jump.indices].strides
        return [stride for stride in strides if not isinstance(stride, tuple)]

    def _distance(self, jump: Jump, origin: Origin, steps: Sequence[int]) -> Index:
        """How far a jump leads, that many steps from the origin."""
        indices, strides = self._operands[jump.indices], self._index_strides(jump)
        assert indices is not None
        start = _offset(origin, strides, self.function.accesses[jump.indices].offset)
        index = self.code.load(self.code.argument(indices), _offset(steps, strides, start), 1)
        return least(greatest(index, 0), jump.extent - 1) * as_index(jump.stride)

    def _gather(self, memory: Memory, start: Index, offsets: list[int]) -> Vector:
        lowest = min(offsets)
        extent = max(offsets) - lowest + 1
        if extent <= _SHUFFLED_VECTORS * len(offsets):
            loaded = self.code.load(memory, start + lowest, extent)
            return v.shuffle([loaded], [offset - lowest for offset in offsets])
        runs = _adjoining(offsets, [1] * len(offsets))
        return v.join([memory.load(start + offsets[run[0]], len(run)) for run in runs])

    def _gather_by_pairs(self, memory: Memory, pieces: Iterable[_Piece]) -> Vector:
        """Bytes from many short runs. Two at a time go straight from memory into their lane."""
        words: list[Vector] = []
        picks: list[int] = []
        for start, offsets in pieces:
            places: dict[int, int] = {}
            for offset in offsets:
                if offset not in places:
                    first = offset if offset + 1 in offsets else offset - 1
                    if first in offsets:
                        places |= {first: 2 * len(words), first + 1: 2 * len(words) + 1}
                        words.append(v.bits(memory.load(start + first, 2), "uint16"))
                    else:
                        places[offset] = 2 * len(words)
                        words.append(v.cast(v.bits(memory.load(start + offset), "uint8"), "uint16"))
                picks.append(places[offset])
        joined = self.code.let(v.bits(v.join(words), memory.dtype))
        return self.code.let(v.shuffle([joined], picks))


def _adjoining(starts: Sequence[Size], lengths: Sequence[int]) -> list[list[int]]:
    """The numbers of pieces, in runs in which each piece starts where the one before ends."""
    runs: list[list[int]] = []
    end: Size | None = None
    for number, (start, length) in enumerate(zip(starts, lengths, strict=True)):
        if start != end:
            runs.append([])
        runs[-1].append(number)
        end = start + length
    return runs


class Writer(Reader):
    """Evaluates a map and stores the results, which are dense in the map's shape."""

    def __init__(
        self,
        code: Code,
        isa: Isa,
        function: Map,
        operands: Sequence[Buffer | None],
        result: Buffer,
        jumps: Sequence[Jump] = (),
    ) -> None:
        super().__init__(code, isa, function, operands, jumps)
        self._result = code.argument(result)
        self._strides = dense_strides(function.shape)

    def write(
        self, origin: Origin, spans: Sequence[Span], lanes: int, given: Iterable[Vector] = ()
    ) -> None:
        """`given` is drawn on one bundle at a time, so that few of its values are live at once."""
        remaining = iter(given)
        base = self.code.let(_offset(origin, self._strides))
        is_plain = not any(access.is_transposed for access in self.function.accesses)
        transposed = {} if is_plain else self._read_transposed(origin, spans, lanes)
        size = bundle_size(self.isa, self.function.formula, lanes)
        for first in range(0, len(spans), size):
            bundle = slice(first, first + size)
            ready = {position: vectors[bundle] for position, vectors in transposed.items()}
            if self._operands and self._operands[0] is None:
                ready[0] = list(itertools.islice(remaining, size))
            self._store(base, spans[bundle], self._evaluate(origin, spans[bundle], lanes, ready))

    def _store(self, base: Index, spans: Sequence[Span], results: Bundle) -> None:
        """Vectors that are neighbours in memory are stored as one."""
        firsts: list[list[int]] = [elements[0].tolist() for elements in spans]
        starts = [total(map(operator.mul, first, self._strides)) for first in firsts]
        lengths = [len(elements) for elements in spans]
        for run in _adjoining(starts, lengths):
            pieces = [v.part(results[number], 0, lengths[number]) for number in run]
            first = firsts[run[0]]
            start = _offset(first, _varying_strides(self._strides), base)
            displacement = _offset(first, _fixed_strides(self._strides))
            self.code.store(self._result, start + displacement, v.join(pieces))


def epilogue_of(step: Step) -> Map:
    """The step's own, or else one that copies."""
    if step.epilogue:
        return step.epilogue
    grid = result_grid(step.primitive)
    assert grid is not None
    return Map.copy(grid, step.results[0].dtype)


def epilogue_writer(code: Code, isa: Isa, step: Step) -> Writer:
    """Takes the primitive's results as `given`."""
    return Writer(code, isa, epilogue_of(step), [None, *step.extras], step.results[0])
