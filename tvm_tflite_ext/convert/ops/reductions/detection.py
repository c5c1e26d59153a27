"""Non-maximum suppression, and the post-processing of SSD detectors."""

import operator
from typing import NamedTuple

import numpy as np

from tvm_tflite_ext.base import limits, sizes
from tvm_tflite_ext.base.sizes import Size
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node, require, require_rank, require_same_type
from tvm_tflite_ext.convert.ops.idioms import (
    along,
    count_up,
    filled,
    insert_axis,
    retyped,
    slice_axis,
    take,
)
from tvm_tflite_ext.convert.ops.reductions.ranking import top_k
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import PartialSort, SoftSuppress, Suppress, TopK

_SUPPRESSIONS = ("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
_DETECTOR_TYPES = ("float32", "uint8", "int8")
# The position of the operand that only V5 has.
_SIGMA = 5


class _Thresholds(NamedTuple):
    lowest_score: float
    highest_overlap: float


class _Detections(NamedTuple):
    """The position of each chosen box or else -1, and a row of classes and of scores for each."""

    chosen: Value
    labels: Value
    scores: Value


def _suppress(
    builder: Builder, boxes: Value, scores: Value, count: int, thresholds: _Thresholds
) -> Value:
    rows, total = scores.shape
    require(0 <= count <= limits.TABLE_ENTRIES, f"it cannot keep {count} boxes")
    primitive = Suppress(rows, total, count, *thresholds)
    return builder.emit(primitive, [boxes, scores], (rows, count), "int32")


def _or_zero(builder: Builder, chosen: Value, values: Value, dtype: str) -> Value:
    """`values`, with zeros in the rows for which no box was chosen."""
    column = along(builder, chosen, 0, values.rank)
    return builder.map(lambda i, e: where(i < 0, 0, e).astype(dtype), column, values)


def _count(builder: Builder, chosen: Value) -> Value:
    return builder.reduce("sum", builder.map(lambda i: where(i < 0, 0, 1), chosen), [0])


def _flat(builder: Builder, x: Value) -> Value:
    return builder.reshape(x, (-1,))


def _box_count(builder: Builder, boxes: Value, count: Size, what: str) -> Size:
    message = f"{count} {what} need boxes of shape [{count}, 4], not {list(boxes.shape)}"
    return varying.same_shape(builder, boxes.shape, (count, 4), message)[0]


@builtin(*_SUPPRESSIONS, inputs=(5, 6), outputs=(2, 3), types=("float32",))
def non_max_suppression(builder: Builder, node: Node) -> list[Value]:
    boxes, scores, most = map(node.input, range(3))
    require_same_type(boxes, scores)
    total = _box_count(builder, boxes, scores.size, "scores")
    require(most.size == 1, f"{most.name!r} must hold one number")
    negative = f"{most.name!r}, the most boxes to keep, is negative"
    (count,) = varying.sizes_in(builder, most, negative)
    settings = _settings(builder, node)
    if total:
        pairs = builder.split(builder.reshape(boxes, (total, 4)), 1, (2, 2))
        low, high = builder.map(minimum, *pairs), builder.map(maximum, *pairs)
        operands = [builder.concatenate([low, high], 1), scores, settings]
        found = builder.emit(SoftSuppress(total, count), operands, (2, count), "int32")
        chosen, score_bits = take(builder, found, 0, 0), take(builder, found, 0, 1)
    else:
        chosen, score_bits = (filled(builder, (count,), each, "int32") for each in (-1, 0))
    results = [_or_zero(builder, chosen, chosen, "int32")]
    if node.optional(_SIGMA):
        results.append(builder.map(lambda bits: bits.view("float32"), score_bits))
    if not builder.has_varying_sizes:
        return [*results, builder.reshape(_count(builder, chosen), ())]
    # As a size, the number of kept boxes bounds whatever is cut or padded by it.
    bound = sizes.least(total, count)
    kept = varying.new_size(builder, _count(builder, chosen), 0, bound, "it kept too many boxes")
    return [*results, varying.from_size(builder, kept)]


def _settings(builder: Builder, node: Node) -> Value:
    """The two thresholds and sigma, as one vector."""
    sigma = node.optional(_SIGMA) or builder.constant(0, "float32")
    numbers = [node.input(3), node.input(4), sigma]
    for number in numbers:
        is_valid = number.size == 1 and number.type == "float32"
        require(is_valid, f"{number.name!r} must be one float32")
    builder.check(builder.map(lambda e: ~(e < 0), sigma), f"sigma {sigma.name!r} is negative")
    return builder.concatenate([_flat(builder, number) for number in numbers], 0)


@converter("TFLite_Detection_PostProcess", inputs=3, outputs=4, types=_DETECTOR_TYPES)
def detection_postprocess(builder: Builder, node: Node) -> list[Value]:
    options = node.custom_options
    boxes = _decode_boxes(builder, node)
    predictions = builder.dequantize(node.input(1))
    classes, wanted = int(options["num_classes"]), int(options["max_detections"])
    per_box = int(options["max_classes_per_detection"])
    thresholds = _Thresholds(
        lowest_score=float(np.float32(options["nms_score_threshold"])),
        highest_overlap=float(np.float32(options["nms_iou_threshold"])),
    )
    require_rank(predictions, 3)
    columns = sizes.fixed(predictions.shape[2])
    fits = min(classes, wanted, per_box) > 0 and 0 <= columns - classes <= 1
    require(fits, "its class and detection counts do not fit its scores")
    total = _box_count(builder, boxes, predictions.size // columns, "rows of scores")
    predictions = builder.reshape(predictions, (total, columns))
    # A background class, if there is one, comes first.
    scores = slice_axis(builder, predictions, 1, slice(-classes, None))
    if options.get("use_regular_nms"):
        per_class = min(int(options.get("detections_per_class", 100)), wanted)
        found = _suppress_each_class(builder, boxes, scores, wanted, per_class, thresholds)
        room = (wanted * per_box, 1)
    else:
        found = _suppress_by_best_class(builder, boxes, scores, wanted, per_box, thresholds)
        room = (wanted, per_box)

    def table(values: Value) -> Value:
        """Rows past the last detection are zero, where LiteRT leaves them unwritten."""
        rows = _or_zero(builder, found.chosen, values, "float32")
        entry = rows.fixed_shape[2:]
        missing = np.subtract((*room, *entry), rows.fixed_shape).tolist()
        padded = builder.pad(rows, [0] * rows.rank, missing)
        return builder.reshape(padded, (1, wanted * per_box, *entry))

    corners = insert_axis(builder, builder.gather(boxes, found.chosen), 1)
    corners = builder.broadcast_to(corners, (*found.scores.shape, 4))
    tables = [table(corners), table(found.labels), table(found.scores)]
    return [*tables, retyped(builder, _count(builder, found.chosen), "float32")]


def _decode_boxes(builder: Builder, node: Node) -> Value:
    """Turn offsets from each anchor's centre and size into corners, in float64 like LiteRT."""
    encodings, anchors = builder.dequantize(node.input(0)), builder.dequantize(node.input(2))
    message = "its boxes must be [1, anchors, 4 or more]"
    require(encodings.rank == 3 and encodings.shape[2] >= 4, message)
    varying.same_size(builder, encodings.shape[0], 1, message)
    shift, growth = builder.split(builder.reshape(encodings, encodings.shape[1:]), 1, (2, 2))
    center, size = builder.split(builder.reshape(anchors, (encodings.shape[1], 4)), 1, (2, 2))
    options = node.custom_options
    shift_unit = builder.constant([options["y_scale"], options["x_scale"]], "float32")
    growth_unit = builder.constant([options["h_scale"], options["w_scale"]], "float32")

    def moved(*elements: Element) -> Element:
        offset, unit, extent, origin = (element.astype("float64") for element in elements)
        return (offset / unit * extent + origin).astype("float32")

    def half_size(*elements: Element) -> Element:
        offset, unit, extent = (element.astype("float64") for element in elements)
        return ((offset / unit).call("exp") * 0.5 * extent).astype("float32")

    middle = builder.map(moved, shift, shift_unit, size, center)
    half = builder.map(half_size, growth, growth_unit, size)
    low, high = builder.map(operator.sub, middle, half), builder.map(operator.add, middle, half)
    return builder.concatenate([low, high], 1)


def _suppress_by_best_class(
    builder: Builder,
    boxes: Value,
    scores: Value,
    wanted: int,
    per_box: int,
    thresholds: _Thresholds,
) -> _Detections:
    count = sizes.fixed(sizes.least(per_box, scores.shape[1]))
    best, labels = top_k(builder, scores, scores, count, PartialSort if count > 1 else TopK)
    highest = builder.reshape(slice_axis(builder, best, 1, slice(1)), (1, -1))
    chosen = _flat(builder, _suppress(builder, boxes, highest, wanted, thresholds))
    chosen_scores = builder.gather(best, chosen)
    return _Detections(chosen, builder.gather(labels, chosen), chosen_scores)


def _suppress_each_class(
    builder: Builder,
    boxes: Value,
    scores: Value,
    wanted: int,
    per_class: int,
    thresholds: _Thresholds,
) -> _Detections:
    """The best survivors over all classes."""
    total, classes = scores.shape
    require(per_class > 0, "detections_per_class must be positive")
    by_class = builder.transpose(scores, (1, 0))
    kept = _suppress(builder, boxes, by_class, per_class, thresholds)
    class_starts = along(builder, count_up(builder, classes, total), 0, 2)
    picked = builder.gather(_flat(builder, by_class), builder.map(operator.add, kept, class_starts))
    kept_scores = builder.map(lambda i, score: where(i < 0, -np.inf, score), kept, picked)
    spare = sizes.greatest(wanted - kept.size, 0)
    candidates = builder.pad(_flat(builder, kept_scores), [0], [spare], -np.inf)
    best, order = top_k(builder, candidates, candidates, wanted)
    chosen = builder.gather(builder.pad(_flat(builder, kept), [0], [spare], -1), order)
    labels = builder.map(lambda i: i / per_class, order)
    return _Detections(chosen, along(builder, labels, 0, 2), along(builder, best, 0, 2))
