"""Running a package, through the methods of TVM's GraphModule."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.runtime import engines
from tvm_tflite_ext.runtime.arrays import Tensor, aligned_zeros, as_input, as_shared
from tvm_tflite_ext.runtime.manifest import Manifest, TensorInfo
from tvm_tflite_ext.runtime.timing import BenchmarkResult, KernelTime

Key = int | str
_FUNCTIONS = (
    "set_input", "set_input_zero_copy", "set_output_zero_copy", "run", "reset", "get_input", "get_output",
    "get_input_index", "get_output_index", "get_input_info", "get_num_inputs", "get_num_outputs", "load_params",
)  # fmt: skip


def _pairs(key: Key | None, value: Any, params: Mapping[str, Any]) -> list[tuple[Key, Any]]:
    """A value without a key is an input that is itself named "value"."""
    return [
        *([] if key is None and value is None else [("value" if key is None else key, value)]),
        *params.items(),
    ]


class _Side:
    """The inputs or the outputs."""

    def __init__(self, kind: str, infos: Sequence[TensorInfo]) -> None:
        self._kind, self.infos = kind, infos
        self.arrays = [
            aligned_zeros(tuple(max(size, 0) for size in info.shape), info.dtype) for info in infos
        ]
        self.names = {alias: index for index, info in enumerate(infos) for alias in info.aliases}
        self.names.update((info.name, index) for index, info in reversed(list(enumerate(infos))))

    def index(self, key: Any) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names[key]
        if isinstance(key, int | np.integer) and 0 <= key < len(self.infos):
            return int(key)
        listed = "; ".join(
            f"{index}: {' or '.join(map(repr, (info.name, *info.aliases)))}, {info}"
            for index, info in enumerate(self.infos)
        )
        raise ExecutionError(
            f"there is no {self._kind} {key!r}; the {self._kind}s are {listed or 'none'}"
        )


class Executor:
    """Inputs start as zeros, and state carries from one `run` to the next. Make one for each thread that runs."""

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes], threads: int = 1) -> None:
        if not isinstance(threads, int | np.integer) or not 1 <= threads <= limits.THREADS:
            raise ExecutionError(
                f"threads must be a whole number from 1 to {limits.THREADS}, not {threads!r}"
            )
        self._manifest, self._lock = manifest, threading.Lock()
        self._inputs, self._outputs = (
            _Side("input", manifest.inputs),
            _Side("output", manifest.outputs),
        )
        self._own_inputs = list(self._inputs.arrays)
        self._engine = engines.start(
            manifest, files, int(threads), self._inputs.arrays, self._outputs.arrays
        )

    @property
    def is_emulated(self) -> bool:
        return self._engine.is_emulated

    def set_input(self, key: Key | None = None, value: Any = None, **params: Any) -> None:
        for name, array in _pairs(key, value, params):
            index = self._inputs.index(name)
            self._own_inputs[index][...] = as_input(array, self._inputs.infos[index])
            if self._inputs.arrays[index] is not self._own_inputs[index]:
                self._bind(self._inputs, index, self._own_inputs[index])

    def set_input_zero_copy(self, key: Key | None = None, value: Any = None, **params: Any) -> None:
        """Runs read this array itself, until the input is set again."""
        for name, array in _pairs(key, value, params):
            index = self._inputs.index(name)
            self._bind(
                self._inputs, index, as_shared(array, self._inputs.infos[index], writable=False)
            )

    def set_output_zero_copy(self, key: Key, value: Any) -> None:
        index = self._outputs.index(key)
        self._bind(
            self._outputs, index, as_shared(value, self._outputs.infos[index], writable=True)
        )

    def _bind(self, side: _Side, index: int, array: Any) -> None:
        outputs = [
            other
            for i, other in enumerate(self._outputs.arrays)
            if side is self._inputs or i != index
        ]
        inputs = self._inputs.arrays if side is self._outputs else []
        if any(np.may_share_memory(array, other) for other in outputs + inputs):
            raise ExecutionError("an output must not share its memory with another input or output")
        with self._lock:
            side.arrays[index] = array
            self._engine.rebind()

    def run(self, **inputs: Any) -> None:
        if inputs:
            for name, array in inputs.items():
                self.set_input(name, array)
        # The smallest models run in less time than a `with` statement adds.
        self._lock.acquire()
        try:
            status = self._engine.run()
        finally:
            self._lock.release()
        if status:
            raise ExecutionError(self._manifest.messages[status - 1])

    def reset(self) -> None:
        """Return the model's state to what it was before the first run."""
        with self._lock:
            self._engine.reset()

    def get_input(self, index: Key, out: Any = None) -> Any:
        tensor = Tensor(self._inputs.arrays[self._inputs.index(index)])
        return tensor if out is None else tensor.copyto(out)

    def get_output(self, index: Key, out: Any = None) -> Any:
        tensor = Tensor(self._outputs.arrays[self._outputs.index(index)])
        return tensor if out is None else tensor.copyto(out)

    def get_num_inputs(self) -> int:
        return len(self._inputs.infos)

    def get_num_outputs(self) -> int:
        return len(self._outputs.infos)

    def get_input_index(self, name: str) -> int:
        """-1 for an unknown name."""
        return self._inputs.names.get(name, -1)

    def get_output_index(self, name: str) -> int:
        return self._outputs.names.get(name, -1)

    def get_input_info(self) -> tuple[dict[str, tuple[int, ...]], dict[str, str]]:
        infos = self._inputs.infos
        return {info.name: info.shape for info in infos}, {info.name: info.dtype for info in infos}

    def load_params(self, params_bytes: bytes) -> None:
        """The weights are linked into the library, so only an empty dictionary of parameters fits."""
        # TVM's format has two words of header, then the number of entries.
        if any(bytes(params_bytes)[16:24]):
            raise ExecutionError(
                "the weights are linked into the library; to change them, compile the model again"
            )

    def share_params(self, other: "Executor", params_bytes: bytes) -> None:
        self.load_params(params_bytes)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in _FUNCTIONS:
            raise ExecutionError(
                f"there is no function {name!r}; there are {', '.join(_FUNCTIONS)}"
            )
        return getattr(self, name)

    def benchmark(
        self,
        device: Any = None,
        func_name: str = "run",
        repeat: int = 5,
        number: int = 5,
        min_repeat_ms: float | None = None,
        limit_zero_time_iterations: int = 100,
        end_to_end: bool = False,
        cooldown_interval_ms: float = 0,
        repeats_to_cooldown: int = 1,
        **inputs: Any,
    ) -> BenchmarkResult:
        """`repeat` means of `number` runs each, after one to warm up. `end_to_end` also times copying in and out."""
        if min(repeat, number, repeats_to_cooldown) < 1:
            raise ExecutionError(f"repeat and number must be at least 1, not {repeat} and {number}")
        function = self[func_name]
        results: list[float] = []

        def with_copies() -> None:
            self.set_input(**inputs)
            function()
            for array in self._outputs.arrays:
                array.copy()

        with_copies()
        while len(results) < repeat:
            start = time.perf_counter()
            for _ in range(number):
                (with_copies if end_to_end else function)()
            elapsed = time.perf_counter() - start
            if elapsed * 1000 < (min_repeat_ms or 0):
                number *= 2
                continue
            results.append(elapsed / number)
            if cooldown_interval_ms and len(results) % repeats_to_cooldown == 0:
                time.sleep(cooldown_interval_ms / 1000)
        return BenchmarkResult(results, self.is_emulated)

    def profile(self, runs: int = 10) -> list[KernelTime]:
        """Each kernel's least time over several runs, in the order in which they run."""
        kernels = self._manifest.kernels
        seconds = np.zeros((max(runs, 1), len(kernels)))
        with self._lock:
            for row in seconds:
                if status := self._engine.profile(row):
                    raise ExecutionError(self._manifest.messages[status - 1])
        least = seconds.min(0).tolist()
        return [
            KernelTime(**kernel, seconds=own, share=own / (sum(least) or 1))
            for kernel, own in zip(kernels, least, strict=True)
        ]
