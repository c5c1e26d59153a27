"""Each script runs on LiteRT's CompiledModel and on ours, and both must see the same."""

import inspect

import numpy as np
import pytest
from ai_edge_litert import compiled_model as litert
from commands import negation
from comparing import assert_same, outcome, scaling
from interface_cases import rows
from support import F32, I32

from tvm_tflite_ext import compiled_model as ours


def describe(module, path):
    for model in (
        module.CompiledModel.from_file(str(path)),
        module.CompiledModel.from_buffer(negation((4,), "x")),
    ):
        (key,) = model.get_signature_list()
        yield model.get_signature_list(), model.get_signature_by_index(0)
        yield model.get_num_signatures(), model.get_signature_index(key)
        yield model.get_input_tensor_details(key), model.get_output_tensor_details(key)
        yield model.get_input_buffer_requirements(0), model.get_output_buffer_requirements(0)
        yield model.is_fully_accelerated(), model.environment.options.compiler_cache_dir
        model.close()


def run_and_resize(module, path):
    options = module.Options(cpu_options=module.CpuOptions(num_threads=2))
    with module.CompiledModel.from_file(str(path), options=options) as model:
        for count in (1, 3):
            model.resize_input_tensor(0, [count, 2])
            model.resize_input_tensor_by_name("scale", "y", [count, 2])
            inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
            inputs[0].write(rows(count))
            inputs[1].write(rows(count)[:, ::-1])
            model.run_by_index(0, inputs, outputs)
            yield outputs[0].get_tensor_details(), outputs[0].read(2 * count, F32)
        by_name = {"x": inputs[1], "y": model.create_input_buffer_by_name("scale", "y")}
        by_name["y"].write(np.full(6, 3, F32))
        result = model.create_output_buffer_by_name("scale", "result")
        model.run_by_name("scale", by_name, {"result": result})
        yield result.read(6, F32)


def use_host_memory(module, path):
    model = module.CompiledModel.from_buffer(negation((4,), "x"))
    given = module.TensorBuffer.create_from_host_memory(rows(2))
    result = module.TensorBuffer.create_from_host_memory(np.zeros(4, F32))
    model.run_by_index(0, [given], [result])
    yield result.read(4, F32), given.get_tensor_details(), given.read(2, I32)
    given.destroy()
    yield outcome(given.read, 1, F32), outcome(model.run_by_index, 0, [given], [result])


def make_mistakes(module, path):
    kind = module.CompiledModel
    yield outcome(kind.from_file, "no such file"), outcome(kind.from_buffer, b"no model at all")
    yield outcome(kind.from_file, str(path), module.HardwareAccelerator.CPU, None, module.Options())
    model = kind.from_file(str(path))
    inputs, outputs = model.create_input_buffers(0), model.create_output_buffers(0)
    yield model.get_signature_index("other"), outcome(model.get_input_tensor_details, "other")
    yield outcome(model.create_input_buffers, 4), outcome(model.get_input_buffer_requirements, 9)
    yield outcome(model.create_input_buffer_by_name, "scale", "z")
    yield outcome(model.resize_input_tensor, 0, [3, 3]), outcome(model.resize_input_tensor, 5, [1])
    yield outcome(model.resize_input_tensor_by_name, "scale", "z", [1, 2])
    yield outcome(model.run_by_index, 0, inputs[:1], outputs)
    yield outcome(model.run_by_name, "scale", dict(zip("xy", inputs, strict=True)), {})
    for values in (rows(9), np.ones(2), [1.0, 2.0]):
        yield outcome(inputs[0].write, values)
    yield outcome(inputs[0].read, 9, F32), outcome(inputs[0].read, 1, "no type")
    yield outcome(module.TensorBuffer.create_from_host_memory, rows(2).T)


SCRIPTS = [describe, run_and_resize, use_host_memory, make_mistakes]


@pytest.mark.parametrize("steps", SCRIPTS, ids=lambda function: function.__name__)
def test_a_script_sees_the_same(steps, tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(scaling())
    for found, wanted in zip(steps(ours, path), steps(litert, path), strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("name", ["CompiledModel", "TensorBuffer"])
def test_every_public_method_is_offered_and_compared(name):
    scripts = "".join(map(inspect.getsource, SCRIPTS))
    for member, theirs in inspect.getmembers(getattr(litert, name), inspect.isroutine):
        if not member.startswith("_"):
            assert f".{member}" in scripts
            own = getattr(getattr(ours, name), member)
            assert list(inspect.signature(own).parameters) == list(
                inspect.signature(theirs).parameters
            )


def test_literts_own_buffers_and_options_serve_too():
    model = ours.CompiledModel.from_buffer(negation((4,), "x"), options=litert.Options())
    given, result = (litert.TensorBuffer.create_from_host_memory(rows(2)) for _ in range(2))
    model.run_by_index(0, [given], [result])
    assert result.read(4, F32).tolist() == [0, -1, -2, -3]


def test_an_accelerator_alone_is_refused():
    with pytest.raises(RuntimeError, match="for the CPU"):
        ours.CompiledModel.from_buffer(scaling(), ours.HardwareAccelerator.GPU)
