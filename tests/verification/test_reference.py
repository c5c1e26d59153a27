"""Which of LiteRT's kernels count, and what it means to equal them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support import F32, I8, I64, RandomModel, litert

import tvm_tflite_ext as ext
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification import comparison
from tvm_tflite_ext.verification.reference import Request, difference, reference_tensors

BLOCK = 32
DEPTH = 64


def blockwise_layer(filters, block_shape=None, scale_type="float16", zero_point=0):
    """A FULLY_CONNECTED with int4 weights, and the real numbers that they stand for."""
    m = RandomModel()
    stored = m.rng.integers(-7, 8, (filters, DEPTH))
    scales = m.rng.uniform(0.01, 0.1, (filters, DEPTH // BLOCK)).astype(scale_type)
    details = schema.BlockwiseQuantizationT()
    details.blockSize = BLOCK
    details.blockShape = block_shape
    details.scales = m.constant(scales, scale_type)
    details.zeroPoints = m.constant(np.full(scales.shape, zero_point)) if zero_point else -1
    weights = m.constant(stored, "int4")
    quantization = m.graph.tensors[weights].quantization = schema.QuantizationParametersT()
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = details
    m.output(m.op("FULLY_CONNECTED", [m.x((3, DEPTH), bounds=(-1, 1)), weights, -1]))
    return m, (stored - zero_point) * np.repeat(scales.astype(F32), BLOCK, axis=1)


@pytest.mark.parametrize(
    "form",
    [
        {"filters": 6, "block_shape": [1, BLOCK], "scale_type": F32, "zero_point": 3},
        {"filters": 6},  # The reference kernels lack this,
        {"filters": 2},  # and only XNNPACK has this.
    ],
)
def test_blockwise_weights_find_kernels(form):
    m, weights = blockwise_layer(**form)
    (x,) = m.feed()
    (found,) = litert(m.content()).run([x])
    np.testing.assert_allclose(found, x @ weights.T, atol=0.05)  # LiteRT quantizes x.


@pytest.mark.parametrize("form", [{"zero_point": 3}, {"scale_type": F32}])
def test_kernels_that_misread_the_weights_never_count(form):
    m, _ = blockwise_layer(2, **form)
    with pytest.raises(ext.ExecutionError, match="LiteRT cannot load"):
        litert(m.content())


@pytest.mark.parametrize(
    ("dtype", "found", "wanted", "default", "is_equal"),
    [
        (I8, [127], [-128], None, False),
        (I8, [1], [2], [9], False),
        (I64, [2**62 + 1], [2**62], None, False),
        (F32, [100, 0.009], [100, 0], None, True),
        (F32, [100, 0.011], [100, 0], None, False),
        (F32, [9e-7], [0], None, True),
        (F32, [np.nan, np.inf], [np.nan, np.inf], None, True),
        (F32, [np.nan, 1], [1, 1], None, False),
        (F32, [np.inf, 2], [np.inf, 1], None, False),
        (F32, [1.03], [1], [1.01], True),
        (F32, [1.05], [1], [1.01], False),
        (F32, [1.0002], [1], [1.00009], False),
        ("complex64", [1 + 1j], [1 - 1j], None, False),
    ],
)
def test_tolerance(dtype, found, wanted, default, is_equal):
    arrays = [np.array(values, dtype) for values in (found, wanted, default) if values]
    assert difference(*arrays).is_equal == is_equal


def test_a_softmax_cannot_hide_an_error():
    m = RandomModel()
    logits = m.op("NEG", [m.x((1, 4))])
    content = m.output(m.op("SOFTMAX", [logits], beta=1)).content()
    ext.converter("NEG")(lambda builder, node: builder.map(lambda x: 1.0 - x, node.input(0)))
    try:
        result = ext.verify(content, runs=1)
    finally:
        ext.remove_converter("NEG")
    assert [check.equal for check in result.outputs] == [True, False]
    assert result.first_departure.operator == "NEG"


def test_the_default_kernels_need_not_run(monkeypatch):
    def without_default(entry, kernels, *arguments):
        if kernels == "default":
            raise ext.ExecutionError("LiteRT cannot load the model")
        return reference_tensors(entry, kernels, *arguments)

    monkeypatch.setattr(comparison, "reference_tensors", without_default)
    m = RandomModel()
    assert ext.verify(m.output(m.op("NEG", [m.x((4,))])).content(), runs=1)


@pytest.mark.filterwarnings("ignore:This process")
def test_several_threads_ask_litert_at_once():
    m = RandomModel()
    entry = choose_entry(read_model(m.output(m.op("NEG", [m.x(())])).content()))

    def negated(value):
        request = Request(entry.graph, [np.array(value, F32)], entry.graph.outputs)
        return reference_tensors(entry, "reference", [request])[0][0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(negated, range(8))) == [-value for value in range(8)]
