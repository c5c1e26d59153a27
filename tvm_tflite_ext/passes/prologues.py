"""Making a map the prologue of the reduction that alone reads it."""

import dataclasses

from tvm_tflite_ext.ir.primitives import Map, Reduce
from tvm_tflite_ext.ir.program import Step
from tvm_tflite_ext.passes.graph import NotFusedError, Uses, merged_sources


def absorb_prologue(uses: Uses, step: Step) -> None:
    reduction = step.primitive
    if not isinstance(reduction, Reduce) or step.prologue:
        return
    terms = step.operands[0]
    producer = uses.writer.get(terms)
    if producer is None or not isinstance(producer.primitive, Map):
        return
    if uses.only_reader(terms) is not step or terms in step.extras:
        raise NotFusedError("the result of the map before it is wanted elsewhere too")
    prologue = producer.primitive.regrouped(reduction.shape)
    if prologue is None:
        raise NotFusedError("the map before it reads its operands in another order")
    fused = dataclasses.replace(step, prologue=prologue, operands=producer.operands)
    fused.sources = merged_sources(producer, step)
    uses.replace(step, fused)


def absorb_widening_prologue(uses: Uses, step: Step) -> None:
    """Only where the map's result takes more memory than its first operand."""
    if not isinstance(step.primitive, Reduce) or step.prologue:
        return
    terms = step.operands[0]
    producer = uses.writer.get(terms)
    if producer and producer.operands and terms.bytes > producer.operands[0].bytes:
        absorb_prologue(uses, step)
