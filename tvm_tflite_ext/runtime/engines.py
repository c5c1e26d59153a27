"""The three ways to run a package: in this process, under an emulator, or on TVM's VM."""

import ctypes
import io
import os
import platform
import subprocess
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, PackageError, last_line, printable
from tvm_tflite_ext.runtime import manifest as names
from tvm_tflite_ext.runtime.arrays import aligned_zeros
from tvm_tflite_ext.runtime.emulator import emulator_command
from tvm_tflite_ext.runtime.manifest import Manifest


class Engine(ABC):
    """`run` and `profile` give the status. `rebind` follows any change to the two lists of arrays."""

    is_emulated = False

    def __init__(self, manifest: Manifest, inputs: list[Array], outputs: list[Array]) -> None:
        self.manifest, self.inputs, self.outputs = manifest, inputs, outputs

    @abstractmethod
    def run(self) -> int: ...

    @abstractmethod
    def reset(self) -> None: ...

    @abstractmethod
    def profile(self, seconds: Array) -> int: ...

    def rebind(self) -> None:  # noqa: B027
        pass


def start(
    manifest: Manifest,
    files: Mapping[str, bytes],
    threads: int,
    inputs: list[Array],
    outputs: list[Array],
) -> Engine:
    if names.SHARED_LIBRARY not in files:
        raise PackageError(
            f"a package for {manifest.triple} cannot run here; link its library into your firmware"
        )
    is_host = platform.system() == "Linux" and platform.machine().startswith(manifest.architecture)
    if manifest.executor != "static":
        if not is_host:
            raise PackageError(
                f"this package needs TVM's VM on {manifest.triple}, which cannot be emulated here"
            )
        return _Vm(manifest, files, inputs, outputs)
    return (_Native if is_host else _Emulated)(manifest, files, threads, inputs, outputs)


@contextmanager
def _unpacked(files: Mapping[str, bytes], *wanted: str) -> Iterator[Path]:
    """The files are gone afterwards; what has been mapped or started lives on."""
    try:
        with tempfile.TemporaryDirectory(prefix="tvm-tflite-") as temporary:
            for name in wanted:
                (Path(temporary) / name).write_bytes(files[name])
                (Path(temporary) / name).chmod(0o700)
            yield Path(temporary)
    except (OSError, KeyError, AttributeError) as error:
        raise PackageError(f"cannot load the package's library: {last_line(error)}") from None


def _unload(handle: int, destroy: Any, pool: ctypes.c_void_p) -> None:
    destroy(pool)
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))


class _Native(Engine):
    def __init__(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        threads: int,
        inputs: list[Array],
        outputs: list[Array],
    ) -> None:
        super().__init__(manifest, inputs, outputs)
        with _unpacked(files, names.SHARED_LIBRARY) as folder:
            library = ctypes.CDLL(str(folder / names.SHARED_LIBRARY))
            self._init, self._run, self._profile, self._error, create, destroy = (
                library[f"{manifest.module_name}_{name}"]
                for name in (
                    "init",
                    "run_parallel",
                    "profile",
                    "error",
                    "pool_create",
                    "pool_destroy",
                )
            )
        create.restype, self._error.restype = ctypes.c_void_p, ctypes.c_char_p
        self._pool = ctypes.c_void_p(create(threads))
        weakref.finalize(self, _unload, library._handle, destroy, self._pool).atexit = False
        if not self._pool:
            raise ExecutionError(f"{threads} threads could not be started")
        self._workspace = aligned_zeros((manifest.workspace_bytes,), "uint8")
        self.rebind()
        self.reset()

    def rebind(self) -> None:
        tables = [
            (ctypes.c_void_p * len(side))(*(array.ctypes.data for array in side))
            for side in (self.inputs, self.outputs)
        ]
        # Converting the arguments on each call would take as long as the smallest models do.
        addresses = self._workspace.ctypes.data, self._pool.value
        self._arguments = (*map(ctypes.byref, tables), *map(ctypes.c_void_p.from_param, addresses))

    def run(self) -> int:
        return self._run(*self._arguments)

    def profile(self, seconds: Array) -> int:
        return self._profile(*self._arguments, ctypes.c_void_p(seconds.ctypes.data))

    def reset(self) -> None:
        if status := self._init(self._arguments[2]):
            raise PackageError(
                f"{self._error(status).decode()} ({self.manifest.target}); compile it again for this machine"
            )


def _stop(process: subprocess.Popen[bytes], owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        with suppress(OSError), process:
            pass


class _Emulated(Engine):
    is_emulated = True

    def __init__(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        threads: int,
        inputs: list[Array],
        outputs: list[Array],
    ) -> None:
        super().__init__(manifest, inputs, outputs)
        command, pipe = emulator_command(manifest), subprocess.PIPE
        with _unpacked(files, names.SHARED_LIBRARY, names.SERVER) as folder:
            arguments = ["-E", "LD_LIBRARY_PATH=.", f"./{names.SERVER}", str(threads)]
            self._process: Any = subprocess.Popen(
                [*command, *arguments], cwd=folder, stdin=pipe, stdout=pipe, stderr=pipe
            )
            weakref.finalize(self, _stop, self._process, os.getpid())
            self.reset()

    def _request(self, letter: bytes, sent: list[Array], received: list[Array]) -> int:
        status = np.zeros((), np.int32)
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"".join([letter, *(array.tobytes() for array in sent)]))
            self._process.stdin.flush()
        for array in (status, *received):
            if self._process.stdout.readinto(array.reshape(-1).view(np.uint8)) != array.nbytes:
                reason = self._process.stderr.read().decode(errors="replace").strip()
                raise ExecutionError(f"the emulator stopped: {printable(reason)}")
        return int(status)

    def run(self) -> int:
        return self._request(b"r", self.inputs, self.outputs)

    def profile(self, seconds: Array) -> int:
        return self._request(b"p", self.inputs, [*self.outputs, seconds])

    def reset(self) -> None:
        self._request(b"i", [], [])


class _Vm(Engine):
    def __init__(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        inputs: list[Array],
        outputs: list[Array],
    ) -> None:
        super().__init__(manifest, inputs, outputs)
        if missing := sorted(
            set(manifest.cpu_flags) - set(Path("/proc/cpuinfo").read_text().split())
        ):
            raise PackageError(
                f"this CPU lacks {', '.join(missing)}, which the model was compiled for; compile it again"
            )
        try:
            import tvm
            from tvm import relax

            with _unpacked(files, names.SHARED_LIBRARY) as folder:
                machine = relax.VirtualMachine(
                    tvm.runtime.load_module(str(folder / names.SHARED_LIBRARY)), tvm.cpu()
                )
        except (ImportError, RuntimeError) as error:
            raise PackageError(
                f"this package needs the VM of apache-tvm 0.27: {last_line(error)}"
            ) from None
        self._main, self._tensor = machine["main"], tvm.runtime.tensor
        self._initial = [
            np.load(io.BytesIO(files[name]))
            for name in map(names.state_file, range(len(files)))
            if name in files
        ]
        self.reset()

    def reset(self) -> None:
        self._states = list(map(self._tensor, self._initial))

    def run(self) -> int:
        held = (np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in self.inputs)
        try:
            results = list(self._main(*map(self._tensor, held), *self._states))
        except (RuntimeError, ValueError, TypeError) as error:
            raise ExecutionError(f"TVM's VM failed: {last_line(error)}") from None
        for index, info in enumerate(self.manifest.outputs):
            array = results[index].numpy()
            array = (
                array.view(dtypes.numpy_type(info.dtype))[..., 0]
                if info.dtype.startswith("complex")
                else array
            )
            if self.outputs[index].shape == array.shape:
                self.outputs[index][...] = array
            else:
                self.outputs[index] = array
        self._states, which = results[len(self.outputs) :], self.manifest.status_state
        if which is None:
            return 0
        status, self._states[which] = (
            int(self._states[which].numpy()),
            self._tensor(self._initial[which]),
        )
        return status

    def profile(self, seconds: Array) -> int:
        raise ExecutionError("this package runs on TVM's VM, which has no profile by kernel")
