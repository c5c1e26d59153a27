"""Non-maximum suppression, and the post-processing of SSD detectors."""

import numpy as np

from tvm_tflite_ext.base import limits
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Builder, positions
from tvm_tflite_ext.convert.node import Node, constant, integer, require, require_rank
from tvm_tflite_ext.convert.ops.elementwise.quantize import dequantized
from tvm_tflite_ext.convert.ops.reductions.reduction import top_k
from tvm_tflite_ext.convert.registry import builtin, converter
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.formula import Element, maximum, minimum, where
from tvm_tflite_ext.ir.primitives import Suppress


def _suppress(
    builder: Builder, boxes: Value, scores: Value, count: int, lowest_score: float, overlap: float
) -> Value:
    rows, total = scores.shape
    require(
        boxes.shape == (total, 4),
        f"{total} scores need boxes of shape [{total}, 4], not {list(boxes.shape)}",
    )
    require(0 <= count <= limits.TABLE_ENTRIES, f"it cannot keep {count} boxes")
    return builder.emit(
        Suppress(rows, total, count, lowest_score, overlap), [boxes, scores], (rows, count), "int32"
    )


def _or_zero(builder: Builder, chosen: Value, values: Value, dtype: str | None = None) -> Value:
    """`values`, with zeros in the rows for which no box was chosen."""
    column = builder.reshape(chosen, (-1, *[1] * (values.rank - 1)))
    return builder.map(lambda i, e: where(i < 0, 0, e).astype(dtype or e.dtype), column, values)


def _count(builder: Builder, chosen: Value) -> Value:
    return builder.reduce("sum", builder.map(lambda i: where(i < 0, 0, 1), chosen), [0])


@builtin(
    "NON_MAX_SUPPRESSION_V4",
    "NON_MAX_SUPPRESSION_V5",
    inputs=(5, 6),
    outputs=(2, 3),
    types=("float32",),
)
def non_max_suppression(builder: Builder, node: Node) -> list[Value]:
    """Constant limits and no soft suppression. Boxes with equal scores may come in another order than LiteRT's."""
    boxes, scores, count, *limits_ = node.inputs
    overlap, lowest, *softness = (
        constant(value).astype(np.float32).reshape(()) for value in limits_
    )
    if any(softness):
        raise UnsupportedModelError("soft suppression is not supported; set its sigma to zero")
    require_rank(boxes, 2)
    first, second = builder.split(boxes, 1, (2, 2))
    corners = builder.concatenate(
        [builder.map(pick, first, second) for pick in (minimum, maximum)], 1
    )
    # This operator excludes a score at the threshold and suppresses an overlap at it, unlike the primitive.
    lowest, overlap = (
        np.nextafter(lowest, np.float32(np.inf)),
        np.nextafter(overlap, np.float32(-np.inf)),
    )
    chosen = _suppress(
        builder,
        corners,
        builder.reshape(scores, (1, -1)),
        integer(count),
        float(lowest),
        float(overlap),
    )
    chosen = builder.reshape(chosen, (-1,))
    kept_scores = [_or_zero(builder, chosen, builder.gather(scores, chosen))] if softness else []
    return [
        _or_zero(builder, chosen, chosen),
        *kept_scores,
        builder.reshape(_count(builder, chosen), ()),
    ]


def _decode_boxes(builder: Builder, node: Node) -> Value:
    """From offsets against each anchor's centre and size to corners, in float64 like LiteRT."""
    encodings, anchors = (dequantized(builder, node.input(i)) for i in (0, 2))
    require(
        encodings.rank == 3 and encodings.shape[0] == 1 and encodings.shape[2] >= 4,
        "its boxes must be [1, anchors, 4 or more]",
    )
    shift, growth = builder.split(builder.reshape(encodings, encodings.shape[1:]), 1, (2, 2))
    center, size = builder.split(builder.reshape(anchors, (encodings.shape[1], 4)), 1, (2, 2))
    units = [
        builder.constant([node.custom_options[f"{axis}_scale"] for axis in pair], "float32")
        for pair in ("yx", "hw")
    ]

    def moved(*elements: Element) -> Element:
        offset, unit, extent, origin = (element.astype("float64") for element in elements)
        return (offset / unit * extent + origin).astype("float32")

    def half_size(*elements: Element) -> Element:
        offset, unit, extent = (element.astype("float64") for element in elements)
        return ((offset / unit).call("exp") * 0.5 * extent).astype("float32")

    middle, half = (
        builder.map(moved, shift, units[0], size, center),
        builder.map(half_size, growth, units[1], size),
    )
    return builder.concatenate(
        [builder.map(Element.__sub__, middle, half), builder.map(Element.__add__, middle, half)], 1
    )


@converter(
    "TFLite_Detection_PostProcess",
    inputs=3,
    outputs=4,
    types=("float32", "uint8", "int8"),
    relay=False,
)
def detection_postprocess(builder: Builder, node: Node) -> list[Value]:
    options, boxes, predictions = (
        node.custom_options,
        _decode_boxes(builder, node),
        dequantized(builder, node.input(1)),
    )
    classes, wanted, per_box = (
        int(options[key]) for key in ("num_classes", "max_detections", "max_classes_per_detection")
    )
    thresholds = [float(np.float32(options[f"nms_{key}_threshold"])) for key in ("score", "iou")]
    require_rank(predictions, 3)
    require(
        min(classes, wanted, per_box) > 0 and 0 <= predictions.shape[2] - classes <= 1,
        "its class and detection counts do not fit its scores",
    )
    # A background class, if there is one, comes first.
    scores = builder.slice(
        builder.reshape(predictions, (boxes.shape[0], -1)), slice(None), slice(-classes, None)
    )
    if options.get("use_regular_nms"):
        per_class = min(int(options.get("detections_per_class", 100)), wanted)
        chosen, labels, best = _suppress_each_class(
            builder, boxes, scores, wanted, per_class, thresholds
        )
    else:
        ranked = top_k(builder, scores, min(per_box, classes))
        highest = builder.reshape(builder.slice(ranked[0], slice(None), slice(1)), (1, -1))
        chosen = builder.reshape(_suppress(builder, boxes, highest, wanted, *thresholds), (-1,))
        best, labels = (builder.gather(value, chosen) for value in ranked)
    corners = builder.broadcast_to(
        builder.reshape(builder.gather(boxes, chosen), (wanted, 1, 4)), (*best.shape, 4)
    )

    def table(values: Value) -> Value:
        """Rows past the last detection are zero, where LiteRT leaves them unwritten."""
        rows = _or_zero(builder, chosen, values, "float32")
        after = (
            [wanted * (per_box - 1), 0, 0]
            if options.get("use_regular_nms")
            else [0, per_box - rows.shape[1], 0]
        )
        return builder.reshape(
            builder.pad(rows, [0] * rows.rank, after[: rows.rank]),
            (1, wanted * per_box, *rows.shape[2:]),
        )

    return [
        table(corners),
        table(labels),
        table(best),
        builder.map(lambda n: n.astype("float32"), _count(builder, chosen)),
    ]


def _suppress_each_class(
    builder: Builder,
    boxes: Value,
    scores: Value,
    wanted: int,
    per_class: int,
    thresholds: list[float],
) -> tuple[Value, Value, Value]:
    """The best survivors over all classes: their boxes, then their classes and scores as columns."""
    total, classes = scores.shape
    require(per_class > 0, "detections_per_class must be positive")
    by_class = builder.transpose(scores, (1, 0))
    kept = _suppress(builder, boxes, by_class, per_class, *thresholds)
    flat = builder.map(Element.__add__, kept, builder.constant(positions(classes)[:, None] * total))
    kept_scores = builder.map(
        lambda i, s: where(i < 0, -np.inf, s),
        kept,
        builder.gather(builder.reshape(by_class, (-1,)), flat),
    )
    spare = max(wanted - kept.size, 0)
    best, order = top_k(
        builder, builder.pad(builder.reshape(kept_scores, (-1,)), [0], [spare], -np.inf), wanted
    )
    chosen = builder.gather(builder.pad(builder.reshape(kept, (-1,)), [0], [spare], -1), order)
    return (
        chosen,
        builder.reshape(builder.map(lambda i: i / per_class, order), (-1, 1)),
        builder.reshape(best, (-1, 1)),
    )
