"""A library's C source, which joins a plan and an interface to the fixed files in c/."""

import hashlib

from tvm_tflite_ext.emit import interface_c, plan_c
from tvm_tflite_ext.emit.c_syntax import fill, literal
from tvm_tflite_ext.emit.interface import Wiring


def source(wiring: Wiring) -> str:
    plan = wiring.plan
    needs = [
        f"NEEDS({literal(name)}, {feature.word}, {feature.bit})"
        for name, feature in wiring.target.checked_features.items()
    ]
    weights_hash = hashlib.sha256()
    for piece in plan.weights.pieces:
        weights_hash.update(piece)
    return fill(
        "model.c.in",
        weights_hash=weights_hash.hexdigest(),
        scratch=plan.scratch_bytes,
        features=" ".join(needs),
        sizes_vary=int(plan_c.sizes_vary(plan)),
        history_offset=wiring.history_offset,
        history_bytes=wiring.history_bytes,
        marks_offset=wiring.marks_offset,
        plan=plan_c.definitions(plan),
        messages="".join(f"\n  {literal(message)}," for message in plan.messages),
        interface="" if wiring.is_minimal else interface_c.definitions(wiring),
    )
