"""Computing once what several steps compute alike, such as a quantized input of several layers."""

from tvm_tflite_ext.ir.primitives import Map
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses

# A larger copy is made again, since keeping it would cost more memory than it saves time. A
# transpose, such as that of the mask which all layers of a decoder share, is too slow for that.
_MOST_KEPT_BYTES = 1 << 20


def merge_repeats(uses: Uses, step: Step) -> None:
    """This follows the fusions, which a second reader would prevent."""
    if step.is_guard or step.bodies or _is_large_copy(step):
        return
    reads = tuple(buffer.identity for buffer in step.reads)
    results = tuple((buffer.size, buffer.dtype) for buffer in step.results)
    first = uses.seen.setdefault((step.computation, reads, results), step)
    if first is not step and all(result in uses.writer for result in first.results):
        for repeated, result in zip(step.results, first.results, strict=True):
            uses.redirect(repeated, result)


def _is_large_copy(step: Step) -> bool:
    function = step.primitive
    if not isinstance(function, Map) or not function.formula.is_copy:
        return False
    is_transpose = any(access.is_transposed for access in function.accesses)
    return step.results[0].bytes > _MOST_KEPT_BYTES and not is_transpose
