"""Running a package's server under an emulator. emit/c/server.c describes the exchange."""

import _thread
import functools
import io
import math
import os
import queue
import select
import signal
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from tvm_tflite_ext.base.cleanup import Terminated, orderly_termination
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, is_out_of_memory, printable
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.runtime.buffers import Buffer, Buffers
from tvm_tflite_ext.runtime.engines.engine import STOPPED, Calls, Engine, StateRecord
from tvm_tflite_ext.runtime.engines.offering import Mapped, mapped, written
from tvm_tflite_ext.runtime.launch import Launch, launch_of
from tvm_tflite_ext.runtime.manifest import Manifest

_RESET, _RUN, _PROFILE = b"i", b"r", b"p"
_SIGNATURE, _READ_STATE, _WRITE_STATE = b"s", b"g", b"w"
_NUMBER = np.dtype("<i4")
_POLL_MILLISECONDS = 50


@dataclass
class _Exchange:
    """An answer has a status and `size_count` sizes, which tell how long its body is."""

    request: bytes
    size_count: int = 0
    body_bytes: Callable[[list[int]], int] = lambda sizes: 0
    status: int = 0
    sizes: list[int] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    is_abandoned: bool = False
    # Gets None once the answer is complete, or else what went wrong.
    outcome: queue.SimpleQueue[Exception | None] = field(default_factory=queue.SimpleQueue)


class _Server:
    """A running emulator.

    Each exchange takes place on a thread of its own, where no signal can raise an exception. So it
    is always finished, even if the caller has left, and no answer is taken for the next one's.
    """

    def __init__(self, launch: Launch, files: Mapped, state: StateRecord) -> None:
        self._can_stop_loops = launch.can_stop_loops
        self._state = state
        self._owner = os.getpid()
        self.turn = threading.Lock()
        with using_tvm():  # Forks wait for it. One that copied these pipes would keep them open.
            self._process = subprocess.Popen(
                launch.command,
                env={**os.environ, **launch.environment},
                cwd=files.folder,
                pass_fds=files.descriptors,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,  # Or a terminal's Ctrl-C would end it too.
            )
        streams = [self._process.stdin, self._process.stdout, self._process.stderr]
        pipes = cast(list[io.FileIO], streams)  # So they are, without a buffer.
        self._requests, self._answers, self._errors = pipes
        self._close_pipes = weakref.finalize(self, _close_all, pipes)

    @property
    def has_ended(self) -> bool:
        return self._process.returncode is not None

    def end(self) -> None:
        if os.getpid() == self._owner:
            self._process.kill()
            self._process.wait()

    def leave_to_parent(self) -> None:
        self._process.returncode = 0
        self._close_pipes()

    def ask(self, exchange: _Exchange) -> None:
        with orderly_termination():
            try:
                # `Thread.start` waits on a condition, which a signal's exception can leave broken.
                _thread.start_new_thread(self._carry_out, (exchange,))
                error = exchange.outcome.get()
            except Terminated:
                self._process.kill()
                raise
            finally:
                exchange.is_abandoned = True
        if error is not None:
            raise error

    def _carry_out(self, exchange: _Exchange) -> None:
        outcome = None
        with self.turn:
            try:
                if not exchange.is_abandoned:
                    self._talk(exchange)
            except Exception as error:
                outcome = error
        exchange.outcome.put(outcome)

    def _talk(self, exchange: _Exchange) -> None:
        # The exchange before may have been stopped since the executor looked.
        if self._state.loss and exchange.request != _RESET:
            self._state.refuse()
        try:
            self._send(memoryview(exchange.request))
            self._await_answer(exchange)
            head = self._receive((1 + exchange.size_count) * _NUMBER.itemsize)
            exchange.status, *exchange.sizes = np.frombuffer(head, _NUMBER).tolist()
            exchange.body = self._receive(exchange.body_bytes(exchange.sizes))
        except (BrokenPipeError, EOFError):
            self._state.lose("the emulator stopped")
            raise ExecutionError(f"the emulator stopped: {self._last_words()}") from None
        except MemoryError:
            # What is left of this answer would be taken for the next one.
            self.end()
            self._state.lose("memory ran out")
            raise
        if exchange.status == STOPPED:
            self._state.lose("a run was interrupted")

    def _send(self, rest: memoryview) -> None:
        while rest:
            rest = rest[self._requests.write(rest) :]

    def _await_answer(self, exchange: _Exchange) -> None:
        answers = select.poll()
        answers.register(self._answers, select.POLLIN)
        while not answers.poll(_POLL_MILLISECONDS):
            if not exchange.is_abandoned:
                continue
            if not self._can_stop_loops:
                self.end()
                raise EOFError
            # A server that cannot be stopped ignores this, and finishes its run.
            self._process.send_signal(signal.SIGURG)

    def _receive(self, length: int) -> bytearray:
        received = bytearray(length)
        rest = memoryview(received)
        while rest:
            count = self._answers.readinto(rest)
            if not count:
                raise EOFError
            rest = rest[count:]
        return received

    def _last_words(self) -> str:
        text = self._errors.readall().decode(errors="replace").strip()
        if self._process.wait() == -signal.SIGKILL:
            return "it was killed, most likely because memory ran out"
        # qemu warns of every device and feature that it was not given.
        return "; ".join(printable(line) for line in text.splitlines() if ": warning: " not in line)


def _close_all(pipes: Sequence[io.FileIO]) -> None:
    for pipe in pipes:
        with suppress(OSError):
            pipe.close()


class EmulatedEngine(Engine):
    is_emulated = True

    def __init__(self, manifest: Manifest, files: Mapping[str, Content], threads: int) -> None:
        super().__init__(manifest)
        self._launch = launch_of(manifest, files, threads)
        self.counts_instructions = self._launch.counts_instructions
        self._is_state_changed = False
        self._server = self._start()

    def _start(self) -> _Server:
        provide = mapped if self._launch.follows_links else written
        with provide(self._launch.files) as files:
            server = _Server(self._launch, files, self.state)
            weakref.finalize(self, server.end)
            server.ask(_Exchange(_RESET))  # By its answer, it has opened its files.
        return server

    def bind(self, buffers: Buffers) -> Calls:
        return Calls(
            run=functools.partial(self._compute, _RUN, buffers, np.zeros(0)),
            profile=functools.partial(self._compute, _PROFILE, buffers),
        )

    def _compute(self, letter: bytes, buffers: Buffers, seconds: Array) -> int:
        def body_bytes(sizes: list[int]) -> int:
            shapes = zip(buffers.outputs, _shapes(buffers.outputs, sizes), strict=True)
            outputs = sum(math.prod(shape) * each.memory.itemsize for each, shape in shapes)
            return outputs + seconds.nbytes

        self._is_state_changed = True
        size_count = sum(each.sizes.size for each in buffers.outputs if each.varies)
        with _naming_lack_of_memory():
            exchange = _Exchange(_run_request(letter, buffers), size_count, body_bytes)
            self._ask(exchange)
        shapes = _shapes(buffers.outputs, exchange.sizes)
        for output, shape in zip(buffers.outputs, shapes, strict=True):
            output.sizes[:] = shape
        _unpack(exchange.body, [*(output.array for output in buffers.outputs), seconds])
        return exchange.status

    def read_state(self, index: int, values: Array) -> None:
        exchange = _Exchange(_READ_STATE + _number(index), body_bytes=lambda _: values.nbytes)
        with _naming_lack_of_memory():
            self._ask(exchange)
        _unpack(exchange.body, [values])

    def write_state(self, index: int, values: Array) -> None:
        self._is_state_changed = True
        with _naming_lack_of_memory():
            self._ask(_Exchange(_WRITE_STATE + _number(index) + values.tobytes()))

    def _ask(self, exchange: _Exchange) -> None:
        if self._server.has_ended:
            self._server = self._start()
        self._server.ask(exchange)

    def reset(self) -> None:
        if self._server.has_ended or self._server.turn.locked():
            # An abandoned run may never end, and nothing of it is wanted now.
            self._server.end()
            with self._server.turn:
                self._server = self._start()
        else:
            self._server.ask(_Exchange(_RESET))
        self._is_state_changed = False

    def after_fork(self, was_running: bool) -> None:
        """The child starts an emulator of its own when it first needs one."""
        self._server.leave_to_parent()
        self._server.turn = threading.Lock()
        if self._is_state_changed or was_running:
            self.state.lose("the process forked, and the emulator stayed with the parent")


@contextmanager
def _naming_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise ExecutionError("there is not enough memory to talk to the emulator") from None


def _number(value: int) -> bytes:
    return np.array(value, _NUMBER).tobytes()


def _run_request(letter: bytes, buffers: Buffers) -> bytes:
    # The first signature is the default, and needs no letter.
    signature = _SIGNATURE + _number(buffers.signature) if buffers.signature else b""
    shapes = [each.sizes.astype(_NUMBER).tobytes() for each in buffers.inputs if each.varies]
    values = [each.array.tobytes() for each in buffers.inputs]
    return b"".join([signature, letter, *shapes, *values])


def _shapes(outputs: Sequence[Buffer], sizes: Sequence[int]) -> Iterator[list[int]]:
    """Each output's shape, given all the sizes of those that vary."""
    rest = iter(sizes)
    for output in outputs:
        yield [next(rest) if output.varies else size for size in output.sizes.tolist()]


def _unpack(body: bytearray, arrays: Sequence[Array]) -> None:
    offset = 0
    for array in arrays:
        array[...] = np.frombuffer(body, array.dtype, array.size, offset).reshape(array.shape)
        offset += array.nbytes
