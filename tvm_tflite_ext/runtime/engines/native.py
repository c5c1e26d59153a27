"""Running a package's library in this process."""

import ctypes
import functools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, PackageError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime.arrays import aligned_zeros
from tvm_tflite_ext.runtime.buffers import Buffers
from tvm_tflite_ext.runtime.engines.engine import STOPPED, Calls, Engine, StateRecord
from tvm_tflite_ext.runtime.engines.loaded import library_of
from tvm_tflite_ext.runtime.manifest import Manifest


def _answers(caught: list[BaseException], state: StateRecord) -> Iterator[int]:
    """Tells a library's loop whether to stop: it should once a signal's handler has raised.

    Python runs pending handlers as soon as it is called. A function could be interrupted before
    it reached its `try`, and ctypes would drop the exception. A generator resumes inside it.
    """
    answer = 0
    while True:
        try:
            yield answer
            while True:
                yield 0
        except GeneratorExit:
            return
        except BaseException as error:
            state.lose("a run was interrupted")
            caught[:] = [error]
            answer = 1


class NativeEngine(Engine):
    def __init__(self, manifest: Manifest, files: Mapping[str, Content], threads: int) -> None:
        super().__init__(manifest)
        self._workspace = aligned_zeros((manifest.workspace_bytes,), "uint8")
        self._library = library_of(manifest, files)
        self._pool = ctypes.c_void_p()
        # At exit, a daemon thread may still be running in the library.
        weakref.finalize(self, self._library.destroy_pool, self._pool).atexit = False
        self.reset()  # It checks the CPU, so it comes before any other call.
        self._pool.value = self._library.pool_create(threads)
        if not self._pool:
            cause = "there is not enough memory, or the system allows no more"
            raise ExecutionError(f"{threads} threads could not be started: {cause}")
        self._listen_for_signals()

    def _listen_for_signals(self) -> None:
        self._caught: list[BaseException] = []
        answers = _answers(self._caught, self.state)
        next(answers)
        # It leaves out the context that the library passes, which C's conventions allow.
        self._stop = ctypes.CFUNCTYPE(ctypes.c_int)(functools.partial(next, answers, 0))
        if self.manifest.can_be_stopped:
            self._library.function("pool_set_stop")(self._pool, self._stop, None)

    def bind(self, buffers: Buffers) -> Calls:
        # Converting the arguments on each call would take as long as the smallest models do.
        sides = (buffers.inputs, buffers.outputs)
        inputs, outputs = (_pointer_table([each.memory for each in side]) for side in sides)
        workspace = ctypes.c_void_p.from_param(self._workspace.ctypes.data)
        pool = ctypes.c_void_p.from_param(self._pool.value)
        if buffers.signature == 0 and not self.manifest.signatures[0].varies:
            # These have the fewest arguments to pass.
            functions = ("run_parallel", "profile")
            tensors: tuple[object, ...] = (inputs, outputs)
        else:
            functions = ("run_signature_parallel", "profile_signature")
            given, told = (_pointer_table([each.sizes for each in side]) for side in sides)
            tensors = (buffers.signature, inputs, given, outputs, told)
        run, profile = (
            functools.partial(self._library.function(name), *tensors, workspace, pool)
            for name in functions
        )
        return Calls(run, lambda seconds: profile(_pointer(seconds)))

    def read_state(self, index: int, values: Array) -> None:
        self._library.function("read_state")(index, _pointer(values), _pointer(self._workspace))

    def write_state(self, index: int, values: Array) -> None:
        self._library.function("write_state")(index, _pointer(values), _pointer(self._workspace))

    def reset(self) -> None:
        status = self._library.init(_pointer(self._workspace))
        if status:
            problem = f"{self._library.error(status).decode()} ({self.manifest.target})"
            raise PackageError(f"{problem}; compile it again for this machine")

    def fail(self, status: int) -> NoReturn:
        if status == STOPPED:
            raise self._caught.pop()
        super().fail(status)

    def after_fork(self, was_running: bool) -> None:
        if was_running:
            self.state.lose("the process forked in the middle of another thread's run")
            self._listen_for_signals()  # That thread may have been inside the generator.


def _pointer(array: Array) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


def _pointer_table(arrays: Sequence[Array]) -> object:
    addresses = [array.ctypes.data for array in arrays]
    return ctypes.byref((ctypes.c_void_p * len(addresses))(*addresses))
