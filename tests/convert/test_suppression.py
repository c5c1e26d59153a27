"""Non-maximum suppression picks LiteRT's boxes, also where scores tie or decay."""

import numpy as np
import pytest
from audit.table import custom_options
from guarded import Guarded
from support import F32, I32, U8, RandomModel, assert_equal, assert_like_litert, litert, run

import tvm_tflite_ext as ext

MOST_BOXES = 70
OPEN = {0: (f"n=0..{MOST_BOXES}", 4), 1: (f"n=0..{MOST_BOXES}",)}


def suppression(version):
    """Every operand is an input."""
    m = RandomModel()
    operands = [m.x((5, 4)), m.x((5,)), m.x((), I32), m.x(()), m.x(())]
    results = [m.y(I32), m.y(I32)]
    if version == "V5":
        operands.append(m.x(()))
        results.insert(1, m.y())
    return m.output(m.op(f"NON_MAX_SUPPRESSION_{version}", operands, results)).content()


def drawn_operands(seed):
    """A coarse grid gives equal, flat and flipped boxes, and overlaps right at a threshold."""
    rng = np.random.default_rng(seed)
    count = seed if seed < 3 else rng.integers(MOST_BOXES + 1)
    grid, levels = rng.choice([4, 12, 1000], 2)
    boxes = rng.integers(grid, size=(count, 4)) / grid
    scores = rng.integers(-1, levels, count) / levels
    if seed % 7 == 6:
        scores[rng.random(count) < 0.2] = rng.choice([np.nan, np.inf, -np.inf])
    overlap = rng.choice([0, 0.25, 0.5, 0.5, 1, 1.5])
    lowest_score, sigma = rng.choice([-np.inf, 0, 0.25]), rng.choice([0, 0.05, 0.5])
    floats = [np.array(each, F32) for each in (boxes, scores, overlap, lowest_score, sigma)]
    return [*floats[:2], np.array(rng.integers(90), I32), *floats[2:]]


@pytest.mark.parametrize(("version", "operands"), [("V4", 5), ("V5", 6)])
def test_seeded_boxes_and_limits(version, operands, tmp_path):
    content = suppression(version)
    package = ext.compile(content, input_shapes=OPEN, max_elements=100)
    ours, reference = Guarded(package, tmp_path, at_end=True), litert(content)
    for seed in range(200):
        inputs = drawn_operands(seed)[:operands]
        found, wanted = ours.run(inputs), reference.run(inputs)
        assert_equal(found, wanted)


def test_limits_that_litert_refuses():
    executor = ext.compile(suppression("V5"), input_shapes=OPEN, max_elements=100).executor()
    for position, number, cause in (
        (2, -1, "negative"),
        (2, 101, "max_elements"),
        (5, -1, "sigma"),
    ):
        inputs = drawn_operands(5)
        inputs[position] = np.array(number, inputs[position].dtype)
        with pytest.raises(ext.ExecutionError, match=cause):
            run(executor, inputs)


def test_the_count_of_kept_boxes_bounds_what_follows():
    m = RandomModel()
    limits = [m.constant(9), m.constant(0.3, F32), m.constant(0.6, F32)]
    operands = [m.x((20, 4), bounds=(0, 1)), m.x((20,), bounds=(0, 1)), *limits]
    _, count = m.op("NON_MAX_SUPPRESSION_V4", operands, [m.y(I32), m.y(I32)])
    m.output(m.op("RANGE", [m.constant(0), count, m.constant(1)], m.tensor(I32, (1,))))
    assert assert_like_litert(m).manifest.outputs[0].largest_shape == (9,)


@pytest.mark.parametrize(("per_box", "is_regular"), [(1, False), (4, False), (1, True)])
def test_a_detector_whose_classes_tie(per_box, is_regular):
    m = RandomModel()
    options = custom_options(
        max_detections=12,
        max_classes_per_detection=per_box,
        use_regular_nms=is_regular,
        nms_score_threshold=0.1,
        nms_iou_threshold=0.6,
        num_classes=21,
        **dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 10.0),
    )
    scores = m.x((1, 60, 22), U8, (0.2, 0), (0, 4))
    operands = [m.x((1, 60, 4), U8), scores, m.c((60, 4), U8, (1 / 255, 0), (10, 200))]
    results = [m.y() for _ in range(4)]
    m.output(m.op("TFLite_Detection_PostProcess", operands, results, custom=options))
    assert_like_litert(m, runs=4)
