"""Computing once what several steps compute alike, such as a quantized input of several layers."""

from tvm_tflite_ext.ir.primitives import ReadState, WriteState
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import Uses


def merge_repeats(uses: Uses, step: Step) -> None:
    """This follows the fusions, which a second reader would prevent."""
    has_effects = step.is_guard or isinstance(step.primitive, ReadState | WriteState)
    if has_effects or step.bodies:
        return
    reads = tuple(buffer.identity for buffer in step.reads)
    results = tuple((buffer.size, buffer.dtype) for buffer in step.results)
    first = uses.seen.setdefault((step.computation, reads, results), step)
    if first is not step and all(result in uses.writer for result in first.results):
        for repeated, result in zip(step.results, first.results, strict=True):
            uses.redirect(repeated, result)
