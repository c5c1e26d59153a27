"""A plan: which kernels run, in what order, on which bytes.

Places are fixed, and hold the most that a run can need. What varies is how much of a place is used.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple, TypeAlias

from tvm_tflite_ext.base.errors import Blame
from tvm_tflite_ext.base.sizes import Size, Symbol, highest
from tvm_tflite_ext.ir.packing import Packing

# A symbol's value is an int32.
SLOT_BYTES = 4


class Region(enum.Enum):
    """The workspace holds the states and the symbols, then the arena of the entry that runs."""

    WEIGHTS = "weights"
    # Weights that a library for several CPUs makes at its start, from another plan's.
    REPACKED = "repacked"
    STATE = "state"
    # These belong to one run of a routine.
    ARENA = "arena"
    INPUT = "input"
    OUTPUT = "output"


class Place(NamedTuple):
    """`size` bytes from `offset` on. `number` tells which input or output."""

    region: Region
    offset: int
    size: int
    number: int = 0

    @property
    def end(self) -> int:
        return self.offset + self.size

    def overlaps(self, other: Place) -> bool:
        is_same_memory = (self.region, self.number) == (other.region, other.number)
        return is_same_memory and max(self.offset, other.offset) < min(self.end, other.end)

    def part(self, offset: int, size: int) -> Place:
        return Place(self.region, self.offset + offset, size, self.number)


class Origin(NamedTuple):
    """What a profile says about a call."""

    primitive: str
    operators: tuple[str, ...]
    multiply_accumulates: Size


class Overlap(NamedTuple):
    """A result that is written over an operand, and has to start `lead` bytes before it."""

    operand: Place
    result: Place
    lead: int


@dataclass(frozen=True)
class Call:
    """A kernel's `tasks` are independent, unless it has an `overlap`. It is given its `symbols`.

    `gain` is the work less the cost of sharing it. Threads take part in runs where it is positive.
    They measure their speeds on a call that `is_long`.
    """

    kernel: str
    arguments: tuple[Place, ...]
    scratch: Place
    symbols: tuple[Symbol, ...]
    tasks: Size
    gain: Size
    origin: Origin
    overlap: Overlap | None = None
    is_long: bool = False

    @property
    def is_parallel(self) -> bool:
        """Whether it is in any run."""
        return not self.overlap and highest(self.tasks) > 1 and highest(self.gain) > 0


@dataclass(frozen=True)
class Copy:
    """Of the first `size` bytes."""

    target: Place
    source: Place
    size: Size


@dataclass(frozen=True)
class Fill:
    """Sets every byte of `target`."""

    target: Place
    byte: int


@dataclass(frozen=True)
class Randomize:
    """Fills `target` from the system's source of randomness, if there is one."""

    target: Place


Reset: TypeAlias = Copy | Fill | Randomize


class Failure(NamedTuple):
    """Ends a run with the number at `earlier` if there is one and it is set, or else `message`."""

    message: int
    earlier: Place | None


@dataclass(frozen=True)
class Assign:
    """Gives a symbol the int32 at `source`. Fails if that is outside the symbol's bounds."""

    symbol: Symbol
    source: Place
    failure: Failure


@dataclass(frozen=True)
class Require:
    """Fails unless `size` is at most zero."""

    size: Size
    failure: Failure


@dataclass(frozen=True)
class Invocation:
    """One run of `Plan.routines[routine]`, whose arena is a part of the caller's."""

    routine: int
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    arena: Place


@dataclass(frozen=True)
class If:
    flag: Place
    if_true: Invocation
    if_false: Invocation


@dataclass(frozen=True)
class While:
    """After `start`, runs `body` for as long as `condition` sets its one output.

    Here and in `For`, the carried values are inputs that the routines update.
    """

    start: tuple[Copy, ...]
    condition: Invocation
    body: Invocation


@dataclass(frozen=True)
class For:
    """After `start`, runs `body` `length` times.

    Its first input and its one output are slices, which move on by `strides` bytes each time.
    """

    start: tuple[Copy, ...]
    length: int
    body: Invocation
    strides: tuple[Size, Size]


Action: TypeAlias = Call | Copy | Assign | Require | If | While | For


class Allocation(NamedTuple):
    """A part of an arena that is in use from action number `first` to number `last`."""

    place: Place
    first: int
    last: int


@dataclass(frozen=True)
class Routine:
    """The plan of one function."""

    name: str
    input_sizes: tuple[int, ...]
    output_sizes: tuple[int, ...]
    actions: tuple[Action, ...]
    arena_bytes: int
    allocations: tuple[Allocation, ...]


class EntryRoutine(NamedTuple):
    """A routine that a user runs. It leaves the number of its first failed check at `status`."""

    routine: int
    status: Place | None


class Repack(NamedTuple):
    """Fills a place among the repacked weights from one among the stored."""

    target: Place
    target_packing: Packing
    source: Place
    source_packing: Packing


@dataclass(frozen=True)
class WeightBlock:
    """The bytes of all constants, which are the first `size` of a file. `digest` is their hash."""

    file: BinaryIO
    size: int
    digest: str

    def __len__(self) -> int:
        return self.size

    def __bytes__(self) -> bytes:
        self.file.seek(0)
        return self.file.read(self.size)


@dataclass(frozen=True)
class Plan:
    """A routine comes after those that it runs, and after those of earlier entries.

    `resets` give the states their initial values, by key and in the program's order. STATUS needs
    none. `messages` count from one. The slots of the `symbols` lie among the `state_bytes`.
    """

    routines: tuple[Routine, ...]
    entries: tuple[EntryRoutine, ...]
    resets: Mapping[str, Reset]
    symbols: Mapping[Symbol, Place]
    messages: tuple[str, ...]
    state_bytes: int
    weights: WeightBlock = field(repr=False)
    repacks: tuple[Repack, ...] = ()
    # By a message's number, where the inputs are not to blame.
    blames: Mapping[int, Blame] = field(default_factory=dict)

    @property
    def repacked_bytes(self) -> int:
        return max((repack.target.end for repack in self.repacks), default=0)

    @property
    def states(self) -> dict[str, Place]:
        return {key: reset.target for key, reset in self.resets.items()}

    def calls(self) -> Iterator[Call]:
        """In the order in which a profile lists them."""
        for routine in self.routines:
            yield from (action for action in routine.actions if isinstance(action, Call))

    @property
    def workspace_bytes(self) -> int:
        arenas = [self.routines[entry.routine].arena_bytes for entry in self.entries]
        return self.state_bytes + max(arenas)

    @property
    def scratch_bytes(self) -> int:
        """What each further thread needs of its own."""
        return max((call.scratch.size for call in self.calls()), default=0)
