"""The subgraphs that share a build, and how their state follows them into another."""

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.compat.litert.builds import Build, Builds, Request, Wanted
from tvm_tflite_ext.runtime.manifest import TensorInfo

if TYPE_CHECKING:
    from tvm_tflite_ext.compat.litert.subgraph import Subgraph


class Group:
    """The subgraphs that share variables or weights. They are the signatures of its builds."""

    def __init__(self, members: Sequence["Subgraph"], builds: Builds) -> None:
        # The members own their group. A cycle would keep memory and threads until a collection.
        self._references = list(map(weakref.ref, members))
        self._builds = builds
        self._build: Build | None = None
        # The keys of the members that have been allocated, and of those that have run.
        self._in_use: set[str] = set()
        self._have_run: set[str] = set()
        # The shapes at which a member, by its key, has run in this build.
        self._proven: set[tuple[str, tuple[FixedShape, ...]]] = set()
        # How often the state may have changed: by a run, or by the program's own hand.
        self.changes = 0
        for member in members:
            member.group = self

    @property
    def _members(self) -> list["Subgraph"]:
        return [member for reference in self._references if (member := reference())]

    def _wanted(self, asking: "Subgraph") -> Wanted:
        self._have_run |= {each.key for each in self._members if each.has_run}
        return {
            each.key: Request(
                input_shapes=each.input_shapes,
                kept=each.kept,
                is_in_use=each is asking or each.key in self._in_use,
                has_run=each.key in self._have_run,
            )
            for each in self._members
        }

    def allocate(self, member: "Subgraph") -> None:
        self._switch_to(self._builds.fitting(self._wanted(member)))
        self._in_use.add(member.key)
        self._attach(member)

    def states(self) -> dict[TensorInfo, Array]:
        if self._build is None:
            return {}
        executor = self._build.executor
        return {each: executor.get_state(each.name).view() for each in self._build.manifest.states}

    @property
    def can_repeat(self) -> bool:
        """Whether the state before the last run is known: there is none, or it was the first."""
        return self._build is not None and (not self._build.manifest.has_state or self.changes == 1)

    def repeat(self, member: "Subgraph") -> None:
        """Do the member's last run again, and leave the state as it is now."""
        assert self._build is not None
        states, changes = self.states(), self.changes
        self._build.executor.reset()
        try:
            member.invoke()
        finally:
            self._restore(states)
            self.changes = changes

    def run_again(
        self, member: "Subgraph", failure: ExecutionError, backup: Mapping[TensorInfo, Array] | None
    ) -> None:
        """Retry in other builds while the build is to blame. `backup` is from before the run."""
        message, blame = str(failure), failure.blame
        while self._build and (backup is not None or not self._build.manifest.states):
            self._restore(backup or {})
            remedy = self._builds.remedy(self._wanted(member), self._build, blame)
            if remedy is None:
                break
            self._switch_to(remedy)
            try:
                return remedy.executor.signature(member.key).run()
            except ExecutionError as error:
                message, blame = str(error), error.blame
        raise ExecutionError(message)

    def note_success(self, member: "Subgraph") -> None:
        self._proven.add(_run_key(member))
        member.needs_backup = self._needs_backup(member)

    def _needs_backup(self, member: "Subgraph") -> bool:
        if self._build is None or not self._build.manifest.states:
            return False
        blames = self._build.manifest.blames.values()
        is_unproven = self._build.manifest.is_ranged and _run_key(member) not in self._proven
        return "max_elements" in blames or ("ranges" in blames and is_unproven)

    def _attach(self, member: "Subgraph") -> None:
        assert self._build is not None
        member.attach(self._build)
        member.needs_backup = self._needs_backup(member)

    def _restore(self, states: Mapping[TensorInfo, Array]) -> None:
        assert self._build is not None
        for state in states.keys() & set(self._build.manifest.states):
            self._build.executor.set_state(state.name, states[state])

    def _switch_to(self, build: Build) -> None:
        if build is self._build:
            return
        states = self.states()
        self._build = build
        self._proven.clear()
        self._restore(states)
        for member in self._members:
            if member.executor:
                self._attach(member)


def _run_key(member: "Subgraph") -> tuple[str, tuple[FixedShape, ...]]:
    return member.key, tuple(member.input_shapes)
