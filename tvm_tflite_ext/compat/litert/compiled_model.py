"""LiteRT's `CompiledModel`, on an interpreter's subgraphs. docs/litert.md lists the differences."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.compat.litert.description import Details
from tvm_tflite_ext.compat.litert.interpreter import Interpreter
from tvm_tflite_ext.compat.litert.options import Environment, HardwareAccelerator, Options
from tvm_tflite_ext.compat.litert.subgraph import Subgraph
from tvm_tflite_ext.compat.litert.tensor_buffer import TensorBuffer

# LiteRT's key for a model that has no signature.
_PLACEHOLDER = "<placeholder signature>"
# LiteRT's number for a buffer in the host's memory.
_HOST_MEMORY = 1


class _Side(NamedTuple):
    """A signature's inputs or its outputs."""

    subgraph: Subgraph
    is_output: bool
    # The tensors' indices, by their names in the signature.
    indices: Mapping[str, int]

    def index_at(self, position: int) -> int:
        if not 0 <= position < len(self.indices):
            raise RuntimeError(f"{self._noun} index out of range: {position}")
        return list(self.indices.values())[position]

    def index_of(self, name: str) -> int:
        if name not in self.indices:
            raise RuntimeError(f"{self._noun} tensor not found: {name}")
        return self.indices[name]

    def named(self, buffers: Sequence[TensorBuffer]) -> dict[str, TensorBuffer]:
        if len(buffers) != len(self.indices):
            counts = f"{len(self.indices)} tensors and {len(buffers)} buffers"
            raise RuntimeError(f"{self._noun} buffer size mismatch: {counts}")
        return dict(zip(self.indices, buffers, strict=True))

    def details(self, index: int) -> Details:
        if self.is_output:
            self.subgraph.allocate()  # That gives the outputs their shapes.
        tensor, shape = self.subgraph.tensor(index), self.subgraph.shape(index)
        return {"name": tensor.name, "index": index, "dtype": tensor.type, "shape": list(shape)}

    def all_details(self) -> dict[str, Details]:
        return {name: self.details(index) for name, index in self.indices.items()}

    def requirements(self, position: int) -> Details:
        size = self.new_buffer(self.index_at(position)).array.nbytes
        return {"buffer_size": size, "supported_types": [_HOST_MEMORY]}

    def new_buffer(self, index: int) -> TensorBuffer:
        details = self.details(index)
        if details["dtype"] in dtypes.NON_NUMERIC:
            problem = f"tensor {details['name']!r} has the type {details['dtype']}"
            raise RuntimeError(f"{problem}, which is not supported")
        return TensorBuffer.of_zeros(tuple(details["shape"]), dtypes.numpy_type(details["dtype"]))

    def new_buffers(self) -> list[TensorBuffer]:
        return list(map(self.new_buffer, self.indices.values()))

    @property
    def _noun(self) -> str:
        return "Output" if self.is_output else "Input"


class _Signature(NamedTuple):
    key: str
    inputs: _Side
    outputs: _Side

    def names(self) -> dict[str, list[str]]:
        return {"inputs": list(self.inputs.indices), "outputs": list(self.outputs.indices)}


class CompiledModel:
    """A signature is compiled, or found in the cache, when its outputs are first asked about."""

    def __init__(self, interpreter: Interpreter, environment: Environment | None = None) -> None:
        self._environment = environment or Environment.create()
        self._signatures = _signatures_of(interpreter)

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> "CompiledModel":
        return cls(_opened(hardware_accel, options, model_path=model_path), environment)

    @classmethod
    def from_buffer(
        cls,
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
    ) -> "CompiledModel":
        return cls(_opened(hardware_accel, options, model_content=model_data), environment)

    def __enter__(self) -> "CompiledModel":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._signatures = []

    @property
    def environment(self) -> Environment:
        return self._environment

    def is_fully_accelerated(self) -> bool:
        """Every operator is compiled."""
        return True

    # Signatures

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {signature.key: signature.names() for signature in self._signatures}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        return {"key": self._at(index).key, **self._at(index).names()}

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        keys = [signature.key for signature in self._signatures]
        return keys.index(key) if key in keys else -1

    def _at(self, index: int) -> _Signature:
        if not self._signatures:
            raise RuntimeError("the model has been closed")
        if not 0 <= index < len(self._signatures):
            raise RuntimeError(f"Signature index out of range: {index}")
        return self._signatures[index]

    def _named(self, key: str) -> _Signature:
        index = self.get_signature_index(key)
        if index < 0 and self._signatures:
            raise RuntimeError(f"Signature not found: {key}")
        return self._at(index)

    # Tensors and buffers

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Details]:
        return self._named(signature_key).inputs.all_details()

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Details]:
        return self._named(signature_key).outputs.all_details()

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> Details:
        return self._at(signature_index).inputs.requirements(input_index)

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> Details:
        return self._at(signature_index).outputs.requirements(output_index)

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        inputs = self._named(signature_key).inputs
        return inputs.new_buffer(inputs.index_of(input_name))

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        outputs = self._named(signature_key).outputs
        return outputs.new_buffer(outputs.index_of(output_name))

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return self._at(signature_index).inputs.new_buffers()

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        return self._at(signature_index).outputs.new_buffers()

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        inputs = self._at(signature_index).inputs
        inputs.subgraph.resize(inputs.index_at(input_index), tuple(map(int, dims)), strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        signature_index = self.get_signature_index(signature_key)
        if signature_index < 0:
            raise ValueError(f"Unknown signature: {signature_key}")
        names = list(self._at(signature_index).inputs.indices)
        if input_name not in names:
            raise ValueError(f"Unknown input '{input_name}' for signature '{signature_key}'")
        self.resize_input_tensor(names.index(input_name), dims, signature_index, strict)

    # Running

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        """An input that is left out keeps the values of the last run."""
        _, inputs, outputs = self._named(signature_key)
        if missing := sorted(outputs.indices.keys() - output_map.keys()):
            raise RuntimeError(f"The given map is missing some output TensorBuffers: {missing}")
        subgraph = inputs.subgraph
        names = [name for name in inputs.indices if name in input_map]
        given = {inputs.indices[name]: _array_of(input_map[name]) for name in names}
        for index, array in given.items():
            _follow_shape(subgraph, index, array)
        subgraph.allocate()
        for index, array in given.items():
            _copy_in(subgraph, index, array)
        subgraph.invoke()
        for name, index in outputs.indices.items():
            _copy_out(subgraph.read(index), output_map[name], name)

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        key, inputs, outputs = self._at(signature_index)
        self.run_by_name(key, inputs.named(input_buffers), outputs.named(output_buffers))


def _opened(
    accelerators: HardwareAccelerator | None, options: Options | None, **source: Any
) -> Interpreter:
    if options is not None and accelerators is not None:
        raise ValueError("Pass either options or hardware_accel, not both.")
    options = options or Options(accelerators or HardwareAccelerator.CPU)
    if not options.hardware_accelerators & HardwareAccelerator.CPU:
        raise RuntimeError("the model is compiled for the CPU; allow HardwareAccelerator.CPU")
    try:
        return Interpreter(num_threads=max(options.cpu_options.num_threads, 1), **source)
    except ValueError as error:
        raise RuntimeError(f"Failed to load model: {error}") from error


def _signatures_of(interpreter: Interpreter) -> list[_Signature]:
    def signature(
        key: str, subgraph: Subgraph, inputs: Mapping[str, int], outputs: Mapping[str, int]
    ) -> _Signature:
        return _Signature(key, _Side(subgraph, False, inputs), _Side(subgraph, True, outputs))

    signatures = []
    for key, sides in interpreter._get_full_signature_list().items():
        subgraph = interpreter._subgraphs[interpreter._signatures[key].graph]
        signatures.append(signature(key, subgraph, sides["inputs"], sides["outputs"]))
    if signatures:
        return signatures
    main = interpreter._subgraphs[0]
    inputs = {main.tensor(index).name: index for index in main.description.inputs}
    outputs = {main.tensor(index).name: index for index in main.description.outputs}
    return [signature(_PLACEHOLDER, main, inputs, outputs)]


def _array_of(buffer: TensorBuffer) -> Array:
    """Under `tvmc exec`, a program may also make buffers of LiteRT's own class."""
    if isinstance(buffer, TensorBuffer):
        return buffer.array
    details = buffer.get_tensor_details()
    values = buffer.read(math.prod(details["shape"]), dtypes.numpy_type(details["dtype"]))
    return values.reshape(details["shape"])


def _follow_shape(subgraph: Subgraph, index: int, array: Array) -> None:
    """As in LiteRT, an input with open sizes takes the shape of its buffer."""
    if subgraph.tensor(index).open_axes and array.ndim == len(subgraph.shape(index)):
        subgraph.resize(index, array.shape, is_strict=False)


def _copy_in(subgraph: Subgraph, index: int, array: Array) -> None:
    tensor, wanted = subgraph.tensor(index), subgraph.read(index)
    if array.dtype != wanted.dtype or array.size != wanted.size:
        needs = f"{tensor.label} needs {wanted.size} elements of {wanted.dtype}"
        raise RuntimeError(f"{needs}, but its buffer has {array.size} of {array.dtype}")
    subgraph.write(index, array.reshape(wanted.shape))


def _copy_out(result: Array, buffer: TensorBuffer, name: str) -> None:
    if not isinstance(buffer, TensorBuffer):
        buffer.write(result)
        return
    array = buffer.array
    if array.dtype != result.dtype or array.size < result.size:
        has = f"output {name!r} has {result.size} elements of {result.dtype}"
        raise RuntimeError(f"{has}, but its buffer has {array.size} of {array.dtype}")
    array.reshape(-1)[: result.size] = result.reshape(-1)
