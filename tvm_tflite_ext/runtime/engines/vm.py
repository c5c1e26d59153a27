"""Running a package on TVM's VM."""

import functools
import io
import secrets
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, PackageError, is_out_of_memory, last_line
from tvm_tflite_ext.base.locks import lock_that_forks_wait_for, using_tvm
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.buffers import Buffer, Buffers
from tvm_tflite_ext.runtime.engines.engine import Calls, Engine
from tvm_tflite_ext.runtime.engines.mapping import loadable
from tvm_tflite_ext.runtime.manifest import Manifest


class VmEngine(Engine):
    """The states are further arguments and results of the main function, so none is ever lost."""

    def __init__(self, manifest: Manifest, files: Mapping[str, Content]) -> None:
        super().__init__(manifest)
        _check_cpu(manifest)
        # All of a process's VMs allocate under one lock, which a fork must not copy while held.
        self._running = lock_that_forks_wait_for()
        try:
            with using_tvm():
                self._load(files[names.SHARED_LIBRARY])
        except (ImportError, RuntimeError) as error:
            if is_out_of_memory(error):
                raise ExecutionError("there is not enough memory to load TVM's VM") from None
            problem = "this package needs the VM of apache-tvm 0.27"
            raise PackageError(f"{problem}: {last_line(error)}") from None
        state_files = [name for name in map(names.state_file, range(len(files))) if name in files]
        self._initial_states = [np.load(io.BytesIO(files[name])) for name in state_files]
        self.reset()

    def _load(self, library: Content) -> None:
        import tvm
        import tvm_ffi
        from tvm import relax

        with ExitStack() as loading:
            path = loading.enter_context(loadable(library))
            # `load_module` tells the format by a suffix, which this path lacks.
            module = tvm_ffi.get_global_func("ffi.Module.load_from_file.so")(path, "so")
            # TVM opens the path again for each backtrace, so it must stay this file's.
            weakref.finalize(self, loading.pop_all().close).atexit = False
        self._machine = relax.VirtualMachine(module, tvm.cpu())
        self._main = self._machine["main"]
        self._tensor = tvm.runtime.tensor

    def reset(self) -> None:
        self._states = list(map(self._tensor, self._initial_states))
        if self.manifest.seed_state is not None:
            seed = np.array(secrets.randbits(63), np.int64)
            self._states[self.manifest.seed_state] = self._tensor(seed)

    def bind(self, buffers: Buffers) -> Calls:
        return Calls(functools.partial(self._run, buffers), _refuse_profile)

    def read_state(self, index: int, values: Array) -> None:
        raise ExecutionError("this package runs on TVM's VM, whose state can only be reset")

    write_state = read_state

    def _run(self, buffers: Buffers) -> int:
        try:
            with self._running:
                inputs = [self._tensor(_as_pairs(each.array)) for each in buffers.inputs]
                results = list(self._main(*inputs, *self._states))
                for index, output in enumerate(buffers.outputs):
                    _store(output, results[index].numpy())
        except (RuntimeError, ValueError, TypeError, MemoryError) as error:
            if is_out_of_memory(error):
                raise ExecutionError("there is not enough memory for this run") from None
            raise ExecutionError(f"TVM's VM failed: {last_line(error)}") from None

        states, status = results[len(buffers.outputs) :], 0
        position = self.manifest.status_state
        if position is not None:
            status = int(states[position].numpy())
            states[position] = self._tensor(self._initial_states[position])
        self._states = states
        return status


def _store(output: Buffer, array: Array) -> None:
    dtype = output.info.dtype
    if dtype.startswith("complex"):
        array = array.view(dtypes.numpy_type(dtype))[..., 0]
    if output.memory.shape == array.shape:
        output.memory[...] = array
    else:
        output.memory = array


def _refuse_profile(seconds: Array) -> NoReturn:
    raise ExecutionError("this package runs on TVM's VM, which has no profile by kernel")


def _as_pairs(array: Array) -> Array:
    """Inside a module, a complex number is a pair of floats."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def _check_cpu(manifest: Manifest) -> None:
    present = Path("/proc/cpuinfo").read_text().split()
    missing = ", ".join(sorted(set(manifest.cpu_flags).difference(present)))
    if missing:
        problem = f"this CPU lacks {missing}, which the model was compiled for"
        raise PackageError(f"{problem}; compile it again")
