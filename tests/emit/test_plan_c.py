"""Plans as C, with real kernels."""

import ctypes

import numpy as np
from programs import interpret, random_array
from random_programs import random_program

from tvm_tflite_ext import stages
from tvm_tflite_ext.emit.library import Interface, Library
from tvm_tflite_ext.plan.plan import Copy, For, If, While
from tvm_tflite_ext.runtime.manifest import SHARED_LIBRARY, SignatureInfo
from tvm_tflite_ext.targets.target import resolve
from tvm_tflite_ext.targets.toolchain import find_toolchain


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def test_two_entries_run_on_one_workspace(tmp_path):
    rng, target = np.random.default_rng(115), resolve("native")
    program = random_program(rng)
    isa = stages.instruction_set(target)
    library = Library.plan(
        "model", target, isa, program, {}, Interface([SignatureInfo("", (), ())] * 2, {}), 0
    )
    kinds = {type(action) for routine in library.schedule.routines for action in routine.actions}
    assert kinds >= {Copy, For, If, While}

    files = library.link(find_toolchain(target, None, None), [SHARED_LIBRARY], lambda *_: None)
    (tmp_path / "model.so").write_bytes(files[SHARED_LIBRARY])
    model = ctypes.CDLL(str(tmp_path / "model.so"))

    memory = np.zeros(library.workspace_bytes + 64, np.uint8)
    workspace = ctypes.c_void_p(memory.ctypes.data + -memory.ctypes.data % 64)
    assert model.model_init(workspace) == 0
    states = {state.key: state.initial for state in program.states}
    for number in (0, 1, 1, 0):
        function = program.functions[number]
        inputs = [random_array(rng, buffer) for buffer in function.inputs]
        outputs = [np.empty(buffer.size, buffer.dtype) for buffer in function.outputs]
        tensors = pointers(inputs), None, pointers(outputs), None
        assert model.model_run_signature(number, *tensors, workspace) == 0
        np.testing.assert_array_equal(outputs, interpret(function, inputs, states))
