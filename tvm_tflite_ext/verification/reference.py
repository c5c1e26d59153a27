"""LiteRT as the reference: running it, and what it means to equal it.

Nothing that is compiled depends on this.
"""

import faulthandler
import importlib
import math
import multiprocessing
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.cleanup import orderly_termination
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.base.errors import Error, ExecutionError, PackageError, TargetError, last_line
from tvm_tflite_ext.base.memory_files import path_of
from tvm_tflite_ext.base.sizes import highest
from tvm_tflite_ext.bridge.carry import Links
from tvm_tflite_ext.model.entry import Entry
from tvm_tflite_ext.model.graph import Graph, Model
from tvm_tflite_ext.runtime.manifest import TensorInfo

if TYPE_CHECKING:
    from ai_edge_litert.interpreter import OpResolverType

Kernels: TypeAlias = Literal["reference", "default"]
Feed: TypeAlias = Sequence[Array]  # The inputs of one run.

_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-6
# Times the distance between LiteRT's default and reference kernels, where that is larger.
_LEEWAY = 4
# In half precision, of the root mean square.
_HALF_TOLERANCE = 5e-3
_STDERR = 2


class RefusedRunError(ExecutionError):
    """LiteRT has loaded the model, but gives no result for the inputs."""


def require_litert() -> None:
    try:
        importlib.import_module("tvm_tflite_ext.verification.litert_file")
    except ImportError:
        raise Error(
            "comparing needs LiteRT: install the `verify` extra (pip install ai-edge-litert==2.4.1)"
        ) from None


def require_reference(entries: Sequence[Entry]) -> None:
    require_litert()
    from tvm_tflite_ext.verification import litert_file

    for entry in entries:
        litert_file.check_has_reference(entry)


def half_type_of_reference(model: Model) -> str | None:
    """The 16-bit type in which LiteRT itself computes some of the model's layers, if any."""
    from tvm_tflite_ext.verification import litert_file

    return "float16" if litert_file.has_float16_layers(model) else None


@contextmanager
def _file_for_litert(model: Model) -> Iterator[str]:
    """LiteRT maps a file, so a large model takes no memory twice."""
    from tvm_tflite_ext.verification import litert_file

    try:
        with tempfile.TemporaryFile() as file:
            litert_file.write_for_litert(model, file)
            yield path_of(file)
    except OSError as error:
        raise PackageError(f"cannot write temporary files: {error.strerror}") from None


class Reference:
    """The "default" kernels are XNNPACK's. Others stand in for missing "reference" ones.

    Only `interpreter._interpreter` takes a subgraph's index. LiteRT refuses to run while that
    object is referred to from elsewhere, so it is looked up at each use.
    """

    def __init__(
        self,
        entry: Entry,
        kernels: Kernels = "reference",
        threads: int = 1,
        keep_tensors: bool = False,
    ) -> None:
        require_litert()
        from tvm_tflite_ext.verification import litert_file

        self._entry = entry
        # By subgraph, the shapes of the inputs for which it is allocated.
        self._allocated: dict[int, list[FixedShape]] = {}
        if kernels == "reference":
            resolvers = litert_file.reference_resolvers(entry)
        else:
            resolvers = [litert_file.XNNPACK]
        failures = []
        with _file_for_litert(entry.model) as path:
            for resolver in resolvers:
                try:
                    self._load(path, resolver, threads, keep_tensors)
                    return
                except (ValueError, RuntimeError) as error:
                    failures.append(error)
        problem = "LiteRT cannot load the model, so there is nothing to compare with"
        raise ExecutionError(f"{problem}: {last_line(failures[0])}")

    def _load(
        self, path: str, resolver: "OpResolverType", threads: int, keep_tensors: bool
    ) -> None:
        from ai_edge_litert.interpreter import InterpreterWithCustomOps
        from ai_edge_litert.pywrap_genai_ops import GenAIOpsRegisterer

        if InterpreterWithCustomOps.__module__.startswith("tvm_tflite_ext"):
            raise TargetError("verify needs LiteRT's own interpreter; run it outside `tvmc exec`")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.interpreter = InterpreterWithCustomOps(
                custom_op_registerers=[GenAIOpsRegisterer],
                model_path=path,
                experimental_op_resolver_type=resolver,
                num_threads=threads,
                experimental_preserve_all_tensors=keep_tensors,
            )
        self._allocated.clear()
        largest = [tuple(map(highest, shape)) for shape in self._entry.input_shapes]
        self._allocate(self._entry.graph, largest)

    def _allocate(self, graph: Graph, shapes: list[FixedShape]) -> None:
        """Allocate only for new shapes, since doing so clears the variable tensors."""
        if self._allocated.get(graph.index) == shapes:
            return
        native = self.interpreter._interpreter
        for index, shape in zip(graph.inputs, shapes, strict=True):
            if shape != tuple(native.TensorSize(index, graph.index)):
                native.ResizeInputTensor(index, np.array(shape, np.int32), False, graph.index)
        native.AllocateTensors(graph.index)
        self._allocated[graph.index] = shapes

    def run(self, inputs: Feed, graph: Graph | None = None) -> list[Array]:
        """The inputs may have any shapes. `graph` is that of another signature."""
        graph = graph or self._entry.graph
        try:
            self._allocate(graph, [np.shape(array) for array in inputs])
            for index, array in zip(graph.inputs, inputs, strict=True):
                if np.size(array):
                    self.interpreter._interpreter.SetTensor(index, array, graph.index)
            self.interpreter._interpreter.Invoke(graph.index)
        except (ValueError, RuntimeError) as error:
            raise RefusedRunError(f"LiteRT cannot run the model: {last_line(error)}") from None
        return [self.tensor(index, graph) for index in graph.outputs]

    def tensor(self, index: int, graph: Graph | None = None) -> Array:
        native = self.interpreter._interpreter
        place = index, (graph or self._entry.graph).index
        shape = tuple(native.TensorSize(*place))
        if 0 in shape:
            return np.zeros(shape, native.TensorType(*place))
        return np.asarray(native.GetTensor(*place))


class Request(NamedTuple):
    """One run of a subgraph. `inputs` lacks those that `links` takes from carried states."""

    graph: Graph
    inputs: Feed
    tensors: Sequence[int]
    links: Links = Links({}, {})
    # What an error says about this run.
    context: str = ""


def reference_tensors(
    entry: Entry,
    kernels: Kernels,
    requests: Sequence[Request],
    is_inner: bool = False,
    states: Sequence[TensorInfo] = (),
) -> list[list[Array]]:
    """The tensors after each run, from a child process, since LiteRT aborts on some inputs."""
    require_litert()  # Once here, and not in each child.
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work() -> None:
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDERR)  # LiteRT logs what it delegates.
        try:
            reference = Reference(entry, kernels, keep_tensors=is_inner)
            carried = {info.name: _zeros(info) for info in states}
            sender.send([_answer(reference, request, carried) for request in requests])
        except Error as error:
            sender.send(error)
        except ValueError as error:
            sender.send(ExecutionError(f"LiteRT failed: {last_line(error)}"))

    child = context.Process(target=work)
    with sender:
        child.start()
    with orderly_termination(), receiver:
        try:
            result = receiver.recv()
        except EOFError:
            raise RefusedRunError(
                f"LiteRT's {kernels} kernels crashed, so there is nothing to compare with. "
                "They do that on an 8-bit SOFTMAX of over 512 almost equal logits, for one; "
                "try other inputs"
            ) from None
        finally:
            child.kill()
            child.join()
    if isinstance(result, Error):
        raise result
    return result


def _zeros(info: TensorInfo) -> Array:
    return np.zeros(info.largest_shape, dtypes.numpy_type(info.dtype))


def _answer(reference: Reference, request: Request, carried: dict[str, Array]) -> list[Array]:
    inputs = list(request.inputs)
    for name, position in sorted(request.links.reads.items(), key=lambda read: read[1]):
        inputs.insert(position, carried[name])
    try:
        outputs = reference.run(inputs, request.graph)
    except RefusedRunError as error:
        raise RefusedRunError(f"{error}{request.context}") from None
    carried.update({name: outputs[position] for name, position in request.links.writes.items()})
    return [reference.tensor(index, request.graph) for index in request.tensors]


@dataclass(frozen=True)
class Difference:
    """`error` is the largest, in steps for integers; infinite if shapes, types or NaNs differ."""

    error: float
    tolerance: float
    count: int

    @property
    def is_equal(self) -> bool:
        return self.error <= self.tolerance


def difference(found: Array, wanted: Array, default: Array | None = None) -> Difference:
    """`default` is what LiteRT's default kernels give, for a model that computes in float."""
    if found.shape != wanted.shape or found.dtype != wanted.dtype:
        return Difference(np.inf, 0, wanted.size)
    tolerance = _tolerance(wanted, default)
    errors = _errors(found, wanted)
    return Difference(float(errors.max(initial=0)), tolerance, int((errors > tolerance).sum()))


def half_difference(found: Array, wanted: Array, default: Array | None = None) -> Difference:
    """For `precision="half"`. The error and the tolerance of floats are root mean squares."""
    is_halved_cache = found.dtype == np.float16 and wanted.dtype == np.float32
    found = found.astype(wanted.dtype) if is_halved_cache else found
    whole = difference(found, wanted, default)
    if _is_exact(wanted) or np.isinf(whole.error):
        return whole
    tolerance = max(_HALF_TOLERANCE * _root_mean_square(_widened(wanted)), _ABSOLUTE_TOLERANCE)
    if default is not None and default.shape == wanted.shape:
        own_error = _root_mean_square(_errors(default, wanted))
        tolerance = _LEEWAY * own_error if own_error > tolerance else tolerance
    return Difference(_root_mean_square(_errors(found, wanted)), tolerance, whole.count)


def _root_mean_square(values: Array) -> float:
    finite = values[np.isfinite(values)]
    return float(np.linalg.norm(finite)) / math.sqrt(max(finite.size, 1))


def _tolerance(wanted: Array, default: Array | None) -> float:
    if _is_exact(wanted):
        return 0.0
    magnitude = _largest_finite(np.abs(_widened(wanted)))
    tolerance = max(_RELATIVE_TOLERANCE * magnitude, _ABSOLUTE_TOLERANCE)
    if default is None or default.shape != wanted.shape:
        return tolerance
    own_error = _largest_finite(_errors(default, wanted))
    return _LEEWAY * own_error if own_error > tolerance else tolerance


def _errors(found: Array, wanted: Array) -> Array:
    with np.errstate(all="ignore"):
        distance = np.abs(_widened(found) - _widened(wanted))
        if _is_exact(found):
            # Large integers that differ may be the same float.
            return np.where(found == wanted, 0, np.maximum(distance, 1))
        agree = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(agree, 0, np.nan_to_num(distance, nan=np.inf, posinf=np.inf))


def _is_exact(array: Array) -> bool:
    return array.dtype.kind in "iub"


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _largest_finite(values: Array) -> float:
    return float(values[np.isfinite(values)].max(initial=0))
