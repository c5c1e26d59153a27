"""Weight formats, and the custom operators that ordinary models carry."""

import struct

import pytest
from flatbuffers import flexbuffers
from support import F32, I8, U8, RandomModel, assert_equal, assert_like_litert, litert, run
from weight_formats import blockwise, sparse_matrix

import tvm_tflite_ext as ext


def test_sparse_weights():
    m = RandomModel()
    for block in (1, 4):
        weights = m.op("DENSIFY", [sparse_matrix(m, 5, 8, block)], m.tensor(F32, (5, 8)))
        m.output(m.op("FULLY_CONNECTED", [m.x((2, 8)), weights]))
    assert_like_litert(m)


def test_blockwise_weights():
    m = RandomModel()
    weights = blockwise(m, (6, 64), "int4", 32)
    assert_like_litert(m.output(m.op("FULLY_CONNECTED", [m.x((3, 64)), weights, m.c((6,))])))


def test_buffers_after_the_flatbuffer():
    m = RandomModel()
    m.output(m.op("ADD", [m.x((4,)), m.c((4,))]))
    inputs, buffer = m.feed(), m.model.buffers[-1]
    wanted, data = litert(m.content()).run(inputs), buffer.data.tobytes()
    buffer.data, buffer.offset, buffer.size = None, 4096, len(data)
    assert_equal(run(ext.compile(m.content().ljust(4096, b"\0") + data).executor(), inputs), wanted)


@pytest.mark.parametrize(("stored", "most"), [(I8, 1.3), ("int4", 1.3)])
def test_dynamic_range_weights_stay_narrow(stored, most):
    m = RandomModel()
    package = assert_like_litert(m.output(m.dense(m.x((20, 512)), 512, 512, stored=stored)))
    assert len(package.files["model.so"]) < most * 512 * 512


@pytest.mark.parametrize(
    ("padding", "taps", "stride"), [(1, 2, 2), (2, 3, 2), (1, 3, 1), (1, 4, 2), (2, 2, 3)]
)
def test_transposed_convolution_with_bias(padding, taps, stride):
    m = RandomModel()
    size = 4 * stride if padding == 1 else 3 * stride + taps
    x, options = m.x((1, 4, 4, 5)), struct.pack("<3i", padding, stride, stride)
    result = m.tensor(F32, (1, size, size, 3))
    m.output(
        m.op(
            "Convolution2DTransposeBias",
            [x, *m.weights(x, (3, taps, taps, 5))],
            result,
            custom=options,
        )
    )
    assert_like_litert(m, kernels="default")


@pytest.mark.parametrize(
    ("dtype", "regular", "per_box"),
    [(F32, False, 1), (U8, False, 1), (U8, True, 1), (F32, True, 1), (F32, False, 2)],
)
def test_detection_postprocess(dtype, regular, per_box):
    m = RandomModel()
    options = {
        "max_detections": 6, "max_classes_per_detection": per_box, "detections_per_class": 4,
        "use_regular_nms": regular, "nms_score_threshold": 0.3, "nms_iou_threshold": 0.4, "num_classes": 3,
        "y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0,
    }  # fmt: skip
    q, coarse = ((1 / 255, 0), (0.1, 0)) if dtype == U8 else (None, None)
    operands = [
        m.x((1, 90, 4), dtype),
        m.x((1, 90, 4), dtype, coarse, (0, 9) if coarse else (0, 1)),
        m.c((90, 4), dtype, q, (40, 200) if q else (0.1, 0.8)),
    ]
    assert_like_litert(
        m.output(
            m.op(
                "TFLite_Detection_PostProcess",
                operands,
                [m.y() for _ in range(4)],
                custom=bytes(flexbuffers.Dumps(options)),
            )
        )
    )
