"""The primitives whose results come in an order. Each has one kernel, for every target."""

from collections.abc import Callable

from tvm_tflite_ext.ir import primitives
from tvm_tflite_ext.kernels.families import movement, ranking, searching, suppression

ORDERED: dict[type, Callable[..., None]] = {
    primitives.Scatter: movement.scatter,
    primitives.TopK: ranking.top_k,
    primitives.PartialSort: ranking.top_k,
    primitives.Suppress: suppression.suppress,
    primitives.SoftSuppress: suppression.suppress_softly,
    primitives.Compact: searching.compact,
    primitives.FirstEqual: searching.first_equal,
}
