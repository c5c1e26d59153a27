"""Running a package's server under qemu. emit/c/server.c describes the exchange."""

import io
import os
import queue
import select
import signal
import subprocess
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from tvm_tflite_ext.base.cleanup import on_termination
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, is_out_of_memory, printable
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.emulator import emulator_command
from tvm_tflite_ext.runtime.engines.engine import STOPPED, Buffers, Engine, StateRecord
from tvm_tflite_ext.runtime.engines.mapping import Mapped, mapped
from tvm_tflite_ext.runtime.manifest import Manifest

_RESET, _RUN, _PROFILE = b"i", b"r", b"p"
_STATUS = np.dtype("<i4")
_POLL_MILLISECONDS = 50


@dataclass
class _Exchange:
    request: bytes
    answer: bytearray
    is_abandoned: bool = False
    # Gets None once the answer is complete, or else what went wrong.
    outcome: queue.SimpleQueue[Exception | None] = field(default_factory=queue.SimpleQueue)

    @property
    def status(self) -> int:
        return int(np.frombuffer(self.answer, _STATUS, count=1)[0])


class _Server:
    """A running emulator.

    Each exchange takes place on a thread of its own, where no signal can raise an exception. So it
    is always finished, even if the caller has left, and no answer is taken for the next one's.
    """

    def __init__(self, command: Sequence[str], files: Mapped, state: StateRecord) -> None:
        self._state = state
        self._owner = os.getpid()
        self.turn = threading.Lock()
        with no_fork():
            self._process = subprocess.Popen(
                command,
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

    def ask(self, request: bytes, answer_bytes: int) -> _Exchange:
        exchange = _Exchange(request, bytearray(_STATUS.itemsize + answer_bytes))
        try:
            with on_termination(self._process.kill):
                threading.Thread(target=self._carry_out, args=[exchange], daemon=True).start()
                error = exchange.outcome.get()
        finally:
            exchange.is_abandoned = True
        if error is not None:
            raise error
        return exchange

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
            self._receive(memoryview(exchange.answer))
        except (BrokenPipeError, EOFError):
            self._state.lose("the emulator stopped")
            raise ExecutionError(f"the emulator stopped: {self._last_words()}") from None
        if exchange.status == STOPPED:
            self._state.lose("a run was interrupted")

    def _send(self, rest: memoryview) -> None:
        while rest:
            rest = rest[self._requests.write(rest) :]

    def _await_answer(self, exchange: _Exchange) -> None:
        answers = select.poll()
        answers.register(self._answers, select.POLLIN)
        while not answers.poll(_POLL_MILLISECONDS):
            if exchange.is_abandoned:
                # The first release's servers ignore this, and finish their run.
                self._process.send_signal(signal.SIGURG)

    def _receive(self, rest: memoryview) -> None:
        while rest:
            count = self._answers.readinto(rest)
            if not count:
                raise EOFError
            rest = rest[count:]

    def _last_words(self) -> str:
        text = self._errors.readall().decode(errors="replace").strip()
        if self._process.wait() == -signal.SIGKILL:
            return "it was killed, most likely because memory ran out"
        return printable(text)


def _close_all(pipes: Sequence[io.FileIO]) -> None:
    for pipe in pipes:
        with suppress(OSError):
            pipe.close()


class EmulatedEngine(Engine):
    is_emulated = True

    def __init__(
        self, manifest: Manifest, files: Mapping[str, bytes], buffers: Buffers, threads: int
    ) -> None:
        super().__init__(manifest, files, buffers)
        self._members = {name: files[name] for name in (names.SHARED_LIBRARY, names.SERVER)}
        qemu = emulator_command(manifest, files[names.SERVER])
        self._command = [*qemu, "-E", "LD_LIBRARY_PATH=.", f"./{names.SERVER}", str(threads)]
        self._has_run = False
        self._server = self._start()

    def _start(self) -> _Server:
        with mapped(self._members) as files:
            server = _Server(self._command, files, self.state)
            weakref.finalize(self, server.end)
            server.ask(_RESET, 0)  # By its answer, it has opened its files.
        return server

    def run(self) -> int:
        return self._compute(_RUN, self.buffers.outputs)

    def profile(self, seconds: Array) -> int:
        return self._compute(_PROFILE, [*self.buffers.outputs, seconds])

    def _compute(self, letter: bytes, results: Sequence[Array]) -> int:
        if self._server.has_ended:
            self._server = self._start()
        self._has_run = True
        try:
            request = b"".join([letter, *(array.tobytes() for array in self.buffers.inputs)])
            exchange = self._server.ask(request, sum(array.nbytes for array in results))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            raise ExecutionError("there is not enough memory to talk to the emulator") from None
        offset = _STATUS.itemsize
        for array in results:
            values = np.frombuffer(exchange.answer, array.dtype, array.size, offset)
            array[...] = values.reshape(array.shape)
            offset += array.nbytes
        return exchange.status

    def reset(self) -> None:
        if self._server.has_ended or self._server.turn.locked():
            # An abandoned run may never end, and nothing of it is wanted now.
            self._server.end()
            with self._server.turn:
                self._server = self._start()
        else:
            self._server.ask(_RESET, 0)
        self._has_run = False

    def after_fork(self, was_running: bool) -> None:
        """The child starts an emulator of its own when it first needs one."""
        self._server.leave_to_parent()
        self._server.turn = threading.Lock()
        if self._has_run or was_running:
            self.state.lose("the process forked, and the emulator stayed with the parent")
