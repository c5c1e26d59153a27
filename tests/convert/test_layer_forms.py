"""The rarer types and options of the layers, and layers whose weights are computed."""

import pytest
from audit.recurrent import bidirectional_operands, lstm_operands
from model_writer import RELU, TANH, type_code
from support import F32, I8, I16, I32, I64, U8, RandomModel, assert_like_litert

import tvm_tflite_ext as ext


def computed(m, *tensors):
    """Turn constants into inputs of the model, with values in the same range."""
    for index in tensors:
        tensor, dtype = m.graph.tensors[index], m.dtype_of(index)
        tensor.buffer = 0
        m.graph.inputs.append(index)
        m.ranges.append((tensor.shape, dtype, (-0.5, 0.5) if dtype == F32 else (-127, 127)))


def assert_one_run_like_litert(m):
    """LiteRT sums the weights only in its first run, so with other weights its second is wrong."""
    assert_like_litert(m, runs=1)


def test_dynamic_range_layers_with_computed_weights():
    m = RandomModel()
    image, rows = m.x((2, 5, 4, 6)), m.x((2, 3, 10))
    m.output(
        m.conv(image, 6, 5, (3, 3), stored=I8),
        m.conv(image, 6, 5, (3, 2), dilation=(2, 1), stored=I8, per_channel=False),
        m.conv(image, 6, 12, (3, 3), (2, 1), groups=None, stored=I8),
        m.dense(rows, 10, 7, TANH, I8, True, asymmetric_quantize_inputs=True),
        m.op("BATCH_MATMUL", [rows, m.c((2, 10, 4), I8, (0.01, 0))], asymmetric_quantize_inputs=1),
    )
    weights, bias = m.weights(image, (3, 3, 3, 6), stored=I8)
    operands = [m.constant([2, 10, 8, 3]), weights, image, bias]
    m.output(m.op("TRANSPOSE_CONV", operands, m.y(), stride_h=2, stride_w=2))
    computed(m, *(operator.inputs[1] for operator in m.graph.operators))
    assert_one_run_like_litert(m)


def test_recurrent_layers_with_computed_weights():
    m = RandomModel()
    x = m.x((2, 3, 16))
    lstm = lstm_operands(m, x, I8, peephole=True, projection=True)
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", lstm, fused_activation_function=TANH))
    rnn = [x, m.c((7, 16)), m.c((7, 7)), m.c((7,)), m.tensor(F32, (2, 7), variable=True)]
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_RNN", rnn, fused_activation_function=TANH))
    matrices = [m.c(shape, I8, (0.01, 0)) for shape in ((8, 6), (8, 5))]
    svdf = [m.x((2, 6)), *matrices, -1, m.tensor(F32, (2, 40), variable=True)]
    m.output(m.op("SVDF", svdf, rank=2))
    computed(m, lstm[2], lstm[6], lstm[10], lstm[16], lstm[17], *rnn[1:4], *matrices)
    assert_one_run_like_litert(m)


def test_auxiliary_inputs_and_diagonal_weights():
    m = RandomModel()
    x, auxiliary = m.x((2, 2, 16)), m.x((2, 2, 16))
    options = {"fused_activation_function": TANH, "merge_outputs": True, "time_major": True}
    for name, weights in (
        ("BIDIRECTIONAL_SEQUENCE_RNN", [-1, -1]),
        ("BIDIRECTIONAL_SEQUENCE_RNN", [m.c((7, 16)), m.c((7, 16))]),
        ("BIDIRECTIONAL_SEQUENCE_LSTM", [m.c((8, 16), bounds=(-0.5, 0.5)) for _ in range(8)]),
    ):
        m.output(m.op(name, [*bidirectional_operands(m, name, x), auxiliary, *weights], **options))
    operands = lstm_operands(m, x, F32)
    operands[5:9] = [m.c((8,)) for _ in range(4)]
    options = {"fused_activation_function": TANH, "diagonal_recurrent_tensors": True}
    m.output(m.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, **options))
    assert_like_litert(m)


def integer_dense(m, dtype, stored, bias_type, result, filters):
    """With enough results to show how they are rounded."""
    x = m.x((50, 16), dtype)
    weights, bias = m.weights(x, (40, 16), stored=stored, per_channel=filters > 1)
    bias = m.c((40,), bias_type, (m.scale_of(bias), 0))
    options = {"quantized_bias_type": type_code(bias_type)} if dtype == I16 else {}
    return m.op("FULLY_CONNECTED", [x, weights, bias], m.y(result), **options)


DENSE_TYPES = [
    (I16, I16, I64, I16, 1),
    (I16, I16, I32, I16, 40),
    (I16, I8, I32, I16, 40),
    (I16, "int4", I64, I16, 1),
    (I8, "int2", I32, I8, 40),
    (U8, U8, I32, I16, 1),
]


def test_integer_types():
    m = RandomModel()
    m.output(*(integer_dense(m, *types) for types in DENSE_TYPES))
    x = m.x((1, 6, 6, 4), I16)
    weights, bias = m.weights(x, (8, 3, 3, 4))
    operands = [x, weights, m.c((8,), I32, (m.scale_of(bias), 0))]
    options = {"stride_h": 1, "stride_w": 1, "quantized_bias_type": type_code(I32)}
    m.output(m.op("CONV_2D", operands, m.y(I16), **options))
    m.output(m.op("BATCH_MATMUL", [m.x((2, 3, 5), I8), m.x((5, 4), I8)], m.y(I32)))
    m.output(m.op("BATCH_MATMUL", [m.x((9, 5), I16), m.c((5, 9), I8, (0.01, 0))], m.y(I16)))
    m.output(m.op("FULLY_CONNECTED", [m.x((2, 0)), m.x((3, 0)), m.c((3,))]))
    x = m.x((2, 6), I8)
    state = m.tensor(I16, (2, 40), (1e-3, 0), variable=True)
    operands = [x, m.c((8, 6), I8, (0.01, 0)), m.c((8, 5), I16, (1e-5, 0)), m.c((4,), I32), state]
    m.output(m.op("SVDF", operands, m.y(I8), rank=2, fused_activation_function=RELU))
    assert_like_litert(m)


def test_what_litert_refuses_is_not_passed_over():
    m = RandomModel()
    x, image = m.x((1, 4)), m.x((1, 2, 2, 4), I8)
    by_column = m.c((4, 4), I8, ([0.1, 0.2, 0.3, 0.4], 0, 1))
    m.output(
        m.dense(x, 4, 4, TANH),
        m.op("FULLY_CONNECTED", [x, m.c((4, 4), "uint4", (0.1, 8))]),
        m.op("FULLY_CONNECTED", [image, by_column]),
        m.op("CONV_2D", [image, m.c((2, 1, 1, 4), I8, (0.1, 3))], stride_h=1, stride_w=1),
    )
    with pytest.raises(ext.Error) as refusal:
        ext.from_tflite(m.content())
    causes = ["TANH", "zero points", "axis 0", "zero points"]
    for line, cause in zip(str(refusal.value).splitlines()[1:], causes, strict=True):
        assert cause in line
