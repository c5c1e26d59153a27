"""What the engines have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.manifest import Manifest

# The status that a header calls MODEL_STOPPED.
STOPPED = -3


class Buffers(NamedTuple):
    """The executor replaces arrays in these lists, and then calls the engine's `rebind`."""

    inputs: list[Array]
    outputs: list[Array]


@dataclass
class StateRecord:
    """A run updates the state in place, so one that is cut short spoils it. `loss` says how."""

    exists: bool
    loss: str | None = None

    def lose(self, cause: str) -> None:
        if self.exists:
            self.loss = cause

    def refuse(self) -> NoReturn:
        raise ExecutionError(f"the model's state was lost when {self.loss}; call reset()")


class Engine(ABC):
    """`run` and `profile` give a status. The executor makes one call at a time."""

    is_emulated = False
    run: Callable[[], int]

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], buffers: Buffers) -> None:
        self.manifest = manifest
        self.buffers = buffers
        # The first release's headers do not say, so their models may have state.
        stateless = f"#define {manifest.module_name.upper()}_HAS_STATE 0\n".encode()
        self.state = StateRecord(exists=stateless not in files.get(names.HEADER, b""))

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def profile(self, seconds: Array) -> int: ...

    def fail(self, status: int) -> NoReturn:
        raise ExecutionError(self.manifest.messages[status - 1])

    def rebind(self) -> None:  # noqa: B027
        """Follow a change to the buffers."""

    def after_fork(self, was_running: bool) -> None:  # noqa: B027
        """Called in the child, which has lost the thread that `was_running`."""
