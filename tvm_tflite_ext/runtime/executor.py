"""Running a package, through the methods of TVM's GraphModule."""

import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import Array, Shape
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime import engines
from tvm_tflite_ext.runtime.arrays import Tensor, TensorLike, aligned_zeros, as_input, as_shared
from tvm_tflite_ext.runtime.engines.engine import Buffers
from tvm_tflite_ext.runtime.manifest import Manifest, TensorInfo
from tvm_tflite_ext.runtime.timing import BenchmarkResult, KernelTime

# An input's or an output's position, its tensor's name or its name in the signature.
Key: TypeAlias = int | str

# What `executor[name]` offers.
_FUNCTIONS = (
    *("set_input", "set_input_zero_copy", "set_output_zero_copy", "run", "reset"),
    *("get_input", "get_output", "get_input_index", "get_output_index", "get_input_info"),
    *("get_num_inputs", "get_num_outputs", "load_params"),
)
# TVM's format for parameters has two words of header, and then their number.
_PARAMETER_COUNT = slice(16, 24)


class _Side:
    """The inputs or the outputs."""

    def __init__(self, kind: str, infos: Sequence[TensorInfo]) -> None:
        self._kind = kind
        self.infos = infos
        self.arrays = [aligned_zeros(_first_shape(info), info.dtype) for info in infos]
        # A tensor's name wins over an alias, and the first of two tensors over the second.
        self.names = {alias: index for index, info in enumerate(infos) for alias in info.aliases}
        for index in reversed(range(len(infos))):
            self.names[infos[index].name] = index

    def index(self, key: Key) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names[key]
        if isinstance(key, int | np.integer) and 0 <= key < len(self.infos):
            return int(key)
        listed = "; ".join(map(self._describe, range(len(self.infos)))) or "none"
        raise ExecutionError(f"there is no {self._kind} {key!r}; the {self._kind}s are {listed}")

    def get(self, key: Key, out: TensorLike | None) -> TensorLike:
        tensor = Tensor(self.arrays[self.index(key)])
        return tensor if out is None else tensor.copyto(out)

    def _describe(self, index: int) -> str:
        info = self.infos[index]
        names = " or ".join(map(repr, (info.name, *info.aliases)))
        return f"{index}: {names}, {info}"


class Executor:
    """Inputs start as zeros, and state carries from one `run` to the next.

    Make one for each thread that runs.
    """

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], threads: int = 1) -> None:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= limits.THREADS:
            allowed = f"a whole number from 1 to {limits.THREADS}"
            raise ExecutionError(f"threads must be {allowed}, not {threads!r}")
        self._manifest = manifest
        self._lock = threading.Lock()
        self._inputs = _Side("input", manifest.inputs)
        self._outputs = _Side("output", manifest.outputs)
        # `set_input` returns to these after `set_input_zero_copy` has put a caller's array there.
        self._own_inputs = list(self._inputs.arrays)
        buffers = Buffers(self._inputs.arrays, self._outputs.arrays)
        self._engine = engines.start(manifest, files, buffers, int(threads))
        self._state = self._engine.state
        _executors.add(self)

    @property
    def is_emulated(self) -> bool:
        return self._engine.is_emulated

    def set_input(
        self, key: Key | None = None, value: TensorLike = None, **params: TensorLike
    ) -> None:
        for name, given in _named_values(key, value, params):
            index = self._inputs.index(name)
            own = self._own_inputs[index]
            own[...] = as_input(given, self._inputs.infos[index])
            if self._inputs.arrays[index] is not own:
                self._bind(self._inputs, index, own, apart_from=self._outputs.arrays)

    def set_input_zero_copy(
        self, key: Key | None = None, value: TensorLike = None, **params: TensorLike
    ) -> None:
        """Runs read this array itself, until the input is set again."""
        for name, given in _named_values(key, value, params):
            index = self._inputs.index(name)
            array = as_shared(given, self._inputs.infos[index], writable=False)
            self._bind(self._inputs, index, array, apart_from=self._outputs.arrays)

    def set_output_zero_copy(self, key: Key, value: TensorLike) -> None:
        index = self._outputs.index(key)
        array = as_shared(value, self._outputs.infos[index], writable=True)
        others = [*self._outputs.arrays, *self._inputs.arrays]
        del others[index]
        self._bind(self._outputs, index, array, apart_from=others)

    def _bind(self, side: _Side, index: int, array: Array, apart_from: Sequence[Array]) -> None:
        if any(np.may_share_memory(array, other) for other in apart_from):
            raise ExecutionError("an output must not share its memory with another input or output")
        with self._lock:
            side.arrays[index] = array
            self._engine.rebind()

    def run(self, **inputs: TensorLike) -> None:
        if inputs:
            for name, array in inputs.items():
                self.set_input(name, array)
        with self._lock:
            if self._state.loss:
                self._state.refuse()
            status = self._engine.run()
            if status:
                self._engine.fail(status)

    def reset(self) -> None:
        """Return the model's state to what it was before the first run."""
        with self._lock:
            self._engine.reset()
            self._state.loss = None

    def get_input(self, index: Key, out: TensorLike | None = None) -> TensorLike:
        return self._inputs.get(index, out)

    def get_output(self, index: Key, out: TensorLike | None = None) -> TensorLike:
        return self._outputs.get(index, out)

    def get_num_inputs(self) -> int:
        return len(self._inputs.infos)

    def get_num_outputs(self) -> int:
        return len(self._outputs.infos)

    def get_input_index(self, name: str) -> int:
        """-1 for an unknown name."""
        return self._inputs.names.get(name, -1)

    def get_output_index(self, name: str) -> int:
        return self._outputs.names.get(name, -1)

    def get_input_info(self) -> tuple[dict[str, Shape], dict[str, str]]:
        shapes = {info.name: info.shape for info in self._inputs.infos}
        types = {info.name: info.dtype for info in self._inputs.infos}
        return shapes, types

    def load_params(self, params_bytes: bytes) -> None:
        """The weights are linked into the library, so only an empty set of parameters fits."""
        if any(bytes(params_bytes)[_PARAMETER_COUNT]):
            remedy = "to change them, compile the model again"
            raise ExecutionError(f"the weights are linked into the library; {remedy}")

    def share_params(self, other: "Executor", params_bytes: bytes) -> None:
        self.load_params(params_bytes)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in _FUNCTIONS:
            known = ", ".join(_FUNCTIONS)
            raise ExecutionError(f"there is no function {name!r}; there are {known}")
        return getattr(self, name)

    def benchmark(
        self,
        device: object = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: TensorLike,
    ) -> BenchmarkResult:
        """`repeat` means of `number` runs each, after one to warm up.

        `end_to_end` also times copying in and out.
        """
        if min(repeat, number, repeats_to_cooldown) < 1:
            raise ExecutionError(f"repeat and number must be at least 1, not {repeat} and {number}")
        function = self[func_name]

        def with_copies() -> None:
            self.set_input(**inputs)
            function()
            for array in self._outputs.arrays:
                array.copy()

        with_copies()
        timed = with_copies if end_to_end else function
        means: list[float] = []
        while len(means) < repeat:
            start = time.perf_counter()
            for _ in range(number):
                timed()
            elapsed = time.perf_counter() - start
            if elapsed * 1000 < (min_repeat_ms or 0):
                number *= 2
                continue
            means.append(elapsed / number)
            if cooldown_interval_ms and len(means) % repeats_to_cooldown == 0:
                time.sleep(cooldown_interval_ms / 1000)
        return BenchmarkResult(means, self.is_emulated)

    def profile(self, runs: int = 10) -> list[KernelTime]:
        """Each kernel's least time over several runs, in the order in which they run."""
        kernels = self._manifest.kernels
        seconds = np.zeros((max(runs, 1), len(kernels)))
        with self._lock:
            if self._state.loss:
                self._state.refuse()
            for row in seconds:
                status = self._engine.profile(row)
                if status:
                    self._engine.fail(status)
        least = seconds.min(axis=0).tolist()
        total = sum(least) or 1
        return [
            KernelTime(**kernel, seconds=own, share=own / total)
            for kernel, own in zip(kernels, least, strict=True)
        ]

    def _after_fork(self) -> None:
        was_running = self._lock.locked()
        self._lock = threading.Lock()
        self._engine.after_fork(was_running)


def _first_shape(info: TensorInfo) -> Shape:
    """Before the first run, a size that only a run can tell is 0."""
    return tuple(max(size, 0) for size in info.shape)


def _named_values(
    key: Key | None, value: TensorLike, params: Mapping[str, TensorLike]
) -> list[tuple[Key, TensorLike]]:
    if key is not None:
        return [(key, value), *params.items()]
    if value is not None:
        return [("value", value), *params.items()]  # An input may itself be named "value".
    return list(params.items())


def _after_fork_in_child() -> None:
    for executor in list(_executors):
        executor._after_fork()


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()
os.register_at_fork(after_in_child=_after_fork_in_child)
