"""Files that are wrong get one clear error, and files that are merely odd work."""

import numpy as np
import pytest
import tflite
from bundle_writer import zipped
from control_cases import branch
from mutation import attempt
from support import F32, I8, I32, RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext


def small():
    m = RandomModel()
    return m.output(m.op("RELU", [m.dense(m.x((2, 4), I8), 4, 3)], m.y(I8)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (small().content()[:200], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS"),
        (b"\n<!DOCTYPE html><html></html>", "HTML"),
        (zipped({"hand_detector.tflite": b"", "notes.txt": b""}), "hand_detector.tflite.*empty"),
        (zipped({"config.json": b"{}", "model.weights.h5": b""}), "Keras"),
        (b"\x89HDF\r\n\x1a\n" + bytes(64), "Keras"),
        (b"\x08\x07\x12\x07pytorch\x1a\x032.1:" + bytes(64), "ONNX"),
        (bytes(range(256)), "not a TFLite model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_named(content, message):
    with pytest.raises(ext.InvalidModelError, match=message):
        ext.compile(content)


def test_a_folder_is_named(tmp_path):
    with pytest.raises(ext.InvalidModelError, match="folder"):
        ext.compile(tmp_path)


def without_names_and_with_old_codes(m):
    for tensor in m.graph.tensors:
        tensor.name = None
    for code in m.model.operatorCodes:
        code.builtinCode = 0
    return m.content()


def with_wrong_shapes(m):
    for operator, shape in zip(m.graph.operators, ([7, 2**30, 2**30], [-1]), strict=True):
        m.graph.tensors[operator.outputs[0]].shape = shape
    return m.content()


@pytest.mark.parametrize(
    "odd",
    [
        lambda m: m.content() + zipped({"labels.txt": b"cat"}),
        lambda m: m.content(None),
        lambda m: tflite.Model.GetRootAs(bytearray(m.content()), 0),
        without_names_and_with_old_codes,
        with_wrong_shapes,
    ],
)
def test_an_odd_file_gives_the_same_result(odd):
    inputs = small().feed()
    wanted = litert(small().content()).run(inputs)
    assert_equal(run(ext.compile(odd(small())).executor(), inputs), wanted)


@pytest.mark.parametrize(
    ("owner", "field", "value", "message"),
    [
        (lambda m: m.graph.operators[0], "inputs", [0, 99, 2], "names tensor 99"),
        (lambda m: m.graph.operators[0], "inputs", [0], "takes 2 to 3 inputs"),
        (lambda m: m.graph.operators[0], "inputs", [4, 1, 2], "before anything writes it"),
        (lambda m: m.graph.operators[0], "opcodeIndex", 9, "operator code 9"),
        (lambda m: m.graph, "outputs", [-2], "tensor -2"),
        (lambda m: m.graph.tensors[1], "buffer", 77, "buffer 77"),
        (lambda m: m.graph.tensors[1], "shape", [3, 5], "bytes"),
        (lambda m: m.graph.tensors[1], "shape", [-3, -4], "negative"),
        (lambda m: m.graph.tensors[0], "shape", [2**30] * 3, "limit"),
        (lambda m: m.graph.tensors[0], "shape", [1] * 40, "rank 40"),
        (lambda m: m.graph.tensors[1].quantization, "scale", [1.0, 2.0], "2 scales"),
        (lambda m: m.graph.tensors[0].quantization, "scale", [0.0], "scale"),
        (lambda m: m.graph.tensors[3].quantization, "scale", [np.nan], "scale"),
        (lambda m: m.graph.tensors[4].quantization, "zeroPoint", [-(2**63)], "zero point.*32 bits"),
        (lambda m: m.model, "subgraphs", [], "no subgraph"),
    ],
)
def test_a_damaged_field_is_named(owner, field, value, message):
    m = small()
    setattr(owner(m), field, value)
    with pytest.raises(ext.Error, match=message):
        ext.compile(m.content())


def test_subgraphs_in_a_cycle():
    m = branch()
    m.graph.operators[0].builtinOptions.thenSubgraphIndex = 0
    with pytest.raises(ext.InvalidModelError, match="cycle"):
        ext.compile(m.content())


def test_limits():
    m = RandomModel()
    filled = m.op("FILL", [m.constant([2**14, 2**15], I32), m.x(())], m.y(F32))
    with pytest.raises(ext.UnsupportedModelError, match="workspace; the limit"):
        ext.compile(m.output(m.op("ADD", [m.op("SOFTMAX", [filled], beta=1), m.x(())])).content())


@pytest.mark.parametrize(
    ("name", "types"),
    [
        ("RELU_0_TO_1", ["bool"]),
        ("RELU6", ["bool"]),
        ("EXP", ["bool"]),
        ("ATAN2", [I32, I32]),
        ("LOGICAL_AND", [F32, F32]),
        ("STABLEHLO_MAXIMUM", ["bool", "uint16"]),
        ("EQUAL", ["bfloat16", I32]),
    ],
)
def test_types_that_tvm_accepts_but_cannot_compile_are_refused_by_name(name, types):
    m = RandomModel()
    with pytest.raises(ext.Error, match=f"{name} .*{types[0]}"):
        ext.compile(m.output(m.op(name, [m.x((3, 37), dtype) for dtype in types])).content())


@pytest.mark.parametrize(
    ("first", "count", "compiles"),
    [(0, 250, False), (250, 250, False), (0, 60, True), (60, 60, True)],
)
def test_mutants_work_or_raise_our_error(first, count, compiles):
    outcomes = [attempt(seed, compiles) for seed in range(first, first + count)]
    assert any(outcomes)
    assert not all(outcomes)
