"""A library's C source, which joins its plans and its interface to the fixed files in c/."""

from tvm_tflite_ext.emit import exports, interface_c, plan_c, variants_c
from tvm_tflite_ext.emit.c_syntax import fill, literal
from tvm_tflite_ext.emit.interface import Wiring


def source(wiring: Wiring) -> str:
    plans = wiring.plans
    aliases = [f'ALIAS({name}, "_{wiring.fingerprint:08X}");' for name in exports.functions(wiring)]
    return fill(
        "model.c.in",
        weights_hash=wiring.plan.weights.digest,
        scratch=max(plan.scratch_bytes for plan in plans),
        variant_count=len(plans),
        repacked_bytes=max(plan.repacked_bytes for plan in plans),
        sizes_vary=int(plan_c.sizes_vary(wiring.plan)),
        history_offset=wiring.history_offset,
        history_bytes=wiring.history_bytes,
        marks_offset=wiring.marks_offset,
        plans=plan_c.definitions(plans),
        variants=variants_c.definitions(wiring),
        messages="".join(f"\n  {literal(message)}," for message in wiring.plan.messages),
        interface="" if wiring.is_minimal else interface_c.definitions(wiring),
        aliases="\n".join(aliases),
    )
