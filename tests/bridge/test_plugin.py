"""The hook into TVM's frontend, and users' converters."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import tflite
import tvm
from control_cases import list_written_in_a_loop, nested_loops
from founding_cases import repeated_names, shape_chain
from kernel_cases import kernel_model
from support import F32, I8, I32, RandomModel, assert_equal, litert, run, run_on_vm
from tvm import relax, te, topi
from tvm.relax.frontend.tflite import tflite_frontend as frontend

import tvm_tflite_ext as ext


def tvms_import(model, **options):
    return frontend.from_tflite(tflite.Model.GetRootAs(model.content(), 0), **options)


def custom_model(name="Mine", outputs=1):
    model = RandomModel()
    return model.output(
        model.op(name, [model.x((3, 5))], [model.y() for _ in range(outputs)], custom=b"")
    )


@pytest.fixture
def converter():
    names = []

    def register(name, **constraints):
        names.append(name)
        return ext.converter(name, **constraints)

    yield register
    for name in names:
        ext.remove_converter(name)


def test_unregister_restores_tvm_exactly():
    before = dict(vars(frontend)), dict(vars(frontend.OperatorConverter))
    ext.register()
    ext.register()
    assert vars(frontend) != before[0]
    ext.from_tflite(repeated_names().content())
    assert vars(frontend) != before[0]
    ext.unregister()
    ext.unregister()
    ext.from_tflite(repeated_names().content())
    assert (dict(vars(frontend)), dict(vars(frontend.OperatorConverter))) == before


@pytest.mark.parametrize(
    "code", ["import tvm_tflite_ext", "from tvm_tflite_ext.cli.main import main; main(['targets'])"]
)
def test_the_compiler_is_not_loaded_until_needed(code):
    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert 'tvm' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("tuned", [False, True])
def test_tvms_own_entry_points_give_litert_results(registered, tuned):
    model, target = kernel_model("fused"), tvm.target.Target.from_device(tvm.cpu())
    module, inputs = tvms_import(model), model.feed()
    options = {"relax_pipeline": ext.get_pipeline(target)} if tuned else {}
    assert_equal(
        run_on_vm(module, inputs, target=target, **options), litert(model.content()).run(inputs)
    )


def test_tvms_converters_see_computed_shapes_and_folded_constants():
    m = RandomModel()
    x = m.op("TANH", [m.x((1, 6))], m.tensor(F32, (1, 6)))
    product = m.op("STABLEHLO_MULTIPLY", [m.op("STABLEHLO_ADD", [x, x]), x])
    shifted = m.op("STABLEHLO_ADD", [m.x((2,)), m.op("NEG", [m.c((2,))])])
    content = m.output(m.op("ABS", [product]), shifted).content()
    shapes, inputs = {0: (3, 6)}, [m.values((3, 6), F32), m.values((2,), F32)]
    converters = [op.converter for op in ext.inspect(content).operators]
    assert converters == ["plugin", "tvm", "tvm", "plugin", "tvm", "plugin"]
    package = ext.compile(content, input_shapes=shapes)
    assert package.manifest.executor == "static"
    assert_equal(run(package.executor(), inputs), litert(content, shapes).run(inputs))


def test_symbolic_shapes_still_go_to_tvm(registered):
    model = RandomModel()
    model.output(model.op("TANH", [model.x((1, 4))]))
    module, x = (
        tvms_import(model, shape_dict={"t0": (tvm.tirx.Var("n", "int64"), 4)}),
        model.values((7, 4), F32),
    )
    assert_equal(run_on_vm(module, [x], relax_pipeline=ext.get_pipeline("llvm")), [np.tanh(x)])


def test_a_subclass_keeps_its_own_methods(registered):
    class Mine(frontend.OperatorConverter):
        def __init__(self, *args):
            super().__init__(*args)
            self.convert_map["NEG"] = lambda op: relax.op.abs(self.get_expr(op.Inputs(0)))

    model = RandomModel()
    model.output(model.op("NEG", [model.x((4,))]))
    inputs = model.feed()
    assert_equal(run_on_vm(tvms_import(model, op_converter=Mine), inputs), [np.abs(inputs[0])])


def test_the_operator_loop_stays_tvms_own():
    loop = frontend.OperatorConverter.convert_op_to_relax
    ext.register()
    try:
        assert frontend.OperatorConverter.convert_op_to_relax is loop
    finally:
        ext.unregister()


def wrapping(wrap):
    """A subclass in which `wrap(name, entry, op)` stands in for every entry of the table."""

    class Wrapping(frontend.OperatorConverter):
        def __init__(self, *args):
            super().__init__(*args)
            table = self.convert_map.items()
            self.convert_map = {name: functools.partial(wrap, name, entry) for name, entry in table}

    return Wrapping


@pytest.mark.parametrize("build", [shape_chain, nested_loops, list_written_in_a_loop])
def test_a_wrapped_entry_sees_every_operator(registered, build):
    seen = []

    def watch(name, entry, op):
        seen.append(name)
        return entry(op)

    model = build()
    module = tvms_import(model, op_converter=wrapping(watch))
    assert sorted(seen) == sorted(op.name for op in ext.inspect(model.content()).operators)
    assert module.script() == tvms_import(model).script()


def test_what_a_wrapped_entry_returns_counts(registered):
    def negate(name, entry, op):
        return relax.op.negative(entry(op=op)) if name in ("ABS", "CAST") else entry(op=op)

    m = RandomModel()
    folded = m.op("CAST", [m.constant([3])], m.y(F32), table=False)
    m.output(m.op("ABS", [m.op("ADD", [m.op("ABS", [m.x((4,))]), folded])]))
    (x,) = m.feed()
    module = tvms_import(m, op_converter=wrapping(negate))
    assert_equal(run_on_vm(module, [x]), [-np.abs(-np.abs(x) - 3)])


def test_a_subclass_may_change_the_table_around_the_loop(registered):
    class Late(frontend.OperatorConverter):
        def convert_op_to_relax(self):
            self.convert_map["NEG"] = lambda op: relax.op.abs(self.get_expr(op.Inputs(0)))
            super().convert_op_to_relax()

    m = RandomModel()
    m.output(m.op("FLOOR", [m.op("NEG", [m.op("CEIL", [m.x((4,))])])]))
    (x,) = m.feed()
    assert_equal(run_on_vm(tvms_import(m, op_converter=Late), [x]), [np.abs(np.ceil(x))])


def running_sum(x):
    k = te.reduce_axis((0, 5), "k")
    return te.compute(
        x.shape, lambda i, j: te.sum(tvm.tirx.if_then_else(k <= j, x[i, k], 0.0), axis=k)
    )


def as_tir(function):
    x = te.placeholder((3, 5))
    return te.create_prim_func([x, function(x)])


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (
            lambda b, x: b.map(lambda e: ext.where(e > 0, e, e * 0.5), x),
            lambda x: np.where(x > 0, x, x * 0.5),
        ),
        (lambda b, x: b.compute(running_sum, x), lambda x: x.cumsum(1)),
        (
            lambda b, x: b.compute(lambda t: topi.nn.softmax(topi.tile(t, (1, 99))), x),
            lambda x: np.tile(np.exp(x) / np.exp(x).sum(1, keepdims=True) / 99, (1, 99)),
        ),
        (lambda b, x: b.compute(lambda t: topi.cumsum(t, 1), x), lambda x: x.cumsum(1)),
        (lambda b, x: b.kernel(as_tir(running_sum), [x], [((3, 5), F32)]), lambda x: x.cumsum(1)),
    ],
)
def test_users_converter(converter, body, wanted):
    converter("Mine", inputs=1, types=[F32])(lambda builder, node: body(builder, node.input(0)))
    model = custom_model()
    package, inputs = ext.compile(model.content()), model.feed()
    assert package.manifest.executor == "static"
    assert_equal(run(package.executor(2), inputs), [wanted(inputs[0])])


def test_users_state_and_check(converter):
    @converter("Mine")
    def total(builder, node):
        x = node.input(0)
        builder.check(builder.map(lambda e: e >= 0, x), "it must not be negative")
        builder.set_state(
            "sum", builder.map(lambda a, b: a + b, builder.state("sum", np.ones(x.shape, F32)), x)
        )
        return builder.state("sum")

    executor = ext.compile(custom_model().content()).executor()
    assert [run(executor, [np.full((3, 5), 2)])[0].mean() for _ in range(2)] == [3, 5]
    with pytest.raises(ext.ExecutionError, match=r"'Mine' \(operator 0.*must not be negative"):
        run(executor, [np.full((3, 5), -2)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda b, n: 1 / 0, "ZeroDivisionError"),
        (lambda b, n: None, "must return values"),
        (lambda b, n: n.input(0), "1 of 2 outputs"),
    ],
)
def test_a_broken_converter_is_named(converter, function, message):
    converter("Mine")(function)
    with pytest.raises(ext.Error, match=f"'Mine'.*{message}"):
        ext.compile(custom_model(outputs=2).content())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Mine", "@tvm_tflite_ext.converter"),
        ("ADD", "no converter"),
        ("FlexRoll", "TensorFlow's operator 'Roll'.*other operations"),
        ("edgetpu-custom-op", "Edge TPU"),
        ("ethos-u", "Ethos-U"),
    ],
)
def test_custom_operators_are_named_with_a_remedy(name, message, capfd):
    with pytest.raises(ext.UnsupportedModelError, match=message):
        ext.compile(custom_model(name).content())
    assert capfd.readouterr().err == ""


def test_all_problems_come_in_one_report():
    m = RandomModel()
    unknown = m.op("Mine", [m.x((2,))], m.tensor(F32, (2,)), custom=b"")
    m.output(
        m.op("SHAPE", [m.op("NEG", [unknown])], m.y(I8), table=False),
        m.op("DIV", [m.x((2,)), m.x((2,), I32)]),
    )
    with pytest.raises(
        ext.InvalidModelError,
        match=r"(?s)3 problems.*'Mine' \(operator 0.*SHAPE \(operator 2.*DIV \(operator 3",
    ):
        ext.compile(m.content())
    assert [op.converter for op in ext.inspect(m.content()).operators] == [
        None,
        "plugin",
        None,
        None,
    ]


@pytest.mark.parametrize("name", ["plain", "model/reshape_1", "axis", "rank"])
def test_only_a_problem_that_follows_from_another_stays_silent(name):
    m = RandomModel()
    unknown = m.op("Mine", [m.x((2,))], m.tensor(F32, (7,)), custom=b"")
    m.graph.tensors[unknown].name = name
    m.output(m.op("LOGICAL_NOT", [unknown], m.tensor("bool")), m.op("ADD", [unknown, m.x((2,))]))
    with pytest.raises(ext.Error, match=r"(?s)2 problems.*'Mine'.*LOGICAL_NOT"):
        ext.from_tflite(m.content())


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("STABLEHLO_LOG", [I32]),
        ("STABLEHLO_SORT", [F32]),
        ("SOFTMAX", [I32]),
        ("STABLEHLO_ADD", ["bool", "bool"]),
    ],
)
def test_a_refusal_quotes_no_error_of_python_or_tvm(name, types):
    m = RandomModel()
    m.output(m.op(name, [m.x((2, 3), dtype) for dtype in types], m.y(types[0]), table=False))
    with pytest.raises(ext.Error, match=name) as caught:
        ext.from_tflite(m.content())
    assert "Error" not in str(caught.value)


def test_verify_names_a_wrong_converter(converter):
    m = RandomModel()
    m.output(
        m.op(
            "RELU",
            [m.op("SUB", [m.op("RELU", [m.x((40,), I8)], m.y(I8)), m.x((40,), I8)], m.y(I8))],
            m.y(I8),
        )
    )
    assert ext.verify(m.content())
    converter("SUB")(lambda builder, node: node.input(1))
    result = ext.verify(m.content())
    assert not result
    assert (result.first_departure.operator, result.first_departure.operator_index) == ("SUB", 1)
    assert result.first_departure.error >= 1


def test_a_package_for_the_vm_finds_a_size_in_the_data():
    """That takes a portable body, which a first import leaves out."""
    m = RandomModel()
    halves = [m.x((3,), "bfloat16", bounds=(1, 4)) for _ in range(2)]
    m.output(m.op("DIV", halves), m.op("WHERE", [m.x((9,), "bool")], m.y("int64"), table=False))
    with pytest.warns(UserWarning, match="TVM's VM"):
        executor = ext.compile(m.content()).executor()
    a, b, _ = m.feed()
    flags = np.arange(9) % 4 == 0
    np.testing.assert_array_equal(run(executor, [a, b, flags])[1], np.argwhere(flags))


def test_a_kernel_that_needs_tvms_runtime_is_packaged_for_the_vm(tmp_path):
    m = RandomModel()
    quotient = m.op("DIV", [m.x((3, 37), "bfloat16"), m.x((3, 37), "bfloat16", bounds=(1, 4))])
    m.output(quotient, m.op("DIV", [m.x((6,), I32), m.x((6,), I32, bounds=(1, 5))]))
    with pytest.warns(UserWarning, match=r"DIV \(operator 0\).*TVM's VM") as caught:
        package = ext.compile(m.content())
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ext.PackageError, match="no C interface"):
        package.save(tmp_path / "vm.so")
    package.save(tmp_path / "vm.tar")

    executor, (a, b, c, d) = ext.load(tmp_path / "vm.tar").executor(), m.feed()
    with pytest.raises(ext.ExecutionError, match="division by zero"):
        run(executor, [a, b, c, np.zeros(6, I32)])
    floats, integers = run(executor, [a, b, c, d])
    np.testing.assert_allclose(floats.astype(F32), a.astype(F32) / b.astype(F32), rtol=2**-7)
    np.testing.assert_array_equal(integers, np.fix(c / d))
