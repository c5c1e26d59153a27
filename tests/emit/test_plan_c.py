"""Plans as C, with real kernels."""

import ctypes
import itertools

import numpy as np
from guarded import fenced
from programs import Sketch, interpret, random_array
from random_programs import random_program
from varying_programs import GROWING_RUNS, N, growing_program

from tvm_tflite_ext import stages
from tvm_tflite_ext.base.sizes import evaluate, greatest, least, symbols_in
from tvm_tflite_ext.emit.library import Interface, Library, TargetSchedule
from tvm_tflite_ext.emit.objects import compiling
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.plan.plan import Copy, For, If, While
from tvm_tflite_ext.plan.tensors import ProgramTensors
from tvm_tflite_ext.runtime.manifest import SHARED_LIBRARY, SignatureInfo, TensorInfo
from tvm_tflite_ext.schedule.stage import schedule_steps
from tvm_tflite_ext.targets.target import resolve
from tvm_tflite_ext.targets.toolchain import find_toolchain


def pointers(arrays):
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def started(program, signatures, folder):
    """The library, as it is planned and as it is loaded, and its workspace."""
    target = resolve("native")
    isa, tensors = stages.instruction_set(target), ProgramTensors(program)
    schedules = [TargetSchedule(target, isa, schedule_steps(tensors.rooms(0), isa))]
    with compiling(target, "model") as objects:
        library = Library.of("model", tensors, schedules, {}, Interface(signatures, {}), objects)
        files = library.link(objects, find_toolchain(target), [], lambda *_: None)
    (folder / "model.so").write_bytes(files[SHARED_LIBRARY])
    model = ctypes.CDLL(str(folder / "model.so"))
    workspace = fenced(library.workspace_bytes, at_end=True).ctypes
    assert model.model_init(workspace) == 0
    return library, model, workspace


def test_two_entries_run_on_one_workspace(tmp_path):
    rng = np.random.default_rng(115)
    program = random_program(rng)
    library, model, workspace = started(program, [SignatureInfo("", (), ())] * 2, tmp_path)
    kinds = {type(action) for routine in library.plan.routines for action in routine.actions}
    assert kinds >= {Copy, For, If, While}

    states = {state.key: state.initial for state in program.states}
    for number in (0, 1, 1, 0):
        function = program.functions[number]
        inputs = [random_array(rng, buffer) for buffer in function.inputs]
        outputs = [np.empty(buffer.size, buffer.dtype) for buffer in function.outputs]
        tensors = pointers(inputs), None, pointers(outputs), None
        assert model.model_run_signature(number, *tensors, workspace) == 0
        np.testing.assert_array_equal(outputs, interpret(function, inputs, states))


def run_at(model, workspace, inputs, outputs, entry=0):
    shapes = [np.int32(array.shape) for array in inputs]
    tensors = pointers(inputs), pointers(shapes), pointers(outputs), None
    return model.model_run_signature(entry, *tensors, workspace)


def signature_of(function):
    return SignatureInfo("", tuple(TensorInfo("x", x.shape, x.dtype) for x in function.inputs), ())


def test_a_value_grows_until_a_guard_ends_the_run(tmp_path):
    program = growing_program()
    library, model, workspace = started(program, [signature_of(program.functions[0])], tmp_path)
    for inputs, wanted in GROWING_RUNS:
        output = fenced(program.functions[0].outputs[0].bytes, at_end=True).view(np.float32)
        status = run_at(model, workspace, inputs, [output])
        if isinstance(wanted, str):
            assert library.plan.messages[status - 1] == wanted
        else:
            assert (status, output[: len(wanted)].tolist()) == (0, wanted)


def test_sizes_in_c_are_those_in_python(tmp_path):
    # C's own division, or 32 bits, would get the sign of some of these wrong.
    sizes = [
        (N - 4) // (6 - N) + 1,
        9 // N - 2,
        least(N, 3) - greatest(N - 1, 2),
        (N - 3) * (1 << 32),
    ]
    entries = []
    for size in sizes:
        f = Sketch()
        f.input((N,))
        f.expect(size, "positive")
        entries.append(f.returns())
    _, model, workspace = started(Program(entries), list(map(signature_of, entries)), tmp_path)
    (symbol,) = symbols_in(N)
    for (number, size), n in itertools.product(enumerate(sizes), range(1, 6)):
        status = run_at(model, workspace, [np.zeros(n, np.float32)], [], number)
        assert status == (evaluate(size, {symbol: n}) > 0), (size, n)
