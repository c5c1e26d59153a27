"""Limits on how much is decoded. Tables may share vectors, so a small file can claim any size."""

from collections import Counter

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.model.table import Table

_MOST_WEIGHTS_PER_BYTE = 4


class OverBudgetError(UnsupportedModelError):
    """Ends the reading at once, where other problems are collected."""


class Budget:
    """Reads the fields whose size the file chooses, and counts them."""

    def __init__(self) -> None:
        self._spent: Counter[str] = Counter()
        self._limits = {
            "tensors": limits.TENSORS,
            "operators": limits.OPERATORS,
            "operands": 8 * limits.TENSORS,
            "decoded bytes": limits.DECODED_BYTES,
        }

    def allow_for_file(self, file_bytes: int) -> None:
        """A large file may rightly hold more narrow weights, each of which unpacks to a byte."""
        self._limits["decoded bytes"] += _MOST_WEIGHTS_PER_BYTE * file_bytes

    def spend(self, amount: int, what: str) -> None:
        self._spent[what] += amount
        limit = self._limits[what]
        if self._spent[what] > limit:
            raise OverBudgetError(f"the model has more than {limit} {what}, which is the limit")

    def length(self, owner: Table, field: str, what: str) -> int:
        """Count a vector of tables, which will be read."""
        length = owner.length(field)
        self.spend(length, what)
        return length

    def tables(self, owner: Table, field: str, what: str = "operands") -> list[Table]:
        length = self.length(owner, field, what)
        return [owner.element(field, index) for index in range(length)]

    def integers(self, owner: Table, field: str) -> tuple[int, ...]:
        if not owner.has(field):
            return ()
        vector = owner.vector(field)
        self.spend(vector.size, "operands")
        return tuple(vector.tolist())

    def text(self, owner: Table, field: str) -> str:
        raw = owner.string(field)
        self.spend(len(raw), "decoded bytes")
        return raw.decode(errors="replace")
