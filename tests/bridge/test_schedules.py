"""TVM's schedules and passes can take a quantized module."""

import re
import sys
import types

import numpy as np
import pytest
import routes
import tflite
import tvm
from audit import model_for
from settings import MODELS
from support import F32, I8, RandomModel, assert_equal, litert
from tvm import relax
from tvm.relax.frontend.tflite import from_tflite
from tvm.s_tir import meta_schedule

import tvm_tflite_ext as ext
from tvm_tflite_ext.bridge.relax import exprs

OPENCL = tvm.target.Target({"kind": "opencl", "max_shared_memory_per_block": 16384}, host="llvm")
QUANTIZED_MODELS = MODELS.glob("*int8.tflite")


def network():
    m = RandomModel()
    first = m.conv(m.x((1, 9, 9, 3), I8), 3, 8, (3, 3), stride=(2, 2), activation=1)
    second = m.conv(first, 8, 8, (3, 3), groups=None)
    return m.output(m.dense(m.op("ADD", [first, second], m.y(I8)), 200, 10))


def convolutions_in(module):
    calls = (binding.value for binding in exprs.bindings_of(module["main"]))
    return [exprs.operator_name(call) for call in calls].count("nn.conv2d")


def kernels_of(module):
    functions = module.functions.items()
    return {name.name_hint: f for name, f in functions if isinstance(f, tvm.tirx.PrimFunc)}


def left_on_the_host(content):
    with OPENCL:
        lowered = relax.get_default_pipeline(OPENCL)(ext.from_tflite(content))
    (host,) = tvm.compile(lowered, OPENCL, relax_pipeline=None).mod.imports
    source = "".join(device.inspect_source() for device in host.imports)
    on_gpu = re.findall(r"__kernel void (\w+?)_kernel(?:_\d+)?\(", source)
    assert on_gpu
    assert not re.search(r"\w#", source)
    return {name.partition("_")[0] for name in set(kernels_of(lowered)).difference(on_gpu)}


@MODELS.needed
@pytest.mark.parametrize("path", QUANTIZED_MODELS, ids=lambda path: path.stem)
def test_shows_as_many_convolutions_as_stock_tvm(path):
    """Stock TVM refuses some, so the file's count stands in."""
    names = [operator.name for operator in ext.inspect(path).operators]
    wanted = names.count("CONV_2D") + names.count("DEPTHWISE_CONV_2D")
    assert convolutions_in(ext.from_tflite(path)) >= wanted


@MODELS.needed
@pytest.mark.parametrize("name", ["kws_int8", "resnet8_int8"])
def test_each_function_of_a_real_model_is_a_gpu_kernel(name):
    assert left_on_the_host(MODELS / f"{name}.tflite") == set()


@pytest.mark.parametrize(
    ("name", "dtype", "on_host"),
    [
        ("SOFTMAX", I8, set()),
        ("NON_MAX_SUPPRESSION_V4", F32, {"expect"}),
        ("EMBEDDING_LOOKUP", F32, {"report"}),
        ("WHERE", "bool", {"expect", "shape"}),
    ],
)
def test_only_checks_and_sizes_stay_on_a_gpus_host(name, dtype, on_host):
    assert left_on_the_host(model_for(name, dtype).content()) == on_host


def test_meta_schedule_finds_schedules_for_our_bodies(monkeypatch):
    # MetaSchedule would spend over a minute on defining intrinsics that this target does not use.
    monkeypatch.setitem(sys.modules, "tvm.s_tir.tensor_intrin", types.ModuleType("tensor_intrin"))
    target = tvm.target.Target({"kind": "llvm", "num-cores": 2})
    bodies = kernels_of(ext.from_tflite(network().content()))
    assert bodies
    for body in bodies.values():
        context = meta_schedule.TuneContext(body, target=target, space_generator="post-order-apply")
        traces = [str(schedule.trace) for schedule in context.generate_design_space()]
        assert any("meta_schedule.parallel" in trace for trace in traces)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_our_kernels_take_a_quantized_network_after_passes(layout):
    model = network()
    module = ext.from_tflite(model.content())
    assert convolutions_in(module) == 2
    module = relax.transform.ConvertLayout({"relax.nn.conv2d": [layout, "OIHW"]})(module)
    pipeline = ext.get_pipeline("llvm")
    module = relax.transform.FoldConstant()(module)
    with tvm.target.Target("llvm"):
        assert not any("conv2d" in name for name in kernels_of(pipeline(module)))
    inputs = model.feed()
    found = routes.built(module, relax_pipeline=pipeline)(inputs)
    assert_equal(found, litert(model.content()).run(inputs))


@pytest.mark.parametrize("name", ["SUM", "REDUCE_PROD", "REDUCE_MAX"])
def test_a_reduction_over_nothing_is_written(name, registered):
    m = RandomModel()
    m.output(m.op(name, [m.x((3, 2)), m.constant([1])]))
    shapes = {"t0": (3, tvm.tirx.Var("n", "int64"))}
    call = routes.built(from_tflite(tflite.Model.GetRootAs(m.content(), 0), shapes))
    for count in (2, 0):
        inputs = [np.full((3, count), 5, F32)]
        assert_equal(call(inputs), litert(m.content()).run(inputs))
