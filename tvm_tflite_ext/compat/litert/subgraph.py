"""A subgraph as LiteRT's callers see it: tensors by index, which are resized, allocated and run."""

import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.errors import (
    Error,
    ExecutionError,
    InvalidModelError,
    UnsupportedModelError,
)
from tvm_tflite_ext.compat.litert.builds import Build, Builds, Wanted
from tvm_tflite_ext.compat.litert.description import GraphDescription, shape_signature
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo


class Subgraph:
    """A subgraph that no signature names has no `group`, and can only be described."""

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
        # Such a package can only be reset whole.
        self._has_unlisted_state = False
        self._initial_values: dict[str, Array] = {}
        # The outputs of the last run, if another member has since moved the group to a new build.
        self._earlier_outputs: dict[int, Array] = {}
        self._shapes = {index: tensor.shape for index, tensor in description.tensors.items()}
        self.has_run = False
        # Whether a run may fail for want of another build, after it has changed the state.
        self.needs_backup = False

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
        if index in self._earlier_outputs:
            return self._earlier_outputs[index].shape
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
        if tensor.is_constant:
            raise RuntimeError(f"Attempting to resize a fixed-size tensor: {tensor.label}")
        if min(shape, default=0) < 0:
            raise RuntimeError(f"{tensor.label} cannot have the negative size {min(shape)}")
        if shape != self.shape(index):
            self._shapes[index] = shape
            self.executor, self.arrays, self._earlier_outputs = None, {}, {}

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
        if self.executor and self.has_run:
            outputs = set(self.description.outputs).difference(self.description.inputs)
            self._earlier_outputs = {index: self.read(index) for index in outputs}
        executor = build.executor.signature(position)
        origin = build.manifest.origins[position]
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
        self._has_unlisted_state = build.manifest.has_unlisted_state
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
        """Reset the variable tensors. As in LiteRT, resource variables keep their values."""
        if self.executor is None:
            return
        if self._has_unlisted_state:
            self.executor.reset()
        for name, values in self._initial_values.items():
            self.executor.set_state(name, values)

    def invoke(self) -> None:
        if self.executor is None:
            raise RuntimeError("Invoke called on model that is not ready: call allocate_tensors()")
        assert self.group is not None
        backup = self.group.states() if self.needs_backup else None
        try:
            self.executor.run()
        except ExecutionError as failure:
            try:
                self.group.run_again(self, failure, backup)
            except Error as error:
                raise RuntimeError(str(error)) from None
        if self.needs_backup:
            self.group.note_success(self)
        self.has_run, self._earlier_outputs = True, {}

    def read(self, index: int) -> Array:
        """Give a tensor's values, as the live buffer wherever there is one."""
        if index in self._earlier_outputs:
            return self._earlier_outputs[index]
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


class Part(NamedTuple):
    """Some of a group's members, by their positions, with builds for them alone."""

    positions: Sequence[int]
    builds: Builds


class Group:
    """The subgraphs that share variables or weights, and so a build. They are its signatures.

    If they cannot be compiled together, the group falls into its `parts`.
    """

    def __init__(
        self, members: Sequence[Subgraph], builds: Builds, parts: Sequence[Part] = ()
    ) -> None:
        # The members own their group. A cycle would keep memory and threads until a collection.
        self._references = list(map(weakref.ref, members))
        self._parts = parts
        self._builds = builds
        self._build: Build | None = None
        # The positions of the members that have run in any build.
        self._have_run: set[int] = set()
        # The shapes at which a member, by its subgraph's index, has run in this build.
        self._proven: set[tuple[int, tuple[FixedShape, ...]]] = set()
        for member in members:
            member.group = self

    @property
    def _members(self) -> list[Subgraph]:
        return [member for reference in self._references if (member := reference())]

    @property
    def _wanted(self) -> Wanted:
        return [each.input_shapes for each in self._members]

    def allocate(self, member: Subgraph) -> None:
        self._have_run |= {position for position, each in enumerate(self._members) if each.has_run}
        try:
            build = self._builds.fitting(self._wanted, self._have_run)
        except (InvalidModelError, UnsupportedModelError):
            if not self._parts:
                raise
            return self._split(member).allocate(member)
        self._switch_to(build)
        self._attach(member)

    def _split(self, member: Subgraph) -> "Group":
        """Give each part a group, which starts from the present state. Returns the member's."""
        members = self._members
        for part in self._parts:
            group = Group([members[position] for position in part.positions], part.builds)
            group._build = self._build
        assert member.group is not None
        return member.group

    def states(self) -> dict[TensorInfo, Array]:
        if self._build is None:
            return {}
        executor = self._build.executor
        return {each: executor.get_state(each.name).view() for each in self._build.manifest.states}

    def run_again(
        self, member: Subgraph, failure: ExecutionError, backup: Mapping[TensorInfo, Array] | None
    ) -> None:
        """Retry in other builds while the build is to blame. `backup` is from before the run."""
        message, blame = str(failure), failure.blame
        while self._build and (backup is not None or not self._build.manifest.states):
            self._restore(backup or {})
            remedy = self._builds.remedy(self._wanted, self._build, blame)
            if remedy is None:
                break
            self._switch_to(remedy)
            try:
                return remedy.executor.signature(self._members.index(member)).run()
            except ExecutionError as error:
                message, blame = str(error), error.blame
        raise ExecutionError(message)

    def note_success(self, member: Subgraph) -> None:
        self._proven.add(_run_key(member))
        member.needs_backup = self._needs_backup(member)

    def _needs_backup(self, member: Subgraph) -> bool:
        if self._build is None or not self._build.manifest.states:
            return False
        blames = self._build.manifest.blames.values()
        is_unproven = self._build.is_ranged and _run_key(member) not in self._proven
        return "max_elements" in blames or ("ranges" in blames and is_unproven)

    def _attach(self, member: Subgraph) -> None:
        assert self._build is not None
        member.attach(self._build, self._members.index(member))
        member.needs_backup = self._needs_backup(member)

    def _restore(self, states: Mapping[TensorInfo, Array]) -> None:
        assert self._build is not None
        for state in states.keys() & set(self._build.manifest.states):
            self._build.executor.set_state(state.name, states[state])

    def _switch_to(self, build: Build) -> None:
        if build is self._build:
            return
        states = self.states()
        self._build = build
        self._proven.clear()
        self._restore(states)
        for member in self._members:
            if member.executor:
                self._attach(member)


def _run_key(member: Subgraph) -> tuple[int, tuple[FixedShape, ...]]:
    return member.description.index, tuple(member.input_shapes)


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
