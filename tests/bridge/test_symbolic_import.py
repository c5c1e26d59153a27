"""Sizes that vary, under TVM's own `from_tflite` and on its VM."""

import numpy as np
import pytest
import tflite
import tvm
from support import F32, I8, I32, I64, RandomModel, assert_equal, litert, run_on_vm
from tvm import relax, tirx
from tvm.relax.frontend.tflite import from_tflite

import tvm_tflite_ext as ext


@pytest.fixture(autouse=True)
def registered():
    ext.register()
    yield
    ext.unregister()


def classifier(dtype):
    m = RandomModel(dtype)
    x = m.conv(m.x((1, 6, 6, 3), dtype), 3, 8, (3, 3), (2, 2), activation=1)
    x = m.conv(x, 8, 8, (3, 3), groups=None)
    x = m.op("MEAN", [x, m.constant([1, 2])], m.y(dtype))
    return m.output(m.dense(x, 8, 5))


def mean_by_shape_cast_and_div(dtype):
    m = RandomModel()
    x = m.x((1, 6, 6, 3), dtype)
    shape = m.op("SHAPE", [x], m.tensor(I32), out_type=2)
    count = m.op("CAST", [m.op("GATHER", [shape, m.constant(0)])], m.tensor(F32), table=False)
    return m.output(m.op("DIV", [m.op("SUM", [x, m.constant([0])]), count]))


def imported(model, shape):
    name = ext.inspect(model.content()).inputs[0].name
    symbols = {size: tirx.Var(size, "int64") for size in shape if isinstance(size, str)}
    written = tuple(symbols.get(size, size) for size in shape)
    return from_tflite(tflite.Model.GetRootAs(model.content(), 0), shape_dict={name: written})


def pipelines():
    return pytest.mark.parametrize("ours", [False, True], ids=["tvms_pipeline", "get_pipeline"])


def runner(module, ours):
    options = {"relax_pipeline": ext.get_pipeline("llvm")} if ours else {}
    machine = relax.VirtualMachine(tvm.compile(module, "llvm", **options), tvm.cpu())
    return lambda x: [machine["main"](tvm.runtime.tensor(x)).numpy()]


@pipelines()
@pytest.mark.parametrize(
    ("build", "dtype", "shape"),
    [
        (classifier, F32, ("n", 6, 6, 3)),
        (classifier, I8, ("n", 6, 6, 3)),
        (classifier, I8, (1, "h", "w", 3)),
        (mean_by_shape_cast_and_div, F32, ("n", 6, 6, 3)),
    ],
)
def test_a_symbol_in_shape_dict_runs_at_any_size(build, dtype, shape, ours):
    model = build(dtype)
    module = imported(model, shape)
    assert relax.analysis.check_well_formed(module)
    run = runner(module, ours)
    for sizes in ({"n": 1, "h": 1, "w": 2}, {"n": 5, "h": 7, "w": 20}):
        x = model.values([sizes.get(size, size) for size in shape], dtype)
        assert_equal(run(x), litert(model.content()).run([x]))


def test_a_symbolic_batch_keeps_the_standard_operators():
    assert imported(classifier(F32), ("n", 6, 6, 3)).script().count("R.nn.conv2d") == 2


def test_the_vm_checks_the_ranges_of_input_shapes():
    model = classifier(I8)
    module = ext.from_tflite(model.content(), {0: ("n=1..3", 6, 6, 3)})
    with pytest.raises(RuntimeError, match=r"n is outside 1\.\.3"):
        run_on_vm(module, [model.values((4, 6, 6, 3), I8)])


@pipelines()
def test_a_selection_runs_on_the_vm(ours):
    m = RandomModel()
    x = m.x((9,))
    positive = m.op("GREATER", [x, m.constant(0, F32)], m.tensor("bool"))
    kept = m.op("GATHER", [x, m.op("WHERE", [positive], m.tensor(I64))])
    m.output(m.op("SUM", [kept, m.constant([0])]))
    run = runner(ext.from_tflite(m.content()), ours)
    for x in (m.feed()[0], np.full(9, -1, F32)):
        assert_equal(run(x), litert(m.content()).run([x]))
