"""A subgraph as LiteRT's callers see it: tensors by index, which are resized, allocated and run."""

import functools
from collections.abc import Mapping
from typing import NoReturn

import numpy as np

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import Array, FixedShape, Shape
from tvm_tflite_ext.base.errors import Error, ExecutionError
from tvm_tflite_ext.compat.litert.builds import Build, positions_in
from tvm_tflite_ext.compat.litert.description import (
    GraphDescription,
    inner_tensors,
    shape_signature,
)
from tvm_tflite_ext.compat.litert.group import Group
from tvm_tflite_ext.model.graph import Tensor
from tvm_tflite_ext.runtime import input_shapes
from tvm_tflite_ext.runtime.executor import Executor
from tvm_tflite_ext.runtime.manifest import SignatureInfo

# Each new inner tensor takes a compilation. A program that reads more than this many gets all.
_MOST_KEPT_SINGLY = 2


class Subgraph:
    """A subgraph that no signature names has no `group`, and can only be described."""

    def __init__(self, description: GraphDescription) -> None:
        self.description = description
        self.group: Group | None = None
        self.key = ""
        # The indices of the inner tensors that the program reads.
        self.kept: frozenset[int] = frozenset()
        # Why the last allocation failed, if it did.
        self._refusal: str | None = None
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
        # The shapes that resizing or a build has set, in place of the declared ones.
        self._shapes: dict[int, FixedShape] = {}
        self.has_run = False
        # Whether the inputs are still those of the last run.
        self.has_same_inputs = False
        # Whether a run may fail for want of another build, after it has changed the state.
        self.needs_backup = False

    @functools.cached_property
    def inner(self) -> frozenset[int]:
        return inner_tensors(self.description) if self.group else frozenset()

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
        return self._planned_shape(index)

    def _planned_shape(self, index: int) -> FixedShape:
        return self._shapes.get(index, self.description.tensors[index].shape)

    @property
    def input_shapes(self) -> list[FixedShape]:
        return list(map(self._planned_shape, self.description.inputs))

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
            self._refusal = str(error)
            raise RuntimeError(str(error)) from error
        self._refusal, self.has_same_inputs = None, False
        self.reset_variables()

    def attach(self, build: Build) -> None:
        """Take the buffers of one of the build's signatures. Allocated inputs keep their values."""
        if self.executor and self.has_run:
            outputs = {*self.arrays, *self._varying_outputs}.difference(self.description.inputs)
            self._earlier_outputs = {index: self.read(index) for index in outputs}
        position = positions_in(build.manifest)[self.key]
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
            values = self.arrays.get(index, np.broadcast_to(zero, self._planned_shape(index)))
            executor.set_input(place, values)
            arrays[index] = executor.get_input(place).view()
        return arrays

    def _update_shapes(self, signature: SignatureInfo, computed: Mapping[int, Shape]) -> None:
        """A shape that depends on data stays the declared one."""
        known = input_shapes.sizes_of(signature.inputs, dict(enumerate(self.input_shapes)))
        shapes = {
            index: tuple(max(sizes.evaluate(size, known), 0) for size in shape)
            for index, shape in computed.items()
            if known.keys() >= set(sizes.symbols_in(*shape))
        }
        self._shapes = shapes | dict(zip(self.description.inputs, self.input_shapes, strict=True))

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
            reason = self._refusal or "call allocate_tensors()"
            raise RuntimeError(f"Invoke called on model that is not ready: {reason}")
        assert self.group is not None
        self.group.changes += 1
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
        self.has_run = self.has_same_inputs = True
        if self._earlier_outputs:
            self._earlier_outputs = {}

    def read(self, index: int) -> Array:
        """Give a tensor's values, as the live buffer wherever there is one."""
        if self._earlier_outputs:
            if index in self._earlier_outputs:
                return self._earlier_outputs[index]
            if index in self.inner:
                return self._read_inner(self.tensor(index))
        if index in self.arrays:
            return self.arrays[index]
        tensor = self.tensor(index)
        if tensor.data is not None and tensor.type not in dtypes.NON_NUMERIC:
            return tensor.data
        if self.executor is None:
            reason = self._refusal or "Run allocate_tensors() first"
            raise ValueError(f"Tensor data is null. {reason}")
        if index in self._states:
            return self.executor.get_state(self._states[index]).view()
        if index not in self._varying_outputs:
            return self._read_inner(tensor)
        output = self.executor.get_output(self._varying_outputs[index]).view()
        return output if self.has_run else np.zeros(self._planned_shape(index), output.dtype)

    def _read_inner(self, tensor: Tensor) -> Array:
        """Move to a build that keeps this tensor, and do the last run again there."""
        index = tensor.index
        if index not in self.inner:
            raise ValueError(f"Tensor data is null: {tensor.label} is not kept, and cannot be")
        if not self.has_run and not self._earlier_outputs:
            return np.zeros(self._planned_shape(index), dtypes.numpy_type(tensor.type))
        assert self.group is not None
        can_repeat = self.has_same_inputs and self.group.can_repeat
        earlier = self.kept
        kept = earlier | {index}
        self.kept = kept if len(kept) <= _MOST_KEPT_SINGLY else self.inner
        try:
            self.group.allocate(self)
        except Error as error:
            self.kept = earlier
            raise ValueError(f"Tensor data is null: {error}") from error
        if not can_repeat:
            raise _not_kept(tensor)
        self.group.repeat(self)
        return self.read(index)

    def write(self, index: int, value: object) -> None:
        self.has_same_inputs = False
        array, buffer = np.asarray(value), self.arrays.get(index)
        # The full checks take as long as a small model runs.
        if buffer is not None and array.dtype is buffer.dtype and array.shape == buffer.shape:
            buffer[...] = array
            return
        tensor = self.tensor(index)
        _check_value(tensor, self.shape(index), array)
        if self.executor is None:
            _refuse_value(
                self._refusal or "Tensor is unallocated. Try calling allocate_tensors() first"
            )
        if index in self._states:
            assert self.group is not None
            self.group.changes += 1
            self.executor.set_state(self._states[index], array)
        elif buffer is not None:
            buffer[...] = array
        else:
            _refuse_value(f"{tensor.label} is compiled in; only inputs and variables can be set")


def _not_kept(tensor: Tensor) -> ValueError:
    problem = f"the last run did not keep {tensor.label}, and its inputs or state have changed"
    remedy = "later runs keep it, as all do with experimental_preserve_all_tensors=True"
    return ValueError(f"Tensor data is null: {problem}; {remedy}")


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
