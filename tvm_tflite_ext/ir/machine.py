"""What the passes and the schedule know of a CPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """Each field is one fact. `kernels.isa.base.Isa` adds the instructions to this record."""

    name: str = "portable"
    # How many 32-bit elements a vector holds, and how many vectors the registers hold.
    lanes: int = 4
    registers: int = 16
    # The data caches of one core. Both are zero where all memory is equally near.
    l1_bytes: int = 32 << 10
    l2_bytes: int = 1 << 20
    has_threads: bool = True
    # Whether float64 arithmetic has instructions of its own, and is not emulated.
    has_fast_doubles: bool = True
    # Whether RAM and flash are so scarce that saving them is worth some time.
    saves_memory: bool = False
    # Whether its fastest dot product of bytes takes only unsigned inputs.
    multiplies_unsigned: bool = False
    # Whether it multiplies int16 inputs by int8 weights as fast as it does two bytes.
    multiplies_shorts: bool = False
    # Whether one instruction widens a vector of float16.
    converts_halves: bool = False
    # Whether `multiply_add` rounds only once.
    fuses_products: bool = False
    # Whether `saturate_halved` is its fastest way from floats to bytes.
    rounds_by_halving: bool = False
    # With `precision="half"`, the 16-bit type in which float layers multiply, if there is one.
    half_type: str | None = None

    @property
    def has_vectors(self) -> bool:
        return self.lanes > 1

    @property
    def longest_fused_function(self) -> int:
        """In instructions. A longer function is faster alone than as an epilogue."""
        return 72

    @property
    def multiplies_halves(self) -> bool:
        return self.half_type is not None

    @property
    def stores_halves(self) -> bool:
        return self.multiplies_halves and self.converts_halves

    @property
    def computes_lines(self) -> bool:
        """Whether a straight table of bytes is cheap for it: see `ir/byte_lines.py`."""
        return self.has_vectors and not self.saves_memory
