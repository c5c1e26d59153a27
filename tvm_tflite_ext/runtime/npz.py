"""Inputs and outputs as NumPy files, with the conventions of TVM's tvmc."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes, limits
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import ExecutionError, last_line
from tvm_tflite_ext.runtime.arrays import TensorLike
from tvm_tflite_ext.runtime.executor import Executor, Key
from tvm_tflite_ext.runtime.files import write_atomically
from tvm_tflite_ext.runtime.input_shapes import largest_sizes, shape_at, sizes_of

Given: TypeAlias = Mapping[Key, TensorLike] | Mapping[str, TensorLike]

FILL_MODES = ("zeros", "ones", "random")
_SIGNATURES = (b"PK", b"\x93NUMPY")
_DAMAGE = (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_inputs(path: str | os.PathLike[str], count: int) -> dict[Key, Array]:
    """An .npz by input name, or an .npy for a model with one input. Nothing is unpickled."""
    try:
        with open(path, "rb") as file:
            return _read_arrays(file, count)
    except ExecutionError as error:
        problem = str(error)
    except OSError as error:
        problem = str(error.strerror)
    except MemoryError as error:
        problem = f"there is not enough memory ({last_line(error)})"
    except _DAMAGE as error:
        problem = last_line(error)
    raise ExecutionError(f"cannot read inputs from {os.fspath(path)!r}: {problem}")


def _read_arrays(file: BinaryIO, count: int) -> dict[Key, Array]:
    if not file.read(8).startswith(_SIGNATURES):
        raise ExecutionError("it is no .npz or .npy file; write one with numpy.savez")
    file.seek(0)
    loaded = np.load(file, allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        if count != 1:
            problem = f"an .npy holds one array, but the model has {count} inputs"
            raise ExecutionError(f"{problem}; use an .npz")
        return {0: loaded}
    if sum(member.file_size for member in loaded.zip.infolist()) > limits.WORKSPACE_BYTES:
        raise ExecutionError(f"it holds more than the limit of {limits.WORKSPACE_BYTES} bytes")
    arrays = dict(loaded)
    # numpy.savez numbers the arrays that it is given without names.
    if list(arrays) == [f"arr_{index}" for index in range(count)]:
        return dict(enumerate(arrays.values()))
    return arrays


def set_given(executor: Executor, given: Given) -> list[int]:
    """Returns their positions."""
    positions: list[int] = []
    for key, array in given.items():
        executor.set_input(key, array)
        index = executor.get_input_index(key) if isinstance(key, str) else key
        if index in positions:
            raise ExecutionError(f"input {key!r} is given twice, under two of its names")
        positions.append(index)
    return positions


def set_inputs(
    executor: Executor,
    given: Given,
    fill_mode: str,
    shapes: Mapping[str, FixedShape] | None = None,
) -> list[str]:
    """Set the given inputs and fill the others, whose names are returned.

    A size that varies is the largest, unless a given input or one of `shapes` settles it.
    """
    if fill_mode not in FILL_MODES:
        known = ", ".join(FILL_MODES)
        raise ExecutionError(f"the fill mode must be one of {known}, not {fill_mode!r}")
    blanks = {name: np.broadcast_to(False, shape) for name, shape in (shapes or {}).items()}
    shaped = set_given(executor, blanks)
    supplied = set_given(executor, given)
    infos = executor.info.inputs
    settled = {index: executor.get_input(index).shape for index in (*shaped, *supplied)}
    sizes = largest_sizes(infos) | sizes_of(infos, settled)

    generator = np.random.default_rng(0)
    missing = {index: info for index, info in enumerate(infos) if index not in supplied}
    for index, info in missing.items():
        shape = settled.get(index, shape_at(info, sizes))
        values = np.asarray(_filling(info.dtype, shape, fill_mode, generator))
        executor.set_input(index, values.astype(dtypes.numpy_type(info.dtype)))
    return [info.name for info in missing.values()]


def _filling(
    dtype: str, shape: FixedShape, fill_mode: str, generator: np.random.Generator
) -> Array:
    if fill_mode != "random":
        return np.full(shape, fill_mode == "ones")
    if dtype in dtypes.BYTES:
        return generator.integers(0, 128, shape)
    return generator.uniform(-1, 1, shape)


def named_outputs(executor: Executor) -> dict[str, Array]:
    indices = range(executor.get_num_outputs())
    return {f"output_{index}": executor.get_output(index).numpy() for index in indices}


def write_outputs(path: str | os.PathLike[str], outputs: Mapping[str, TensorLike]) -> None:
    """Write an .npz file. As `numpy.savez` does, this adds the suffix if it is missing."""
    name = os.fspath(path)
    if not name.lower().endswith(".npz"):
        name += ".npz"
    stream = io.BytesIO()
    np.savez(stream, **outputs)
    write_atomically({Path(name): stream.getvalue()})
