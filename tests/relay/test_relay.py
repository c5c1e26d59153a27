"""The plugin on a real Relay build of TVM. `tox -e relay` runs these."""

import functools
import itertools
import os
import subprocess
import sys
from pathlib import Path

import conformance
import control_cases
import numpy as np
import pytest
import shared_cases
import tflite
import tvm
from founding_cases import FOUNDING, shape_chain
from make_model import example_model
from model_writer import type_code
from pages import ROOT, code_of
from settings import CASES, CONFORMANCE, MODELS
from support import F32, I8, I32, I64, RandomModel, assert_equal, litert
from tvm import relay
from tvm.contrib import graph_executor
from tvm.relay.frontend import from_tflite
from tvm.relay.frontend import tflite as frontend

import tvm_tflite_ext as ext

pytestmark = pytest.mark.filterwarnings("ignore")
HOST = "llvm -mtriple=x86_64-unknown-linux-gnu -mcpu=x86-64"
# The target, the GNU prefix, qemu's name, and what readelf must show.
ARM = {
    "aarch64": (
        "llvm -mtriple=aarch64-unknown-linux-gnu -mcpu=cortex-a72",
        "aarch64-linux-gnu",
        "aarch64",
        ["AArch64"],
    ),
    "armv7": (
        "llvm -mtriple=armv7-unknown-linux-gnueabihf -mcpu=cortex-a7 -mattr=+neon -mfloat-abi=hard",
        "arm-linux-gnueabihf",
        "arm",
        ["ARM", "hard-float ABI", "Tag_ABI_VFP_args: VFP registers"],
    ),
}
# This build's RPC client, which `tvmc run` uses even locally, passes two arguments too many.
MENDED_RPC = """
import runpy, tvm.rpc
def load_module(session, path, original=tvm.rpc.LocalSession.load_module):
    load = lambda name, *_: tvm.runtime.load_module(session._temp.relpath(name))
    tvm.register_func("tvm.rpc.server.load_module", load, override=True)
    return original(session, path)
tvm.rpc.LocalSession.load_module = load_module
runpy.run_module("{}", run_name="__main__")
"""
RELAY_ROWS = [row for row in shared_cases.rows("numbers") if row["kind"] == "relay"]
UNHELD = ("complex", "bfloat", "int4", "int2")


def build(imported, target=HOST, opt_level=3):
    with tvm.transform.PassContext(opt_level=opt_level):
        return relay.build(imported[0], target, params=imported[1])


def execute(imported, inputs, opt_level=3):
    library = build(imported, opt_level=opt_level)
    executor = graph_executor.GraphModule(library["default"](tvm.cpu()))
    names = [
        parameter
        for parameter in imported[0]["main"].params
        if parameter.name_hint not in imported[1]
    ]
    for parameter, array in zip(names, inputs, strict=False):
        executor.set_input(parameter.name_hint, array)
    executor.run()
    return [executor.get_output(index).numpy() for index in range(executor.get_num_outputs())]


def tvms_import(content, shapes=None):
    return relay.frontend.from_tflite(tflite.Model.GetRootAs(content, 0), shapes)


def command(*words, module="tvm_tflite_ext", python=sys.executable):
    start = ["-c", MENDED_RPC.format(module)] if python == sys.executable else ["-m", module]
    return subprocess.run(
        [python, *start, *map(str, words)], capture_output=True, text=True, check=False
    )


@CONFORMANCE.needed
@pytest.mark.parametrize("name", conformance.CASES)
def test_conformance(name, registered):
    case, content = conformance.CASES[name], conformance.content(name)
    graph = tflite.Model.GetRootAs(content, 0).Subgraphs(0)
    shapes = {
        graph.Tensors(graph.Inputs(position)).Name().decode(): shape
        for position, shape in conformance.input_shapes(name).items()
    }
    is_unheld = any(word in name for word in UNHELD) and "const" not in name
    if case.get("stage") == "import" or is_unheld:
        with pytest.raises(ext.Error):
            tvms_import(content, shapes)
        return
    outputs = execute(tvms_import(content, shapes), conformance.inputs(name))
    if case["expect"] == "match":
        conformance.check(name, outputs)


@CASES.needed
@pytest.mark.parametrize("row", RELAY_ROWS, ids=lambda row: row["name"])
def test_number_case(row, registered):
    shared_cases.check(row, lambda content: functools.partial(execute, tvms_import(content)))


@MODELS.needed
@pytest.mark.parametrize("path", MODELS.glob("*.tflite"), ids=lambda path: path.stem)
def test_what_stock_relay_imports_still_imports(path):
    try:
        stock = relay.transform.InferType()(tvms_import(path.read_bytes())[0])
    except Exception:
        stock = None
    try:
        ours = relay.transform.InferType()(ext.from_tflite(path)[0])
    except ext.Error:
        assert stock is None
    else:
        assert stock is None or str(ours["main"].ret_type) == str(stock["main"].ret_type)


def test_dynamic_range_layers_are_refused_by_name(registered):
    m = RandomModel()
    x = m.x((1, 4, 4, 8))
    m.output(m.conv(x, 8, 8, stored=I8), m.conv(x, 8, 8, groups=None, stored=I8))
    m.output(m.dense(x, 8, 8, stored=I8))
    report = r"(?s)CONV_2D.*dynamic-range.*DEPTHWISE.*FULLY_CONNECTED.*today's TVM"
    with pytest.raises(ext.UnsupportedModelError, match=report):
        tvms_import(m.content())


def test_a_subgraph_is_converted_in_place(registered):
    model = control_cases.composite()
    inputs = model.feed()
    wanted = litert(model.content()).run(inputs)
    assert_equal(execute(from_tflite(tflite.Model.GetRootAs(model.content(), 0)), inputs), wanted)
    with pytest.raises(ext.UnsupportedModelError, match=r"IF \(operator 0.*today's TVM"):
        tvms_import(control_cases.branch().content())


def test_forms_that_relay_would_get_wrong_are_ours(monkeypatch):
    construct = frontend.OperatorConverter.__init__

    def with_gelu(self, *args):
        """As in TVM 0.19, the table has an entry for GELU."""
        construct(self, *args)
        self.convert_map["GELU"] = lambda op: self.get_expr(op.Inputs(0))

    monkeypatch.setattr(frontend.OperatorConverter, "__init__", with_gelu)
    m = RandomModel()
    x, stored = m.x((3, 8)), m.x((3, 8), I8)
    bounds = [m.constant(bound) for bound in ([0, -3], [2, 3], [1, 1])]
    m.output(m.op("GELU", [x], approximate=True), m.op("SOFTMAX", [x], beta=0.5))
    m.output(m.op("STRIDED_SLICE", [x, *bounds], offset=True))
    m.output(m.op("PRELU", [stored, m.c((8,), I8)], m.y(I8)))
    m.output(m.op("LESS", [stored, m.x((3, 8), I8)], m.tensor("bool")))
    inputs = m.feed()
    assert_equal(execute(ext.from_tflite(m.content()), inputs), litert(m.content()).run(inputs))


def test_relays_own_loop_shows_a_subclass_every_operator(registered):
    seen = []

    class Watching(frontend.OperatorConverter):
        def __init__(self, *args):
            super().__init__(*args)
            for name, entry in self.convert_map.items():
                self.convert_map[name] = functools.partial(self.watch, name, entry)

        def watch(self, name, entry, op):
            seen.append(name)
            return entry(op)

    assert Watching.convert_op_to_relay.__module__ == frontend.__name__
    model = shape_chain()
    imported = from_tflite(tflite.Model.GetRootAs(model.content(), 0), op_converter=Watching)
    assert seen == [operator.name for operator in ext.inspect(model.content()).operators]
    inputs = model.feed()
    assert_equal(execute(imported, inputs), litert(model.content()).run(inputs))


@pytest.mark.parametrize("name", FOUNDING)
def test_graph_executor_equals_litert(name):
    model = FOUNDING[name]()
    inputs = model.feed()
    assert_equal(
        execute(ext.from_tflite(model.content()), inputs), litert(model.content()).run(inputs)
    )


@pytest.mark.parametrize(("name", "architecture"), [*zip(FOUNDING, itertools.cycle(ARM))])
def test_builds_and_links_for_arm(name, architecture, tmp_path):
    target, prefix, _, marks = ARM[architecture]
    build(ext.from_tflite(FOUNDING[name]().content()), target).export_library(
        str(tmp_path / "model.so"), cc=f"{prefix}-g++"
    )
    header = subprocess.check_output(
        [f"{prefix}-readelf", "-h", "-A", tmp_path / "model.so"], text=True
    )
    assert [mark for mark in marks if mark not in header] == []


@pytest.mark.parametrize("architecture", ARM)
@pytest.mark.parametrize("operator", ["CAST", "DIV"])
def test_arm_kernel_runs_under_qemu(operator, architecture, tmp_path):
    target, prefix, qemu, _ = ARM[architecture]
    model = RandomModel()
    operands = [model.x((16,), bounds=(1, 99)) for _ in range(1 + (operator == "DIV"))]
    model.output(model.op(operator, operands, model.y(F32), table=False))
    if operator == "CAST":
        model.graph.tensors[operands[0]].type, model.ranges = type_code(I32), [((16,), I32, None)]
    library = build(ext.from_tflite(model.content()), target)
    library.get_lib().export_library(str(tmp_path / "model.so"), cc=f"{prefix}-g++")
    (kernel,) = [name for name in library.function_metadata if name != "__tvm_main__"]
    source = Path(__file__).with_name("call_packed.c")
    subprocess.run(
        [f"{prefix}-gcc", f"-DKERNEL={kernel}", source, "./model.so", "-o", "call"],
        cwd=tmp_path,
        check=True,
    )
    inputs = model.feed()
    kinds = ["int" if array.dtype == np.int32 else "float" for array in inputs]
    output = subprocess.check_output(
        [f"qemu-{qemu}", "-L", f"/usr/{prefix}", "./call", *kinds],
        cwd=tmp_path,
        input=b"".join(x.tobytes() for x in inputs),
    )
    assert_equal([np.frombuffer(output, np.float32)], litert(model.content()).run(inputs))


def test_the_migration_pages_example(tmp_path):
    (tmp_path / "model.tflite").write_bytes(example_model())
    code = code_of(ROOT / "docs" / "migration.md", "python relay")
    assert "relay.build" in code
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("opt_level", range(4))
@pytest.mark.parametrize("first_is_used", [False, True])
def test_inputs_keep_the_files_order_however_they_are_used(first_is_used, opt_level):
    m = RandomModel()
    first, second = m.x((1, 4, 4, 4)), m.x((1, 4, 4, 4))
    filtered = m.conv(second, 4, 4, (3, 3))
    m.output(m.op("SUB", [filtered, first]) if first_is_used else filtered)
    inputs = m.feed()
    found = execute(ext.from_tflite(m.content()), inputs, opt_level)
    assert_equal(found, litert(m.content()).run(inputs))


def test_shapes_follow_input_shapes():
    model, shapes = shape_chain(), {0: (3, 4, 6)}
    inputs = [model.values((3, 4, 6), F32)]
    assert_equal(
        execute(ext.from_tflite(model.content(), shapes), inputs),
        litert(model.content(), shapes).run(inputs),
    )


def test_users_converter_and_unregister(registered):
    model = RandomModel()
    model.output(model.op("Double", [model.x((5,))], custom=b""))
    ext.converter("Double")(lambda builder, node: builder.map(lambda x: x * 2, node.input(0)))
    try:
        inputs = model.feed()
        assert_equal(execute(tvms_import(model.content()), inputs), [inputs[0] * 2])
    finally:
        ext.remove_converter("Double")
    ext.unregister()
    with pytest.raises(NotImplementedError):
        tvms_import(model.content())


def test_refusals_name_their_remedies():
    model = RandomModel()
    model.output(model.op("CAST", [model.x((2,), I8)], model.y("complex64"), table=False))
    with pytest.raises(ext.UnsupportedModelError, match="complex64, which Relay cannot hold"):
        ext.from_tflite(model.content())
    with pytest.raises(ext.Error, match=r"(?s)today's TVM.*relay\.build"):
        ext.compile(model.content())


def test_command_hands_over_to_the_original_tvmc(tmp_path):
    model, path = RandomModel(), tmp_path / "shape.tflite"
    model.output(model.op("SHAPE", [model.x((2, 3, 5))], model.y(I64), table=False))
    path.write_bytes(model.content())
    package, results, original = tmp_path / "model.tar", tmp_path / "out.npz", "tvm.driver.tvmc"
    for_host = "compile", path, "--target", HOST, "-o", package
    for_arm = "--target", ARM["aarch64"][0], "--cross-compiler", "aarch64-linux-gnu-g++"
    assert command(*for_host, module=original).returncode != 0
    assert command("compile", path, *for_arm, "-o", package).returncode == 0
    assert command(*for_host).returncode == 0
    assert command("run", package, "-o", results, module=original).returncode == 0
    assert_equal([np.load(results)["output_0"]], [np.int64([2, 3, 5])])


def test_the_same_command_lines_serve_both_generations(tmp_path):
    model, path, outputs = shape_chain(), tmp_path / "model.tflite", []
    path.write_bytes(model.content())
    np.savez(tmp_path / "in.npz", t0=model.values((3, 4, 6), F32))
    flags = "--target llvm --target-llvm-mtriple x86_64-unknown-linux-gnu"
    flags += " --target-llvm-mcpu x86-64 -O 3 --input-shapes t0:[3,4,6]"
    package = tmp_path / "m.tar"
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"
    for python in (sys.executable, os.environ["TFLITE_RELAX_PYTHON"]):
        compiled = command("compile", *flags.split(), "-o", package, path, python=python)
        ran = command("run", *files, "--print-time", package, python=python)
        assert (compiled.returncode, ran.returncode) == (0, 0), compiled.stderr + ran.stderr
        assert "mean (ms)" in ran.stdout
        outputs.append(dict(np.load(tmp_path / "out.npz")))
    assert list(outputs[0]) == list(outputs[1])
    assert_equal(*(list(side.values()) for side in outputs))
