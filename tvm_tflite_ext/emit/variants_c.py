"""The CPUs that a library has kernels for, as C in the terms of c/variants.h."""

from tvm_tflite_ext.emit.c_syntax import block, braces, literal, table
from tvm_tflite_ext.emit.interface import Variant, Wiring
from tvm_tflite_ext.ir.packing import Packing
from tvm_tflite_ext.plan.plan import Repack


def definitions(wiring: Wiring) -> str:
    """Defines `variants`."""
    sections, rows = [], []
    for number, variant in enumerate(wiring.variants):
        check, repacks = f"missing_feature_{number}", "0"
        sections.append(block(f"MISSING_FEATURE({check})", [*_needs(variant), "return 0;"]))
        if len(wiring.variants) > 1:
            repacks = f"repacks_{number}"
            jobs = map(_repack_row, variant.plan.repacks)
            sections.append(table(f"struct repack {repacks}", jobs, end="{0}"))
        rows.append(braces([literal(variant.instruction_set), check, repacks]) + ",")
    sections.append(block("static const struct variant variants[VARIANT_COUNT] =", rows, "};"))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _needs(variant: Variant) -> list[str]:
    if not variant.target.system.has_threads:
        return []
    return [
        f"NEEDS({literal(name)}, {feature.word}, {feature.bit})"
        for name, feature in variant.target.checked_features.items()
    ]


def _repack_row(job: Repack) -> str:
    packings = map(_packing_fields, (job.target_packing, job.source_packing))
    return braces([job.target.offset, job.target.size, job.source.offset, *packings])


def _packing_fields(packing: Packing) -> str:
    return braces(packing._replace(dtype=packing.dtype.upper()))
