"""What the engines have in common."""

import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime.buffers import Buffers
from tvm_tflite_ext.runtime.manifest import Manifest

# The statuses that a header calls MODEL_STOPPED and MODEL_WRONG_SHAPE.
STOPPED = -3
WRONG_SHAPE = -16


class Calls(NamedTuple):
    """Each runs a signature on its buffers and gives a status. `profile` adds up kernels' times."""

    run: Callable[[], int]
    profile: Callable[[Array], int]


class StateRecord:
    """A run updates the state in place, so one that is cut short spoils it. `loss` says how."""

    def __init__(self, exists: bool) -> None:
        self.exists = exists
        self.loss: str | None = None

    def lose(self, cause: str) -> None:
        if self.exists:
            self.loss = cause

    def refuse(self) -> NoReturn:
        raise ExecutionError(f"the model's state was lost when {self.loss}; call reset()")


class Engine(ABC):
    """One state of a model. Whoever calls it, or what it has bound, holds `lock`."""

    is_emulated = False
    # Whether a profile adds up instructions in place of seconds.
    counts_instructions = False

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.lock = threading.Lock()
        self.state = StateRecord(exists=manifest.has_state)

    @abstractmethod
    def bind(self, buffers: Buffers) -> Calls:
        """They follow the buffers' sizes, but must be bound again when a memory is replaced."""

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def read_state(self, index: int, values: Array) -> None: ...

    @abstractmethod
    def write_state(self, index: int, values: Array) -> None: ...

    def fail(self, status: int) -> NoReturn:
        blame = self.manifest.blames.get(status, "inputs")
        raise ExecutionError(self.manifest.messages[status - 1], blame)

    def after_fork(self, was_running: bool) -> None:  # noqa: B027
        """Called in the child, which has lost the thread that `was_running`."""


def follow_forks(engine: Engine) -> None:
    _register_fork_hook()
    _engines.add(engine)


@functools.cache
def _register_fork_hook() -> None:
    os.register_at_fork(after_in_child=_after_fork_in_child)


def _after_fork_in_child() -> None:
    for engine in list(_engines):
        was_running = engine.lock.locked()
        engine.lock = threading.Lock()
        engine.after_fork(was_running)


_engines: weakref.WeakSet[Engine] = weakref.WeakSet()
