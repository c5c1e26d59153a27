"""A plan: which kernels run, in what order, on which bytes."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


class Region(enum.Enum):
    """The workspace holds the states, and after them the arena of the entry that is running."""

    WEIGHTS = "weights"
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

    def part(self, offset: int, size: int) -> Place:
        return Place(self.region, self.offset + offset, size, self.number)


class Origin(NamedTuple):
    """What a profile says about a call."""

    primitive: str
    operators: tuple[str, ...]
    multiply_accumulates: int


@dataclass(frozen=True)
class Call:
    """A kernel's `tasks` are independent of each other. `is_parallel` if sharing them pays."""

    kernel: str
    arguments: tuple[Place, ...]
    scratch: Place
    tasks: int
    is_parallel: bool
    origin: Origin


@dataclass(frozen=True)
class Copy:
    target: Place
    source: Place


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

    Its first input and its one output are slices, which move on by their own size each time.
    """

    start: tuple[Copy, ...]
    length: int
    body: Invocation


Action: TypeAlias = Call | Copy | If | While | For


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


class Entry(NamedTuple):
    """A routine that a user runs. It leaves the number of its first failed check at `status`."""

    routine: int
    status: Place | None


@dataclass(frozen=True)
class Plan:
    """A routine comes after those that it runs. `reset` gives the states their initial values."""

    routines: tuple[Routine, ...]
    entries: tuple[Entry, ...]
    reset: tuple[Copy, ...]
    messages: tuple[str, ...]
    state_bytes: int
    weights: bytes = field(repr=False)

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
