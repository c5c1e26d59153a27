"""Any tensors as the outputs."""

import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from commands import IMAGE
from make_model import example_model
from make_varying_models import decoder
from support import RandomModel, assert_equal, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.model.signatures import select


def test_inner_tensors_equal_litert_and_later_operators_are_left_out():
    content = example_model()
    graph = read_model(content).graphs[0]
    first, second = (op.outputs[0] for op in graph.operators if op.name == "CONV_2D")
    package = ext.compile(content, outputs=[graph.tensors[second].name, first, "image"])

    reference = Interpreter(
        model_content=content,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    reference.allocate_tensors()
    reference.set_tensor(graph.inputs[0], IMAGE)
    reference.invoke()
    wanted = [reference.get_tensor(second), reference.get_tensor(first), IMAGE]
    assert_equal(run(package.executor(), [IMAGE]), wanted)
    assert "FULLY_CONNECTED" not in str(package.manifest.kernels)


def test_a_model_can_be_cut_before_an_unsupported_operator():
    m = RandomModel()
    embedding = m.op("NEG", [m.x((4,))], m.tensor(shape=(4,), name="embedding"))
    m.output(m.op("Unknown", [embedding], custom=b""))
    inputs = m.feed()
    package = ext.compile(m.content(), outputs="embedding")
    assert_equal(run(package.executor(), inputs), [-inputs[0]])


def test_a_key_before_the_name_serves_one_signature():
    model = read_model(decoder())
    prefill, decode = select(model, None, None, "all", None, None, ["decode/0"]).entries
    assert prefill.graph.outputs == model.graphs[prefill.graph.index].outputs
    assert decode.graph.outputs == (0,)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["score"], "did you mean 'scores'"),
        ([999], "no such tensor"),
        ([-1], "no such tensor"),
        ([], "must list"),
        ([1.0], "must list"),
    ],
)
def test_wrong_outputs(outputs, message):
    with pytest.raises(ext.InvalidModelError, match=message):
        ext.compile(example_model(), outputs=outputs)
