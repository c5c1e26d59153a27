"""Each script runs on LiteRT's Interpreter and on ours, and both must see the same."""

import inspect

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from comparing import assert_same, outcome, scaling
from interface_cases import SHAPES, rows, three_signatures
from make_model import example_model
from settings import MODELS
from support import F32, I8, I32, RandomModel

import tvm_tflite_ext as ext
from tvm_tflite_ext import interpreter as ours

IMAGE = RandomModel().values((1, 32, 32, 3), "uint8")
SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def opened(module, content, **options):
    kernels = module.OpResolverType.BUILTIN_REF
    return module.Interpreter(
        model_content=content, experimental_op_resolver_type=kernels, **options
    )


def scaled(interpreter, x, y):
    interpreter.resize_tensor_input(0, x.shape)
    interpreter.resize_tensor_input(1, y.shape)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.set_tensor(1, y)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


@script
def classify(module):
    interpreter = opened(module, example_model(), num_threads=2)
    yield interpreter.get_input_details()
    interpreter.allocate_tensors()
    (image,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
    yield image, image["dtype"] == np.uint8, interpreter.get_signature_list()
    interpreter.set_tensor(image["index"], IMAGE)
    interpreter.invoke()
    first = interpreter.get_tensor(scores["index"])
    interpreter.set_tensor(image["index"], IMAGE[:, ::-1])
    interpreter.invoke()
    yield first, interpreter.get_tensor(scores["index"]), interpreter.get_output_details()


@script
def describe(module):
    m = RandomModel()
    m.output(m.conv(m.x((1, 4, 4, 2), I8), 2, 3))
    interpreter = opened(module, m.content())
    yield interpreter.get_tensor_details(), interpreter._get_ops_details()
    yield interpreter.get_tensor(1), interpreter.get_tensor(2)
    yield interpreter.experimental_compress_quantization_zero_points
    several = opened(module, three_signatures())
    yield several.num_subgraphs(), several.get_signature_list(), several._get_full_signature_list()
    yield several.get_tensor_details(subgraph_index=1), several.get_tensor(3, subgraph_index=1)
    yield outcome(several.get_tensor_details, 4)


@script
def use_views(module):
    interpreter = opened(module, scaling())
    interpreter.allocate_tensors()
    x, y, result = map(interpreter.tensor, (0, 1, 4))
    for value in (2, 3):
        x().fill(value)
        y()[0] = [4, 5]
        interpreter.invoke()
        yield result().copy(), interpreter.get_tensor(0)
    held = result()[0, 1:]
    yield outcome(interpreter.invoke), outcome(interpreter.allocate_tensors)
    yield outcome(interpreter.resize_tensor_input, 0, [2, 2])
    del held
    yield outcome(interpreter.invoke)
    held = result()
    del interpreter, x, y, result
    yield held


@script
def resize(module):
    interpreter = opened(module, scaling())
    interpreter.allocate_tensors()
    for count in (3, 1, 5, 2):
        yield scaled(interpreter, rows(count), rows(count) + 1), interpreter.get_tensor_details()
    yield scaled(interpreter, rows(4), rows(1))
    yield scaled(interpreter, rows(4), rows(4))
    yield scaled(interpreter, rows(1)[0], rows(1)[0])
    yield outcome(scaled, interpreter, rows(2), rows(3))
    yield scaled(interpreter, rows(2), rows(2))


@script
def resize_strictly(module):
    interpreter = opened(module, scaling())
    for shape in ([3, 2], [3, 3], [2], [[1, 2]]):
        yield outcome(interpreter.resize_tensor_input, 0, shape, strict=True)
    yield interpreter.get_input_details(), outcome(interpreter.invoke)


@script
def preserve_all_tensors(module):
    interpreter = opened(module, scaling(), experimental_preserve_all_tensors=True)
    scaled(interpreter, rows(3), rows(3))
    yield [interpreter.get_tensor(each["index"]) for each in interpreter.get_tensor_details()]


@script
def read_the_tensor_before_the_output(module):
    # LiteRT would add the 1 in place.
    interpreter = opened(module, scaling(), experimental_preserve_all_tensors=module is litert)
    for count in (1, 3):
        yield scaled(interpreter, rows(count), rows(count) + 1)
        yield interpreter.get_tensor(2)
        yield interpreter.get_tensor(4), interpreter.get_output_details()


@script
def call_signatures(module):
    interpreter = opened(module, three_signatures())
    add, repeat = map(interpreter.get_signature_runner, ("add", "repeat"))
    yield add.get_input_details(), repeat.get_input_details()
    for count in (1, 3):
        yield add(a=rows(count), b=rows(count)), add.get_output_details()
        yield repeat(count=np.int32([count + 1])), repeat.get_output_details()
    yield outcome(add, a=rows(1)), outcome(add, a=rows(1), c=rows(1))
    yield outcome(add, a=rows(3), b=rows(3).astype(I32))
    yield outcome(interpreter.get_signature_runner)
    yield outcome(interpreter.get_signature_runner, "sub")
    only = opened(module, scaling()).get_signature_runner()
    yield only(x=rows(1), y=rows(1))


@script
def keep_and_reset_variables(module):
    m = RandomModel()
    hidden = m.tensor(F32, (1, 2), name="hidden", variable=True)
    m.output(m.op("RNN", [m.x((1, 2)), m.c((2, 2)), m.c((2, 2)), m.c((2,)), hidden]))
    interpreter = opened(module, m.content())
    interpreter.allocate_tensors()
    actions = [
        lambda: None,
        interpreter.allocate_tensors,
        interpreter.reset_all_variables,
        lambda: interpreter.set_tensor(hidden, rows(1)),
    ]
    for action in actions:
        action()
        interpreter.set_tensor(m.graph.inputs[0], rows(1))
        interpreter.invoke()
        yield interpreter.get_tensor(m.graph.outputs[0]), interpreter.get_tensor(hidden)


@script
def make_mistakes(module):
    for arguments in (
        {},
        {"model_path": "no such file"},
        {"model_content": b"not a model at all"},
        {"model_path": "a", "model_content": scaling()},
        {"model_content": scaling(), "num_threads": 0},
        {"model_content": scaling(), "num_threads": 1.5},
        {"model_content": scaling(), "experimental_op_resolver_type": 7},
    ):
        yield outcome(module.Interpreter, **arguments)
    interpreter = opened(module, scaling())
    yield outcome(interpreter.invoke), outcome(interpreter.get_tensor, 0)
    yield outcome(interpreter.set_tensor, 0, rows(1))
    interpreter.allocate_tensors()
    for value in (rows(2), rows(1)[0], rows(1).astype("float64"), [[1.0, 2.0]], None):
        yield outcome(interpreter.set_tensor, 0, value)
    for index in (-1, 99, "x"):
        yield outcome(interpreter.get_tensor, index), outcome(interpreter.set_tensor, index, 0)


@script
def fail_in_a_run(module):
    m = RandomModel()
    m.output(m.op("DIV", [m.x((1,), I32), m.x((1,), I32)]))
    interpreter = opened(module, m.content())
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.int32([7]))
    for divisor in (0, 2):
        interpreter.set_tensor(1, np.int32([divisor]))
        yield outcome(interpreter.invoke)
    yield interpreter.get_tensor(2)


@pytest.mark.filterwarnings("ignore:.*preserve_all")
@pytest.mark.parametrize("steps", SCRIPTS, ids=lambda function: function.__name__)
def test_a_script_sees_the_same(steps):
    for found, wanted in zip(steps(ours), steps(litert), strict=True):
        assert_same(found, wanted)


@pytest.mark.parametrize("name", ["Interpreter", "SignatureRunner"])
def test_every_public_method_is_offered_and_compared(name):
    scripts = "".join(map(inspect.getsource, (*SCRIPTS, scaled)))
    for member, theirs in vars(getattr(litert, name)).items():
        if member.startswith("_") and member != "__init__":
            continue
        assert member == "__init__" or f".{member}" in scripts
        if inspect.isfunction(theirs):
            own = getattr(getattr(ours, name), member)
            own_parameters = [
                each
                for each in inspect.signature(own).parameters
                if each not in ("precision", "part")
            ]
            assert own_parameters == list(inspect.signature(theirs).parameters)


@MODELS.needed
@pytest.mark.parametrize("path", MODELS.glob("*.tflite"), ids=lambda path: path.stem)
def test_details_of_real_models(path):
    found = ours.Interpreter(path)
    wanted = outcome(litert.Interpreter, str(path))
    if wanted is ValueError:  # LiteRT no longer takes the biases of some old converters.
        assert found.get_input_details()
        return
    for method in ("get_input_details", "get_output_details", "get_signature_list"):
        assert_same(getattr(found, method)(), getattr(wanted, method)())


def test_a_package_opens_like_its_model(tmp_path):
    package = ext.compile(three_signatures(), "native", SHAPES, signatures="all")
    saved = ours.Interpreter(package.save(tmp_path / "model.tar"))
    reference = opened(litert, three_signatures())
    assert saved.get_signature_list() == reference.get_signature_list()
    for key, inputs in (
        ("add", {"a": rows(3), "b": rows(3)}),
        ("recur", {"steps": rows(1).T[None]}),
    ):
        found, wanted = (each.get_signature_runner(key)(**inputs) for each in (saved, reference))
        assert_same(found, wanted)
    assert [each["index"] for each in saved.get_output_details()] == [
        each["index"] for each in reference.get_output_details()
    ]
    with pytest.raises(RuntimeError, match=r"0\.\.5"):
        saved.get_signature_runner("add")(a=rows(6), b=rows(6))


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ({"model_path": "absent"}, "Could not open 'absent'"),
        ({"model_content": b"short"}, "The model is not a valid Flatbuffer buffer"),
        (
            {"model_content": scaling(), "custom_op_registerers": ["X"]},
            "Looking up symbol 'X' fail",
        ),
    ],
)
def test_errors_that_programs_match_have_literts_words(arguments, start):
    for module in (ours, litert):
        with pytest.raises(ValueError, match=f"^{start}"):
            module.InterpreterWithCustomOps(**arguments)


def test_the_registerer_of_language_models_is_taken():
    for name in ("GenAIOpsRegisterer", "pywrap_genai_ops.GenAIOpsRegisterer"):
        assert ours.InterpreterWithCustomOps([name], model_content=scaling()).get_signature_list()


def test_what_loads_literts_plugins_is_refused():
    with pytest.raises(ValueError, match="no delegate"):
        ours.load_delegate("libedgetpu.so.1")
    with pytest.raises(ValueError, match="no delegate"):
        ours.Interpreter(model_content=scaling(), experimental_delegates=[object()])
    with pytest.raises(ValueError, match="converter"):
        ours.InterpreterWithCustomOps(["register"], model_content=scaling())
