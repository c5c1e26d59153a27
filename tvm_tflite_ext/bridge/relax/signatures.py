"""The modules of a package's signatures as one program."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.bridge.carry import Carried, Links, carried_key
from tvm_tflite_ext.bridge.relax.program import lower_module
from tvm_tflite_ext.bridge.relax.state import Exposed
from tvm_tflite_ext.bridge.tvm_types import Function as TvmFunction
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.ir.program import Function, Program, State
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo


class StaticProgram(NamedTuple):
    program: Program
    # The PrimFuncs that its `Foreign` steps name.
    foreign: dict[str, TvmFunction]


def own_states(modules: Sequence[Exposed]) -> list[State]:
    """Each once. The import that came last has the messages of all."""
    states: dict[str, State] = {}
    for state in (state for module in modules for state in module.states):
        known = states.setdefault(state.key, state)
        if len(state.messages) > len(known.messages):
            states[state.key] = state
    return list(states.values())


def lower_signatures(
    views: Sequence[ModelView], modules: Sequence[Exposed], carried: Carried
) -> StaticProgram:
    """Raises NeedsVmError."""
    functions, foreign = [], {}
    for number, module in enumerate(modules):
        signature, links = carried.signatures[number], carried.links[number]
        prefix = f"{number}." if number else ""
        lowered = lower_module(*module, views[number].input_symbols, prefix)
        main = lowered.main
        if len(modules) > 1:
            main.name = signature.key
        main.make_states(_keyed(links.reads), _keyed(links.writes))
        _check_outputs(main, signature, links, carried.states)
        functions.append(main)
        foreign.update(lowered.foreign)
    states = [*map(_carried_state, carried.states), *own_states(modules)]
    return StaticProgram(Program(functions, states), foreign)


def _keyed(positions: Mapping[str, int]) -> dict[str, int]:
    return {carried_key(name): position for name, position in positions.items()}


def _carried_state(info: TensorInfo) -> State:
    held = dtypes.numpy_type(dtypes.held_as(info.dtype))
    # A cache is large, so its zeros take no memory.
    zeros = np.broadcast_to(np.zeros((), held), info.bytes // held.itemsize)
    return State(carried_key(info.name), zeros)


def _check_outputs(
    main: Function, signature: SignatureInfo, links: Links, states: Sequence[TensorInfo]
) -> None:
    """Callers size their buffers by the manifest, and TVM's legalization can widen a type."""
    written = [info for info in states if info.name in links.writes]
    buffers = [*main.outputs, *(main.state_writes[carried_key(info.name)] for info in written)]
    for info, buffer in zip([*signature.outputs, *written], buffers, strict=True):
        if buffer.bytes != info.bytes:
            message = f"TVM computes output {info.name!r} as {buffer.dtype}, not {info.dtype}"
            raise UnsupportedModelError(message)
