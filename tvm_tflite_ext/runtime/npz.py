"""Inputs and outputs as NumPy files, with the conventions of TVM's tvmc."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import ExecutionError, last_line
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.manifest import TensorInfo

FILL_MODES = ("zeros", "ones", "random")


def read_inputs(path: str | os.PathLike[str], count: int) -> dict[Any, Array]:
    """An .npz by input name, or an .npy for a model with one input. Nothing is unpickled."""
    label = f"cannot read inputs from {os.fspath(path)!r}"
    try:
        with open(path, "rb") as file:
            if not file.read(6).startswith((b"PK", b"\x93NUMPY")):
                raise ExecutionError(
                    f"{label}: it is no .npz or .npy file; write one with numpy.savez"
                )
            file.seek(0)
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                if count != 1:
                    raise ExecutionError(
                        f"{label}: an .npy holds one array, but the model has {count} inputs; use an .npz"
                    )
                return {0: loaded}
            if sum(member.file_size for member in loaded.zip.infolist()) > limits.WORKSPACE_BYTES:
                raise ExecutionError(
                    f"{label}: it holds more than the limit of {limits.WORKSPACE_BYTES} bytes"
                )
            arrays = dict(loaded)
    except OSError as error:
        raise ExecutionError(f"{label}: {error.strerror}") from None
    except (
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ExecutionError(f"{label}: {last_line(error)}") from None
    # numpy.savez numbers the arrays that it is given without names.
    is_positional = list(arrays) == [f"arr_{index}" for index in range(count)]
    return dict(enumerate(arrays.values())) if is_positional else arrays


def set_inputs(
    executor: Executor, infos: Sequence[TensorInfo], given: Mapping[Any, Any], fill_mode: str
) -> list[str]:
    """Set the given inputs and fill the others, whose names are returned."""
    if fill_mode not in FILL_MODES:
        raise ExecutionError(
            f"the fill mode must be one of {', '.join(FILL_MODES)}, not {fill_mode!r}"
        )
    missing, generator = dict(enumerate(infos)), np.random.default_rng(0)
    for key, array in given.items():
        executor.set_input(key, array)
        if (
            missing.pop(executor.get_input_index(key) if isinstance(key, str) else key, None)
            is None
        ):
            raise ExecutionError(f"input {key!r} is given twice, under two of its names")
    for index, info in missing.items():
        if fill_mode != "random":
            values = np.full(info.shape, fill_mode == "ones")
        else:
            values = (
                generator.integers(0, 128, info.shape)
                if info.dtype in dtypes.BYTES
                else generator.uniform(-1, 1, info.shape)
            )
        executor.set_input(index, np.asarray(values).astype(dtypes.numpy_type(info.dtype)))
    return [info.name for info in missing.values()]


def named_outputs(executor: Executor) -> dict[str, Array]:
    return {
        f"output_{index}": executor.get_output(index).numpy()
        for index in range(executor.get_num_outputs())
    }


def write_outputs(path: str | os.PathLike[str], outputs: Mapping[str, Any]) -> None:
    """Like numpy.savez, this adds the suffix if it is missing."""
    np.savez(stream := io.BytesIO(), **outputs)
    name = os.fspath(path)
    write_atomically(
        {Path(name if name.lower().endswith(".npz") else f"{name}.npz"): stream.getvalue()}
    )
