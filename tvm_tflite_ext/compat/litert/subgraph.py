"""A subgraph as LiteRT's callers see it: tensors by index, which are resized, allocated and run."""

from collections.abc import Mapping, Sequence
from typing import NoReturn

import numpy as np

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.errors import Error, ExecutionError
from tvm_tflite_ext.compat.litert.builds import Build, Builds
from tvm_tflite_ext.compat.litert.description import GraphDescription, origin_of, shape_signature
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import SignatureInfo


class Subgraph:
    """One that no signature names has no `group`, and can only be described."""

    def __init__(self, description: GraphDescription) -> None:
        self.description = description
        self.group: Group | None = None
        # Set while the tensors are allocated.
        self.executor: Executor | None = None
        # The executor's buffers that stay where they are, by their tensors' indices.
        self.arrays: dict[int, Array] = {}
        # The positions of the other outputs, whose shapes a run sets.
        self._varying_outputs: dict[int, int] = {}
        self._states: dict[int, str] = {}
        # The packages of the first releases, and those for the VM, can only be reset whole.
        self._names_states = True
        self._initial_values: dict[str, Array] = {}
        self._shapes = {index: tensor.shape for index, tensor in description.tensors.items()}
        self.has_run = False

    def tensor(self, index: int) -> Tensor:
        tensors = self.description.tensors
        if index in tensors:
            return tensors[index]
        if not isinstance(index, int | np.integer):
            raise TypeError(f"a tensor's index must be an integer, not {type(index).__name__}")
        if 0 <= index < max(tensors, default=0):
            raise ValueError(f"Invalid tensor index {index}: a package keeps only {list(tensors)}")
        raise ValueError(f"Invalid tensor index {index} exceeds max tensor index {len(tensors)}")

    def shape(self, index: int) -> FixedShape:
        if self.executor and self.has_run and index in self._varying_outputs:
            return self.executor.get_output(self._varying_outputs[index]).shape
        return self._shapes[index]

    @property
    def input_shapes(self) -> list[FixedShape]:
        return [self._shapes[index] for index in self.description.inputs]

    def resize(self, index: int, shape: FixedShape, is_strict: bool) -> None:
        tensor = self.tensor(index)
        if is_strict:
            _check_strict_resize(tensor, self.shape(index), shape)
        if tensor.data is not None:
            raise RuntimeError(f"Attempting to resize a fixed-size tensor: {tensor.label}")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"{tensor.label} cannot have the negative size {min(shape)}")
        if shape != self.shape(index):
            self._shapes[index] = shape
            self.executor, self.arrays = None, {}

    def allocate(self) -> None:
        if self.executor:
            return
        assert self.group is not None
        try:
            self.group.allocate(self)
        except Error as error:
            raise RuntimeError(str(error)) from error
        self.reset_variables()

    def attach(self, build: Build, position: int) -> None:
        """Take the buffers of one of the build's signatures. Allocated inputs keep their values."""
        executor = build.executor.signature(position)
        origin = origin_of(build.manifest, position)
        arrays = self._take_inputs(executor)
        self._varying_outputs, output_shapes = {}, {}
        for place, (output, info) in enumerate(
            zip(origin.outputs, executor.info.outputs, strict=True)
        ):
            output_shapes[output.index] = info.shape
            if output.index in arrays:
                continue
            if info.shape == info.largest_shape == info.smallest_shape:
                arrays[output.index] = executor.get_output(place).view()
            else:
                self._varying_outputs[output.index] = place
        self._states = dict(origin.variables)
        self._names_states = bool(build.manifest.origins) and build.manifest.executor == "static"
        self._initial_values = {name: build.initial_values[name] for name in self._states.values()}
        self.executor, self.arrays, self.has_run = executor, arrays, False
        self._update_shapes(executor.info, {**origin.shapes, **output_shapes})

    def _take_inputs(self, executor: Executor) -> dict[int, Array]:
        arrays = {}
        for place, index in enumerate(self.description.inputs):
            zero = np.zeros((), dtypes.numpy_type(executor.info.inputs[place].dtype))
            values = self.arrays.get(index, np.broadcast_to(zero, self._shapes[index]))
            executor.set_input(place, values)
            arrays[index] = executor.get_input(place).view()
        return arrays

    def _update_shapes(self, signature: SignatureInfo, computed: Mapping[int, Shape]) -> None:
        """A shape that depends on data stays the declared one."""
        known = input_shapes.sizes_of(signature.inputs, dict(enumerate(self.input_shapes)))
        for index, tensor in self.description.tensors.items():
            if index in self.description.inputs:
                continue
            shape = computed.get(index, tensor.shape)
            if not known.keys() >= set(sizes.symbols_in(*shape)):
                shape = tensor.shape
            self._shapes[index] = tuple(max(sizes.evaluate(size, known), 0) for size in shape)

    def reset_variables(self) -> None:
        """As in LiteRT, only variable tensors. Resource variables keep their values."""
        if self.executor is None:
            return
        if not self._names_states:
            self.executor.reset()
        for name, values in self._initial_values.items():
            self.executor.set_state(name, values)

    def invoke(self) -> None:
        if self.executor is None:
            raise RuntimeError("Invoke called on model that is not ready: call allocate_tensors()")
        try:
            self.executor.run()
        except ExecutionError as error:
            self._recover(error)
        self.has_run = True

    def _recover(self, failure: ExecutionError) -> None:
        assert self.group is not None
        try:
            if not self.group.switch_to_exact_build():
                raise failure
            assert self.executor is not None
            self.executor.run()
        except Error as error:
            raise RuntimeError(str(error)) from error

    def read(self, index: int) -> Array:
        """The live buffer wherever there is one."""
        if index in self.arrays:
            return self.arrays[index]
        tensor = self.tensor(index)
        if tensor.data is not None and tensor.type not in dtypes.NON_NUMERIC:
            return tensor.data
        if self.executor is None:
            raise ValueError("Tensor data is null. Run allocate_tensors() first")
        if index in self._states:
            return self.executor.get_state(self._states[index]).view()
        if index not in self._varying_outputs:
            remedy = "keep it with experimental_preserve_all_tensors=True"
            raise ValueError(f"Tensor data is null: {tensor.label} is an inner one; {remedy}")
        output = self.executor.get_output(self._varying_outputs[index]).view()
        return output if self.has_run else np.zeros(self._shapes[index], output.dtype)

    def write(self, index: int, value: object) -> None:
        array, buffer = np.asarray(value), self.arrays.get(index)
        # The full checks take as long as a small model runs.
        if buffer is not None and array.dtype is buffer.dtype and array.shape == buffer.shape:
            buffer[...] = array
            return
        tensor = self.tensor(index)
        _check_value(tensor, self.shape(index), array)
        if self.executor is None:
            _refuse_value("Tensor is unallocated. Try calling allocate_tensors() first")
        if index in self._states:
            self.executor.set_state(self._states[index], array)
        elif buffer is not None:
            buffer[...] = array
        else:
            _refuse_value(f"{tensor.label} is compiled in; only inputs and variables can be set")


class Group:
    """The subgraphs that share variables, and so a build. They are its signatures, in order."""

    def __init__(self, members: Sequence[Subgraph], builds: Builds) -> None:
        self._members = members
        self._builds = builds
        self._build: Build | None = None
        self._has_run = False
        for member in members:
            member.group = self

    def allocate(self, member: Subgraph) -> None:
        self._has_run |= any(each.has_run for each in self._members)
        build = self._builds.fitting([each.input_shapes for each in self._members], self._has_run)
        self._switch_to(build)
        member.attach(build, self._members.index(member))

    def switch_to_exact_build(self) -> bool:
        """A build for ranges cannot stretch a size of 1 in a broadcast, which fails a check."""
        # With state, the failed run may already have changed it.
        if self._build is None or not self._build.is_ranged or self._build.manifest.states:
            return False
        exact = self._builds.exact([each.input_shapes for each in self._members])
        if exact:
            self._switch_to(exact)
        return exact is not None

    def _switch_to(self, build: Build) -> None:
        previous, self._build = self._build, build
        if previous is None or previous is build:
            return
        for state in set(previous.manifest.states) & set(build.manifest.states):
            build.executor.set_state(state.name, previous.executor.get_state(state.name).view())
        for position, member in enumerate(self._members):
            if member.executor:
                member.attach(build, position)


def _check_strict_resize(tensor: Tensor, current: FixedShape, wanted: FixedShape) -> None:
    declared = shape_signature(tensor, current)
    if len(declared) != len(wanted):
        raise RuntimeError(f"{tensor.label} has rank {len(declared)}, not {len(wanted)}")
    for axis, (size, new_size) in enumerate(zip(declared, wanted, strict=True)):
        if size not in (-1, new_size):
            raise RuntimeError(
                f"Attempting to resize dimension {axis} of tensor {tensor.index} with value {size} "
                f"to {new_size}. A strict resize changes only sizes of -1 in the shape signature"
            )


def _check_value(tensor: Tensor, shape: FixedShape, array: Array) -> None:
    place = f"input {tensor.index}"
    is_numeric = tensor.type not in dtypes.NON_NUMERIC
    if not is_numeric or array.dtype.name != dtypes.numpy_type(tensor.type).name:
        found, wanted = array.dtype.name.upper(), tensor.type.upper()
        types = f"Got value of type {found} but expected type {wanted}"
        _refuse_value(f"{types} for {place}, name: {tensor.name} ")
    if array.ndim != len(shape):
        _refuse_value(
            f"Dimension mismatch. Got {array.ndim} but expected {len(shape)} for {place}."
        )
    for axis, (found_size, size) in enumerate(zip(array.shape, shape, strict=True)):
        if found_size != size:
            mismatch = f"Got {found_size} but expected {size} for dimension {axis}"
            _refuse_value(f"Dimension mismatch. {mismatch} of {place}.")


def _refuse_value(problem: str) -> NoReturn:
    raise ValueError(f"Cannot set tensor: {problem}")
