"""The register tile of every matrix-like kernel, and its innermost loop.

for each unit of the sum:
    load an input for each row, and a vector of weights for each column
    sums[row][column] += input[row] * weights[column]
"""

import functools
import itertools
from collections.abc import Callable
from typing import Protocol, TypeAlias

from tvm_tflite_ext.kernels.isa.dot import Dot, Sums
from tvm_tflite_ext.kernels.isa.folded_dot import FoldedDot
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import ceil_quotient
from tvm_tflite_ext.kernels.language.loops import KnownPiece, chunks
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Extent, Index, Vector

_MOST_COPIES = 4
# A loop's own instructions stay a small share if its body has this many products.
_PRODUCTS_PER_ITERATION = 24
_MOST_LOADS_PER_ITERATION = 4
# A loop over so few units would cost more than some spills do.
_SHORT_RUN = 4


# Is told the first unit of each iteration, and how many it has.
LookAhead: TypeAlias = Callable[[Index, int], None]


class LoadInputs(Protocol):
    def __call__(self, row: int, unit: Index, count: int) -> Vector:
        """`count` units of a row's input, from `unit` on."""


class LoadWeights(Protocol):
    def __call__(self, column: int, unit: Index) -> Vector:
        """One unit of weights for each lane of a column."""


def zero_sums(dot: Dot, rows: int, columns: int) -> Sums:
    zero = v.const(0, dot.part_type, dot.lanes * dot.sum_parts)
    return [[zero] * columns for _ in range(rows)]


class Tile:
    """Sums in registers, with a row per pixel and a column per vector of channels.

    A small tile would wait for each sum in turn, so its units go to several copies of it by turns.
    """

    def __init__(self, code: Code, dot: Dot, initial: Sums) -> None:
        self._code = code
        self._dot = dot
        self._rows = len(initial)
        self._computed_rows = dot.computed_rows(self._rows)
        self._columns = len(initial[0])
        # Rows that only fill up an instruction repeat the last.
        padded = [initial[min(row, self._rows - 1)] for row in range(self._computed_rows)]
        self._copies = [self._registers(dot.exchange(code, padded))]
        for _ in range(1, self._copy_count()):
            zeros = zero_sums(dot, self._computed_rows, self._columns)
            self._copies.append(self._registers(zeros))

    def _registers(self, initial: Sums) -> list[list[Register]]:
        return [[Register(self._code, value) for value in row] for row in initial]

    def _copy_count(self) -> int:
        dot = self._dot
        if dot.in_order:
            return 1
        cycles_per_unit = dot.cost * self._computed_rows * self._columns
        return min(max(int(dot.latency / cycles_per_unit), 1), _MOST_COPIES)

    def _is_crowded(self, units: Extent) -> bool:
        """Whether LLVM, which adds up several units' products first, would spill sums for them."""
        dot = self._dot
        if self._rows == 1:
            return dot.is_wide and dot.temporaries > 0 and self._columns >= 8
        is_short_run = isinstance(units, int) and units <= _SHORT_RUN
        is_wide_float = dot.sum_type == "float32" and dot.operand_size >= 8
        is_full = self._rows * self._columns > dot.registers // 2
        return is_full and is_wide_float and not dot.in_order and not is_short_run

    def _units_per_iteration(self, is_crowded: bool) -> int:
        units_per_load = self._dot.units_per_load
        if is_crowded or (self._rows > 1 and not self._dot.is_unrolled):
            return units_per_load
        products_per_load = self._computed_rows * self._columns * units_per_load
        loads = min(_PRODUCTS_PER_ITERATION // products_per_load, _MOST_LOADS_PER_ITERATION)
        return max(loads, 1) * units_per_load

    def multiply(
        self,
        units: Extent,
        load_inputs: LoadInputs,
        load_weights: LoadWeights,
        look_ahead: LookAhead | None = None,
    ) -> None:
        """Add a run of units."""
        code, dot = self._code, self._dot
        is_crowded = self._is_crowded(units)
        per_iteration = self._units_per_iteration(is_crowded)
        for start, length in chunks(code, units, per_iteration):
            # LLVM would reorder and spill the wide sums of a loop that it unrolls further.
            is_in_loop = length == per_iteration and not isinstance(start, int)
            if is_in_loop and (dot.is_wide or is_crowded):
                code.keep_rolled()
            if look_ahead:
                look_ahead(start, length)
            copies = self._values()
            for done, count in _loads(length, dot.units_per_load):
                first = start + done
                inputs = code.let_all(load_inputs(row, first, count) for row in range(self._rows))
                while len(inputs) < self._computed_rows:
                    inputs.append(inputs[-1])
                for unit in range(count):
                    columns = range(self._columns)
                    weights = code.let_all(load_weights(column, first + unit) for column in columns)
                    turn = (done + unit) % len(copies)
                    copies[turn] = dot.step(code, copies[turn], inputs, unit, weights)
            self._set_values(copies)

    def multiply_run(
        self,
        length: Extent,
        load_inputs: LoadInputs,
        load_weights: LoadWeights,
        look_ahead: LookAhead | None = None,
    ) -> None:
        """Add a run of elements. Its last unit may read past it, and has zero weights there."""
        dot = self._dot
        if not (isinstance(dot, FoldedDot) and isinstance(length, int) and length % dot.depth):
            self.multiply(ceil_quotient(length, dot.depth), load_inputs, load_weights, look_ahead)
            return
        whole_units, rest = divmod(length, dot.depth)

        def load_last_inputs(row: int, unit: Index, count: int) -> Vector:
            return dot.cut_off(load_inputs(row, whole_units, count), rest)

        self.multiply(whole_units, load_inputs, load_weights)
        self.multiply(1, load_last_inputs, lambda column, unit: load_weights(column, whole_units))

    def _values(self) -> list[Sums]:
        """They must be used before the registers are set."""
        return [[[register.current for register in row] for row in copy] for copy in self._copies]

    def _set_values(self, copies: list[Sums]) -> None:
        rows = zip(itertools.chain(*self._copies), itertools.chain(*copies), strict=True)
        for registers, values in rows:
            for register, value in zip(registers, values, strict=True):
                register.set(value)

    def sums(self) -> Sums:
        """They read the registers wherever they are used, so nothing may be added after."""
        copies_by_row = zip(*self._values(), strict=True)
        totals = [list(map(_total, *copies)) for copies in copies_by_row]
        return self._dot.exchange(self._code, totals)[: self._rows]


def _total(*terms: Vector) -> Vector:
    return functools.reduce(tirx.Add, terms)


def _loads(units: int, units_per_load: int) -> list[KnownPiece]:
    """Full loads, and then ever shorter ones, so that none reads past the last unit."""
    loads = []
    done, count = 0, units_per_load
    while done < units:
        while count > units - done:
            count //= 2
        loads.append(KnownPiece(done, count))
        done += count
    return loads
