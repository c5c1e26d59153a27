"""The DSP extension's two ways to multiply windows by bytes.

SXTB16 widens the even or the odd bytes of a word, and SMLAD adds the products of two such pairs.
So a unit is four inputs, as two pairs. Each loop takes all fourteen registers.
"""

from dataclasses import dataclass
from typing import ClassVar

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.arithmetic import ceil_div
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.kernels.isa.dot import Sums
from tvm_tflite_ext.kernels.isa.window_dot import WindowDot, Windows
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code
from tvm_tflite_ext.kernels.language.layout import Layout
from tvm_tflite_ext.kernels.language.loops import chunks
from tvm_tflite_ext.kernels.language.memory import Memory, Place
from tvm_tflite_ext.kernels.language.thumb import Block
from tvm_tflite_ext.kernels.language.types import Bundle, Expr, Index
from tvm_tflite_ext.kernels.language.view import View

_UNIT = 4
_UNROLLED_UNITS = 4
# The elements of a unit that make up each of its pairs, by the bytes of an input.
_PAIRS = {1: [[0, 2], [1, 3]], 2: [[0, 1], [2, 3]]}
_INPUTS, _WEIGHTS, _COUNTER = "r5", "r6", "r7"


@dataclass(frozen=True)
class _PairDot(WindowDot):
    name: ClassVar[str] = "smlad"
    unit: int = _UNIT

    @property
    def _input_bytes(self) -> int:
        return dtypes.item_size(self.input_type)

    @property
    def _widening(self) -> str:
        return "sxtb16" if self.is_signed else "uxtb16"

    def _by_pair(self, weights: Array) -> Array:
        """As [filter, unit, pair, half]."""
        return weights[:, :, _PAIRS[self._input_bytes]]

    def _widen(self, block: Block, even: str, word: str) -> None:
        """The word keeps its odd bytes."""
        block.emit(self._widening, even, word)
        block.emit(self._widening, word, word, "ror #8")


@dataclass(frozen=True)
class StagedDot(_PairDot):
    """For inputs that are staged as pairs of 16 bits. A word of weights serves two filters."""

    rows: int = 3
    columns: int = 2
    staged_words: ClassVar[int] = 2

    def stored_filters(self, filters: int) -> int:
        return self.columns

    def pack(self, weights: Array) -> Array:
        return self._by_pair(weights).transpose(1, 2, 3, 0)

    def stage(self, code: Code, stage: Memory, windows: Windows, row: Index, source: Place) -> None:
        whole_units, rest = divmod(windows.length, _UNIT)
        layout = Layout(unit=ceil_div(windows.length, _UNIT), pair=2, row=windows.rows)
        target = View(code, stage, layout).at(row=row)

        def stage_unit(unit: Index, start: Index) -> None:
            for pair, word in enumerate(self._pairs(code, source.memory, source.start + start)):
                target.store(word, unit=unit, pair=pair)

        for first, count in chunks(code, whole_units, _UNROLLED_UNITS):
            code.keep_rolled()
            for offset in range(count):
                stage_unit(first + offset, (first + offset) * _UNIT)
        if rest:
            stage_unit(whole_units, windows.length - _UNIT)

    def _pairs(self, code: Code, memory: Memory, start: Index) -> list[Expr]:
        if self.input_type == "int16":
            return code.let_all(v.bits(memory.load(start + at, 2), "int32") for at in (0, 2))
        word = code.let(v.bits(memory.load(start, _UNIT), "int32"))
        rotated = v.lanewise("llvm.fshr", word, word, v.like(word, 8))
        return [v.lanewise(f"llvm.arm.{self._widening}", each) for each in (word, rotated)]

    def multiply(self, code: Code, biases: Bundle, windows: Windows, weights: Place) -> Sums:
        pairs = ("r0", "r1", "r2")[: windows.rows]
        factors = ("r3", "r4")
        whole_tile = (("r8", "r9"), ("r10", "r11"), ("r12", "lr"))
        sums = [totals[: len(biases)] for totals in whole_tile[: windows.rows]]
        block = Block()
        block.point(_INPUTS, windows.first)
        block.point(_WEIGHTS, weights)
        for totals in sums:
            for total, bias in zip(totals, biases, strict=True):
                block.give(total, bias)

        pair_count = 2 * ceil_div(windows.length, _UNIT)
        for _ in block.repeat(pair_count, 2 * _UNROLLED_UNITS, _COUNTER):
            block.load_words(factors[1:], _WEIGHTS)
            block.load_words(pairs, _INPUTS)
            self._widen(block, *factors)
            for pair, totals in zip(pairs, sums, strict=True):
                for total, factor in zip(totals, factors, strict=False):
                    block.emit("smlad", total, pair, factor, total)
        results = iter(block.run(code, [total for totals in sums for total in totals]))
        return [[next(results) for _ in totals] for totals in sums]


@dataclass(frozen=True)
class DirectDot(_PairDot):
    """For one window, whose inputs are widened as they are loaded."""

    rows: int = 1
    columns: int = 4

    def pack(self, weights: Array) -> Array:
        return self._by_pair(weights).transpose(1, 0, 3, 2)

    def multiply(self, code: Code, biases: Bundle, windows: Windows, weights: Place) -> Sums:
        words = ("r0", "r1", "r2", "r3")[: len(biases)]
        sums = ("r10", "r11", "r12", "lr")[: len(biases)]
        even_factors, even_inputs, odd_inputs = "r4", "r8", "r9"
        block = Block()
        block.point(_INPUTS, windows.first)
        block.point(_WEIGHTS, weights)
        for total, bias in zip(sums, biases, strict=True):
            block.give(total, bias)
        is_wide = self.input_type == "int16"

        def add_unit() -> None:
            if is_wide:
                block.load_words([even_inputs], _INPUTS)
            block.load_words([odd_inputs], _INPUTS)
            block.load_words(words, _WEIGHTS)
            if not is_wide:
                self._widen(block, even_inputs, odd_inputs)
            for total, word in zip(sums, words, strict=True):
                self._widen(block, even_factors, word)
                block.emit("smlad", total, even_inputs, even_factors, total)
                block.emit("smlad", total, odd_inputs, word, total)

        whole_units, rest = divmod(windows.length, _UNIT)
        for _ in block.repeat(whole_units, _UNROLLED_UNITS, _COUNTER):
            add_unit()
        if rest:
            block.emit("sub", _INPUTS, f"#{(_UNIT - rest) * self._input_bytes}")
            add_unit()
        return [block.run(code, sums)]
