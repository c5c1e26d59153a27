"""LiteRT's `Interpreter` and `SignatureRunner`. docs/litert.md lists where they differ."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import Error, MissingTvmError, UnsupportedModelError
from tvm_tflite_ext.base.garbage import collected_rarely
from tvm_tflite_ext.compat.litert.description import Details, operator_details, tensor_details
from tvm_tflite_ext.compat.litert.opening import in_literts_words, open_model
from tvm_tflite_ext.compat.litert.subgraph import Subgraph
from tvm_tflite_ext.compat.replacement import PRECISION_SETTING

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

NO_DELEGATES = "the model is compiled for the CPU, so it takes no delegate; leave it out"
_VIEWS_ARE_HELD = (
    "There is at least 1 reference to internal data in the interpreter, in the form of a NumPy "
    "array or slice. Hold only the function that tensor() returns."
)


@enum.unique
class OpResolverType(enum.Enum):
    """Each gives the results of BUILTIN_REF."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class _Loan:
    """Lends a buffer to NumPy, and lives as long as any array that was made from it."""

    def __init__(self, array: Array) -> None:
        self._bytes = array.reshape(-1).view(np.uint8)
        self.__array_interface__ = self._bytes.__array_interface__


class Interpreter:
    """Takes a model, which `allocate_tensors` compiles or finds in the cache, or a package."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        # These steer LiteRT's delegates and its memory, and change no result.
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        precision: str | None = None,
        part: str | None = None,
    ) -> None:
        # By its name, since a script may still take it from LiteRT's own enumeration.
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            found = experimental_op_resolver_type
            raise ValueError(f"Unrecognized passed in op resolver type: {found}")
        if experimental_delegates:
            raise ValueError(NO_DELEGATES)
        threads, source = _thread_count(num_threads), _source(model_path, model_content)
        keeps_all = experimental_preserve_all_tensors
        precision = _precision(precision)
        try:
            with collected_rarely():
                described, subgraphs = open_model(source, part, threads, precision, keeps_all)
        except Error as error:
            raise ValueError(in_literts_words(error, source)) from error
        self._signatures = described.signatures
        self._subgraphs = subgraphs
        self._main = subgraphs[0]
        self._loans: list[weakref.ref[_Loan]] = []
        self._compresses_zero_points = experimental_compress_quantization_zero_points

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses_zero_points

    # Running

    def resize_tensor_input(
        self, input_index: int, tensor_size: ArrayLike, strict: bool = False
    ) -> None:
        self._ensure_safe()
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"Shape should be 1D instead of {shape.ndim}.")
        self._main.resize(input_index, tuple(shape.tolist()), strict)

    def allocate_tensors(self) -> None:
        self._ensure_safe()
        try:
            self._main.allocate()
        except RuntimeError as error:
            # The program may want only other signatures. Any use of this one repeats the error.
            has_others = any(signature.graph for signature in self._signatures.values())
            cannot_compile = isinstance(error.__cause__, UnsupportedModelError | MissingTvmError)
            if not (has_others and cannot_compile):
                raise

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.write(tensor_index, value)

    def invoke(self) -> None:
        if self._loans:
            self._ensure_safe()
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy. As in LiteRT, a tensor of rank 0 comes as a NumPy scalar."""
        subgraph = self._subgraph(subgraph_index) if subgraph_index else self._main
        return _copy(subgraph.read(tensor_index))

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor. Let go of views before the next `invoke`."""

        def view() -> Array:
            array = self._main.read(tensor_index)
            if tensor_index in self._main.description.inputs:
                self._main.has_same_inputs = False
            if not array.ndim:
                return _copy(array)
            loan = _Loan(array)
            self._loans.append(weakref.ref(loan, self._loans.remove))
            return np.asarray(loan).view(array.dtype).reshape(array.shape)

        return view

    def reset_all_variables(self) -> None:
        self._main.reset_variables()

    def _safe_to_run(self) -> bool:
        return not self._loans

    def _ensure_safe(self) -> None:
        if not self._safe_to_run():
            raise RuntimeError(_VIEWS_ARE_HELD)

    # Details

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.description.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._get_tensor_details(index, 0) for index in self._main.description.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        indices = self._subgraph(subgraph_index).description.tensors
        return [self._get_tensor_details(index, subgraph_index) for index in indices]

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        subgraph = self._subgraph(subgraph_index)
        return tensor_details(subgraph.tensor(tensor_index), subgraph.shape(tensor_index))

    def _get_ops_details(self) -> list[Details]:
        graph = self._main.description
        return [operator_details(graph, operator) for operator in graph.operators]

    def _get_op_details(self, op_index: int) -> Details:
        graph = self._main.description
        if not 0 <= op_index < len(graph.operators):
            raise ValueError("Invalid node index")
        return operator_details(graph, graph.operators[op_index])

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            model = f"the model, which has {len(self._subgraphs)} subgraphs"
            raise ValueError(f"subgraph_index is out of range: {index} for {model}.")
        return self._subgraphs[index]

    # Signatures

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(indices) for side, indices in sides.items()}
            for key, sides in self._get_full_signature_list().items()
        }

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {"inputs": _by_name(signature.inputs), "outputs": _by_name(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(self._signatures) != 1:
                raise ValueError(
                    f"SignatureDef signature_key is None and model has {len(self._signatures)} "
                    "Signatures. Name one of get_signature_list()"
                )
            (signature_key,) = self._signatures
        return SignatureRunner(self, signature_key)


class SignatureRunner:
    """Call it with arrays by their names in the signature. It resizes the inputs to fit them."""

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        if not interpreter:
            raise ValueError("None interpreter provided.")
        if not signature_key:
            raise ValueError("None signature_key provided.")
        if signature_key not in interpreter._signatures:
            raise ValueError(f'Invalid signature_key provided: "{signature_key}".')
        signature = interpreter._signatures[signature_key]
        # It keeps alive the subgraphs that share variables with this one.
        self._interpreter = interpreter
        self._subgraph = interpreter._subgraphs[signature.graph]
        self._inputs, self._outputs = _by_name(signature.inputs), _by_name(signature.outputs)

    def __call__(self, /, **inputs: ArrayLike) -> dict[str, Array]:
        if len(inputs) != len(self._inputs):
            counts = f"expected {len(self._inputs)} vs provided {len(inputs)}"
            raise ValueError(f"Invalid number of inputs provided for a SignatureDef, {counts}")
        subgraph = self._subgraph
        for name, value in inputs.items():
            if name not in self._inputs:
                raise ValueError(f"Invalid Input name ({name}) for SignatureDef")
            subgraph.resize(self._inputs[name], tuple(np.shape(value)), is_strict=False)
        subgraph.allocate()
        for name, value in inputs.items():
            subgraph.write(self._inputs[name], value)
        subgraph.invoke()
        return {name: _copy(subgraph.read(index)) for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._outputs)

    def _details(self, indices: Mapping[str, int]) -> dict[str, Details]:
        subgraph = self._subgraph
        return {
            name: tensor_details(subgraph.tensor(index), subgraph.shape(index))
            for name, index in indices.items()
        }


def _copy(array: Array) -> Array:
    return array.copy() if array.ndim else array[()]


def _by_name(indices: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(indices.items()))


def _thread_count(num_threads: int | None) -> int:
    if num_threads is None:
        return 1
    if not isinstance(num_threads, int):
        raise ValueError("type of num_threads should be int")
    if num_threads < 1:
        raise ValueError("num_threads should >= 1")
    return min(num_threads, limits.THREADS)


def _precision(given: str | None) -> str:
    precision = given or os.environ.get(PRECISION_SETTING) or "full"
    if precision not in ("full", "half"):
        name = "precision" if given else PRECISION_SETTING
        raise ValueError(f"{name} must be full or half, not {precision!r}")
    return precision


def _source(path: str | os.PathLike[str] | None, content: bytes | None) -> str | bytes:
    if path and content:
        raise ValueError("Can't both provide `model_path` and `model_content`")
    if path:
        return os.fsdecode(path)
    if not content:
        raise ValueError("`model_path` or `model_content` must be specified.")
    return bytes(memoryview(content))
