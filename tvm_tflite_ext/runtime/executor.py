"""Running a package, through the methods of TVM's GraphModule."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import ExecutionError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import engines
from tvm_tflite_ext.runtime.arrays import Tensor, TensorLike, aligned_zeros, as_input, as_shared
from tvm_tflite_ext.runtime.buffers import Buffer, Buffers, empty_shape
from tvm_tflite_ext.runtime.engines.engine import WRONG_SHAPE, Engine
from tvm_tflite_ext.runtime.manifest import Manifest, SignatureInfo, TensorInfo

if TYPE_CHECKING:  # Only timing needs them, and every start would wait for the import.
    from tvm_tflite_ext.runtime.timing import BenchmarkResult, KernelTime

# The position of an input, output or state, its tensor's name or its name in the signature.
Key: TypeAlias = int | str

_INTEGERS = (int, np.integer)
# What `executor[name]` offers.
_FUNCTIONS = (
    *("set_input", "set_input_zero_copy", "set_output_zero_copy", "run", "reset"),
    *("get_input", "get_output", "get_input_index", "get_output_index", "get_input_info"),
    *("get_num_inputs", "get_num_outputs", "load_params"),
    *("signature", "get_state", "set_state"),
)
# TVM's format for parameters has two words of header, and then their number.
_PARAMETER_COUNT = slice(16, 24)


class _Directory:
    """Finds an input, an output or a state by its key."""

    def __init__(self, kind: str, infos: Sequence[TensorInfo]) -> None:
        self._kind = kind
        self.infos = infos
        # A tensor's name wins over an alias, and the first of two tensors over the second.
        self.names = {alias: index for index, info in enumerate(infos) for alias in info.aliases}
        for index in reversed(range(len(infos))):
            self.names[infos[index].name] = index

    def index(self, key: Key) -> int:
        if isinstance(key, str) and key in self.names:
            return self.names[key]
        if isinstance(key, _INTEGERS) and 0 <= key < len(self.infos):
            return int(key)
        listed = "; ".join(map(self._describe, range(len(self.infos)))) or "none"
        raise ExecutionError(f"there is no {self._kind} {key!r}; the {self._kind}s are {listed}")

    def _describe(self, index: int) -> str:
        info = self.infos[index]
        names = " or ".join(map(repr, (info.name, *info.aliases)))
        return f"{index}: {names}, {info}"


class _Signature:
    """One signature's buffers, and the engine's calls on them."""

    def __init__(self, engine: Engine, index: int) -> None:
        self.info = engine.manifest.signatures[index]
        self.input_keys = _Directory("input", self.info.inputs)
        self.output_keys = _Directory("output", self.info.outputs)
        self.inputs = list(map(Buffer.for_input, self.info.inputs))
        self.outputs = list(map(Buffer.for_output, self.info.outputs))
        self._index = index
        self.bind(engine)

    def bind(self, engine: Engine) -> None:
        self.run, self.profile = engine.bind(Buffers(self._index, self.inputs, self.outputs))

    def check_ties(self) -> None:
        for axes in self.info.ties():
            first, other = (self.inputs[axis.input].sizes[axis.axis] for axis in axes)
            if first != other:
                problem = f"{axes[0]} and {axes[1]} must have the same size"
                raise ExecutionError(f"{problem}, but have {first} and {other}")


class Executor:
    """Inputs start as zeros of their largest shape, and state carries from one `run` to the next.

    Make one for each thread that runs.
    """

    def __init__(self, manifest: Manifest, files: Mapping[str, Content], threads: int = 1) -> None:
        if not isinstance(threads, _INTEGERS) or not 1 <= threads <= limits.THREADS:
            allowed = f"a whole number from 1 to {limits.THREADS}"
            raise ExecutionError(f"threads must be {allowed}, not {threads!r}")
        self._manifest = manifest
        self._engine = engines.start(manifest, files, int(threads))
        self._state_keys = _Directory("state", manifest.states)
        self._signature = _Signature(self._engine, 0)
        # By index, those that have been asked for.
        self._signatures = {0: self._signature}

    @property
    def is_emulated(self) -> bool:
        return self._engine.is_emulated

    @property
    def info(self) -> SignatureInfo:
        """The key, inputs and outputs of the signature that it runs."""
        return self._signature.info

    def signature(self, key: int | str) -> "Executor":
        """An executor for that signature, on the same state and threads."""
        keys = [signature.key for signature in self._manifest.signatures]
        if isinstance(key, str) and key in keys:
            index = keys.index(key)
        elif isinstance(key, _INTEGERS) and 0 <= key < len(keys):
            index = int(key)
        else:
            remedy = 'signatures="all" compiles all that a file has'
            raise ExecutionError(f"there is no signature {key!r}; the package has {keys}; {remedy}")
        with self._engine.lock:
            if index not in self._signatures:
                self._signatures[index] = _Signature(self._engine, index)
        other = copy.copy(self)
        other._signature = self._signatures[index]
        return other

    def set_input(
        self, key: Key | None = None, value: TensorLike = None, **params: TensorLike
    ) -> None:
        for name, given in _named_values(key, value, params):
            buffer = self._input(name)
            array = as_input(given, buffer.info)
            buffer.fill_own(array)
            if buffer.memory is not buffer.own_memory:
                self._bind(buffer, buffer.own_memory, array.shape, self._signature.outputs)
            elif buffer.varies:
                buffer.sizes[:] = array.shape

    def set_input_zero_copy(
        self, key: Key | None = None, value: TensorLike = None, **params: TensorLike
    ) -> None:
        """Runs read this array itself, until the input is set again."""
        for name, given in _named_values(key, value, params):
            buffer = self._input(name)
            array = as_shared(given, buffer.info, writable=False)
            self._bind(buffer, array, array.shape, apart_from=self._signature.outputs)

    def set_output_zero_copy(self, key: Key, value: TensorLike) -> None:
        buffer = self._output(key)
        if buffer.varies:
            problem = f"output {buffer.info.name!r} is {buffer.info}, so no one array fits it"
            raise ExecutionError(f"{problem}; numpy.from_dlpack(get_output(...)) copies nothing")
        array = as_shared(value, buffer.info, writable=True)
        everything = (*self._signature.outputs, *self._signature.inputs)
        others = [other for other in everything if other is not buffer]
        self._bind(buffer, array, array.shape, apart_from=others)

    def _input(self, key: Key) -> Buffer:
        return self._signature.inputs[self._signature.input_keys.index(key)]

    def _output(self, key: Key) -> Buffer:
        return self._signature.outputs[self._signature.output_keys.index(key)]

    def _bind(
        self, buffer: Buffer, memory: Array, shape: FixedShape, apart_from: Sequence[Buffer]
    ) -> None:
        if any(np.may_share_memory(memory, other.memory) for other in apart_from):
            raise ExecutionError("an output must not share its memory with another input or output")
        with self._engine.lock:
            buffer.memory = memory
            buffer.sizes[:] = shape
            self._signature.bind(self._engine)

    def run(self, **inputs: TensorLike) -> None:
        if inputs:
            for name, array in inputs.items():
                self.set_input(name, array)
        engine = self._engine
        with engine.lock:
            if engine.state.loss:
                engine.state.refuse()
            status = self._signature.run()
            if status:
                self._fail(status)

    def _fail(self, status: int) -> NoReturn:
        for output in self._signature.outputs:
            output.sizes[:] = empty_shape(output.info)
        # Each size was in range when it was set.
        if status <= WRONG_SHAPE:
            self._signature.check_ties()
            raise ExecutionError("an input was set while the model was running")
        self._engine.fail(status)

    def reset(self) -> None:
        """Return the model's state to what it was before the first run."""
        with self._engine.lock:
            self._engine.reset()
            self._engine.state.loss = None

    def get_state(self, key: Key, out: TensorLike | None = None) -> TensorLike:
        """A copy of one of the package's `states`."""
        index = self._state_keys.index(key)
        info = self._manifest.states[index]
        values = aligned_zeros(info.largest_shape, info.dtype)
        with self._engine.lock:
            self._check_state()
            self._engine.read_state(index, values)
        return _as_result(values, out)

    def set_state(self, key: Key, value: TensorLike) -> None:
        index = self._state_keys.index(key)
        values = np.ascontiguousarray(as_input(value, self._manifest.states[index], role="state"))
        with self._engine.lock:
            self._check_state()
            self._engine.write_state(index, values)

    def _check_state(self) -> None:
        if self._engine.state.loss:
            self._engine.state.refuse()

    def get_input(self, index: Key, out: TensorLike | None = None) -> TensorLike:
        return _as_result(self._input(index).array, out)

    def get_output(self, index: Key, out: TensorLike | None = None) -> TensorLike:
        return _as_result(self._output(index).array, out)

    def get_num_inputs(self) -> int:
        return len(self._signature.inputs)

    def get_num_outputs(self) -> int:
        return len(self._signature.outputs)

    def get_input_index(self, name: str) -> int:
        """Return -1 for an unknown name."""
        return self._signature.input_keys.names.get(name, -1)

    def get_output_index(self, name: str) -> int:
        return self._signature.output_keys.names.get(name, -1)

    def get_input_info(self) -> tuple[dict[str, FixedShape], dict[str, str]]:
        """The shapes that the inputs have now, and their types."""
        shapes = {each.info.name: each.array.shape for each in self._signature.inputs}
        types = {each.info.name: each.info.dtype for each in self._signature.inputs}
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
    ) -> "BenchmarkResult":
        """`repeat` means of `number` runs each, after one to warm up.

        `end_to_end` also times copying in and out.
        """
        from tvm_tflite_ext.runtime.timing import BenchmarkResult

        if min(repeat, number, repeats_to_cooldown) < 1:
            raise ExecutionError(f"repeat and number must be at least 1, not {repeat} and {number}")
        function = self[func_name]

        def with_copies() -> None:
            self.set_input(**inputs)
            function()
            for output in self._signature.outputs:
                output.array.copy()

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

    def profile(self, runs: int = 10) -> list["KernelTime"]:
        """Each kernel's least time over several runs, in the order in which they run."""
        from tvm_tflite_ext.runtime.timing import KernelTime

        kernels = self._manifest.kernels
        seconds = np.zeros((max(runs, 1), len(kernels)))
        with self._engine.lock:
            self._check_state()
            for row in seconds:
                status = self._signature.profile(row)
                if status:
                    self._fail(status)
        least = seconds.min(axis=0).tolist()
        total = sum(least) or 1
        times = []
        for kernel, own in zip(kernels, least, strict=True):
            if self._engine.counts_instructions:
                counted = KernelTime(
                    **kernel, seconds=0, share=own / total, instructions=round(own)
                )
                times.append(counted)
            else:
                times.append(KernelTime(**kernel, seconds=own, share=own / total))
        if len(self._manifest.signatures) == 1:
            return times
        # The other signatures' kernels have not run.
        return [kernel for index, kernel in enumerate(times) if seconds[:, index].any()]


def _as_result(array: Array, out: TensorLike | None) -> TensorLike:
    tensor = Tensor(array)
    return tensor if out is None else tensor.copyto(out)


def _named_values(
    key: Key | None, value: TensorLike, params: Mapping[str, TensorLike]
) -> list[tuple[Key, TensorLike]]:
    if key is not None:
        return [(key, value), *params.items()]
    if value is not None:
        return [("value", value), *params.items()]  # An input may itself be named "value".
    return list(params.items())
