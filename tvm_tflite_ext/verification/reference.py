"""LiteRT as the reference: running it, and what it means to equal it. Nothing that is compiled depends on this."""

import faulthandler
import multiprocessing
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tflite

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import Error, ExecutionError, last_line
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.runtime.manifest import TensorInfo

_RELATIVE, _ABSOLUTE = 1e-4, 1e-6
_LEEWAY = 4
_QUANTIZED_DIMENSION = 16  # The field's offset in its table's vtable.


class Reference:
    """`kernels` is "reference" or "default" (XNNPACK). Optimized kernels stand in for missing reference ones."""

    def __init__(
        self, entry: Entry, kernels: str = "reference", threads: int = 1, keep_tensors: bool = False
    ) -> None:
        try:
            from ai_edge_litert import interpreter as litert
        except ImportError:
            raise Error(
                "comparing needs LiteRT: install the `verify` extra (pip install ai-edge-litert==2.4.1)"
            ) from None
        self._entry, self._graph = entry, entry.graph.index
        kinds = litert.OpResolverType
        resolvers = (
            (kinds.BUILTIN_REF, kinds.BUILTIN_WITHOUT_DEFAULT_DELEGATES, kinds.AUTO)
            if kernels == "reference"
            else (kinds.AUTO,)
        )
        failures = []
        for resolver in resolvers:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    self.interpreter = litert.Interpreter(
                        model_content=_mended(entry),
                        experimental_op_resolver_type=resolver,
                        num_threads=threads,
                        experimental_preserve_all_tensors=keep_tensors,
                    )
                for index, shape in zip(entry.graph.inputs, entry.input_shapes, strict=True):
                    if shape != entry.graph.tensors[index].shape:
                        self._native.ResizeInputTensor(
                            index, np.array(shape, np.int32), False, self._graph
                        )
                self._native.AllocateTensors(self._graph)
                return
            except (ValueError, RuntimeError) as error:
                failures.append(error)
                if not _lacks_reference_kernel(entry):
                    break
        raise ExecutionError(f"LiteRT cannot load the model: {last_line(failures[0])}")

    @property
    def _native(self) -> Any:
        """Only this layer takes a subgraph's index. LiteRT refuses to run while a reference to it is kept."""
        return self.interpreter._interpreter

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        try:
            for index, array in zip(self._entry.graph.inputs, inputs, strict=True):
                self._native.SetTensor(index, array, self._graph)
            self._native.Invoke(self._graph)
        except (ValueError, RuntimeError) as error:
            raise ExecutionError(f"LiteRT cannot run the model: {last_line(error)}") from None
        return [self.tensor(index) for index in self._entry.graph.outputs]

    def tensor(self, index: int) -> Array:
        shape = tuple(self._native.TensorSize(index, self._graph))
        if 0 in shape:
            return np.zeros(shape, self._native.TensorType(index, self._graph))
        return np.asarray(self._native.GetTensor(index, self._graph))


def reference_tensors(
    entry: Entry,
    kernels: str,
    tensors: Sequence[int],
    feeds: Sequence[Sequence[Array]],
    is_inner: bool,
) -> list[list[Array]]:
    """The tensors after each run. LiteRT runs in a child process, since its reference kernels abort on some inputs."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # LiteRT logs what it delegates.
        try:
            reference, runs = Reference(entry, kernels, keep_tensors=is_inner), []
            for feed in feeds:
                reference.run(feed)
                runs.append(list(map(reference.tensor, tensors)))
            sender.send(runs)
        except (Error, ValueError) as error:
            sender.send(
                error
                if isinstance(error, Error)
                else ExecutionError(f"LiteRT failed: {last_line(error)}")
            )

    child = context.Process(target=work)
    with receiver:
        with sender:
            child.start()
        try:
            result = receiver.recv()
        except EOFError:
            result = ExecutionError(
                f"LiteRT's {kernels} kernels crashed, so there is nothing to compare with. They do that on an 8-bit "
                "SOFTMAX of over 512 almost equal logits, for one; try other inputs"
            )
        finally:
            child.kill()
            child.join()
    if isinstance(result, Error):
        raise result
    return result


def _lacks_reference_kernel(entry: Entry) -> bool:
    return any(
        any(operator.is_custom for operator in graph.operators)
        or any(tensor.quantization and tensor.quantization.block_size for tensor in graph.tensors)
        for graph in entry.model.graphs
    )


def _mended(entry: Entry) -> bytes:
    """Old converters gave a bias the quantized axis of its weights, which today's LiteRT refuses."""
    content = bytearray(entry.model.content)
    content[4:8] = (
        b"TFL3"
        if int.from_bytes(content[:4], "little") >= 8 and not any(content[4:8])
        else content[4:8]
    )
    graph = tflite.Model.GetRootAs(entry.model.content, 0).Subgraphs(entry.graph.index)
    for tensor in entry.graph.tensors:
        if tensor.quantization and len(tensor.shape) == 1:
            table = graph.Tensors(tensor.index).Quantization()._tab
            if offset := table.Offset(_QUANTIZED_DIMENSION):
                content[table.Pos + offset : table.Pos + offset + 4] = bytes(4)
    return bytes(content)


def varied_input(info: TensorInfo, generator: np.random.Generator, run: int = 0) -> Array:
    """Noise on even runs. On odd ones it is smooth, which drives a network further from its average answer."""
    noise: Array = generator.uniform(-1, 1, info.shape)
    if run % 2 and noise.size > 1:
        for axis in range(noise.ndim):
            noise = noise.cumsum(axis)
        noise = (noise - noise.min()) / (np.ptp(noise) or 1) * 2 - 1
    if info.dtype in dtypes.QUANTIZED or info.dtype in dtypes.SUB_BYTE_BITS:
        low, high = dtypes.finite_range(info.dtype)
        noise = np.rint(low + (noise + 1) / 2 * (high - low))
    elif info.dtype in (*dtypes.INTEGERS, "bool"):
        # Wider integers are mostly indices or divisors, for which 1 is safest.
        noise = noise > 0 if info.dtype == "bool" else np.rint(1.5 + noise / 2)
    elif info.dtype.startswith("complex"):
        noise = noise + 1j * generator.uniform(-1, 1, info.shape)
    return np.asarray(noise).astype(dtypes.numpy_type(info.dtype))


@dataclass(frozen=True)
class Difference:
    """`error` is the largest, in steps for integers. It is infinite where shapes, types or NaNs differ."""

    error: float
    tolerance: float
    count: int

    @property
    def is_equal(self) -> bool:
        return self.error <= self.tolerance


def _errors(found: Array, wanted: Array) -> Array:
    if found.dtype.kind in "iub":
        return np.where(
            found == wanted, 0, np.maximum(np.abs(found.astype(np.float64) - wanted), 1)
        )
    found, wanted = (
        array.astype(np.result_type(np.float64 if array.dtype.kind != "c" else array.dtype))
        for array in (found, wanted)
    )
    with np.errstate(all="ignore"):
        agree = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
        return np.where(agree, 0, np.nan_to_num(np.abs(found - wanted), nan=np.inf, posinf=np.inf))


def difference(found: Array, wanted: Array, default: Any = None) -> Difference:
    """`default` is what LiteRT's default kernels give, for a model that computes in float."""
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return Difference(np.inf, 0, wanted.size)
    tolerance = 0.0
    if wanted.dtype.kind not in "iub":
        sizes = np.abs(wanted.astype(np.complex128))
        tolerance = max(_RELATIVE * float(sizes[np.isfinite(sizes)].max(initial=0)), _ABSOLUTE)
        if default is not None and default.shape == wanted.shape:
            own = _errors(default, wanted)
            own_error = float(own[np.isfinite(own)].max(initial=0))
            tolerance = _LEEWAY * own_error if own_error > tolerance else tolerance
    errors = _errors(found, wanted)
    return Difference(float(errors.max(initial=0)), tolerance, int((errors > tolerance).sum()))
