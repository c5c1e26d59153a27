"""Weight formats, and the custom operators that ordinary models carry."""

import struct

import pytest
from flatbuffers import flexbuffers
from support import F32, I8, U8, RandomModel, assert_equal, assert_like_litert, litert, run
from weight_formats import sparse_matrix

import tvm_tflite_ext as ext


def test_sparse_and_mislabelled_weights():
    m = RandomModel()
    for block in (1, 4):
        weights = m.op("DENSIFY", [sparse_matrix(m, 5, 8, block)], m.tensor(F32, (5, 8)))
        m.output(m.op("FULLY_CONNECTED", [m.x((2, 8)), weights]))
    # Without DENSIFY, LiteRT's sparse kernels run, of which the integer one rounds otherwise.
    for dtype in (I8, F32):
        weights = sparse_matrix(m, 16, 64, 16, I8, (0.002, 0), (-127, 127))
        operands = [m.x((200, 64), dtype), weights]
        m.output(m.op("FULLY_CONNECTED", operands, m.y(dtype), asymmetric_quantize_inputs=True))
    mislabelled = m.c((5, 64), U8, (0.01, 0), (129, 255))
    m.output(m.op("FULLY_CONNECTED", [m.x((4, 64)), mislabelled]))
    assert_like_litert(m)


def test_buffers_after_the_flatbuffer():
    m = RandomModel()
    m.output(m.op("ADD", [m.x((4,)), m.c((4,))]))
    inputs, buffer = m.feed(), m.model.buffers[-1]
    wanted, data = litert(m.content()).run(inputs), buffer.data.tobytes()
    buffer.data, buffer.offset, buffer.size = None, 4096, len(data)
    assert_equal(run(ext.compile(m.content().ljust(4096, b"\0") + data).executor(), inputs), wanted)


@pytest.mark.parametrize("stored", [I8, "int4"])
def test_dynamic_range_weights_stay_narrow(stored):
    m = RandomModel()
    package = assert_like_litert(m.output(m.dense(m.x((20, 512)), 512, 512, stored=stored)))
    assert len(package.files["model.so"]) < 1.3 * 512 * 512


def test_transposed_convolution_with_bias():
    m = RandomModel()
    x = m.x((1, 4, 4, 5))
    same, valid = 1, 2
    forms = [(same, 2, 2), (valid, 3, 2), (same, 3, 1), (same, 4, 2), (valid, 2, 3)]
    for padding, taps, stride in forms:
        size = 4 * stride if padding == same else 3 * stride + taps
        operands = [x, *m.weights(x, (3, taps, taps, 5))]
        result = m.tensor(F32, (1, size, size, 3))
        options = struct.pack("<3i", padding, stride, stride)
        m.output(m.op("Convolution2DTransposeBias", operands, result, custom=options))
    assert_like_litert(m, kernels="default")


DETECTION_OPTIONS = {
    "max_detections": 6,
    "detections_per_class": 4,
    "nms_score_threshold": 0.3,
    "nms_iou_threshold": 0.4,
    "num_classes": 3,
    "y_scale": 10.0,
    "x_scale": 10.0,
    "h_scale": 5.0,
    "w_scale": 5.0,
}


def detection_operands(m, dtype):
    """Boxes, scores and anchors. The quantized scores are coarse, so that they tie."""
    boxes = m.x((1, 90, 4), dtype)
    if dtype == F32:
        return [boxes, m.x((1, 90, 4), bounds=(0, 1)), m.c((90, 4), bounds=(0.1, 0.8))]
    scores = m.x((1, 90, 4), dtype, (0.1, 0), (0, 9))
    return [boxes, scores, m.c((90, 4), dtype, (1 / 255, 0), (40, 200))]


@pytest.mark.parametrize(
    ("dtype", "regular", "per_box"),
    [(F32, False, 1), (U8, False, 1), (U8, True, 1), (F32, True, 1), (F32, False, 2)],
)
def test_detection_postprocess(dtype, regular, per_box):
    m = RandomModel()
    form = {"max_classes_per_detection": per_box, "use_regular_nms": regular}
    options = bytes(flexbuffers.Dumps(DETECTION_OPTIONS | form))
    operands = detection_operands(m, dtype)
    results = [m.y() for _ in range(4)]
    m.output(m.op("TFLite_Detection_PostProcess", operands, results, custom=options))
    assert_like_litert(m)
