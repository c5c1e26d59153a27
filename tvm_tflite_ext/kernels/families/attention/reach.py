"""Which keys a task of either attention kernel has to read."""

from collections.abc import Iterator

from tvm_tflite_ext.kernels.blocks.elements import span
from tvm_tflite_ext.kernels.families.attention.operands import Operands
from tvm_tflite_ext.kernels.language import vectors as v
from tvm_tflite_ext.kernels.language.code import Code, Register
from tvm_tflite_ext.kernels.language.indices import greatest, is_less, least, quotient
from tvm_tflite_ext.kernels.language.tir import tirx
from tvm_tflite_ext.kernels.language.types import Expr, Index


class Attempt:
    """A task's first attempt leaves out the keys that the masks remove.

    That is right unless all the scores of a row turn out as low as theirs. Then a second attempt
    takes all keys.
    """

    def __init__(self, code: Code, operands: Operands, keys: Index) -> None:
        self.code = code
        self.keys = keys
        self.reader = operands.reach
        self._safe_top = operands.attention.outweighs_removed
        self._has_failed = Register(code, 0)
        self._is_second: Expr = tirx.const(False)

    def until_right(self) -> Iterator[None]:
        """The loop over the attempts."""
        if not self.reader:
            yield
            return
        with self.code.loop(2) as number, self.code.when(number <= self._has_failed.get()):
            self._is_second = v.index_expr(number) > 0
            yield

    def ends(self, batch: Index, head: Index, query: Index) -> tuple[Index, Index]:
        """A row's first key in this attempt, and the one past its last."""
        if not self.reader:
            return 0, self.keys
        spans = [span((0, 0, 0, end), 1) for end in (0, 1)]
        first, stop = self.reader.evaluate((batch, head, query, 0), spans, lanes=1)
        first = tirx.Select(self._is_second, v.index_expr(0), first)
        return first, tirx.Select(self._is_second, v.index_expr(self.keys), stop)

    def confirm(self, batch: Index, head: Index, query: Index, top: Expr) -> None:
        """`top` is the row's highest score."""
        if not self.reader:
            return
        with self.code.when(top <= v.like(top, self._safe_top)):
            first, stop = self.ends(batch, head, query)
            with self.code.when(is_less(stop - first, self.keys)):
                self._has_failed.set(1)


class Reach:
    """The keys that an attempt takes for any of some queries."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._first = Register(attempt.code, attempt.keys)
        self._stop = Register(attempt.code, 0)

    def include(self, batch: Index, head: Index, query: Index) -> None:
        if self._attempt.reader:
            first, stop = self._attempt.ends(batch, head, query)
            self._first.set(least(self._first.get(), first))
            self._stop.set(greatest(self._stop.get(), stop))

    @property
    def first(self) -> Index:
        return self._first.get() if self._attempt.reader else 0

    @property
    def stop(self) -> Index:
        return self._stop.get() if self._attempt.reader else self._attempt.keys

    def blocks(self, size: int) -> Iterator[tuple[Index, Index]]:
        """A loop over the keys, which gives each block's first key and its count."""
        code, first, stop = self._attempt.code, self.first, self.stop
        # Without a query, the first key lies past the last.
        count = greatest(stop - first, 0)
        for block in code.each(0, quotient(count + (size - 1), size)):
            key = code.let(first + block * size)
            yield key, code.let(least(stop - key, size))
