"""Reductions over an axis whose size is known only at run time, and so may be zero.

TVM sets a reduction's starting value in the first round of its loop. With no round, the result
would be whatever the memory held.
"""

import tvm_ffi
from tvm import relax, s_tir, tirx

from tvm_tflite_ext.bridge.tvm_types import Function, Module


def legalize(module: Module) -> Module:
    """TVM's legalization, with each such reduction started before its loops."""
    module = relax.backend.DispatchSortScan()(module)  # TVM's pipelines do this first too.
    module = relax.transform.LegalizeOps()(module)
    for name, function in module.functions_items():
        if isinstance(function, tirx.PrimFunc):
            module[name] = _started_early(function)
    return module


def _started_early(function: Function) -> Function:
    blocks: list[s_tir.SBlock] = []
    tvm_ffi.structural_walk(function.body, (s_tir.SBlock, blocks.append))
    names = [block.name_hint for block in blocks if _may_reduce_nothing(block)]
    if not names:
        return function
    schedule = s_tir.Schedule(function)
    for name in names:
        block = schedule.get_sblock(name)
        outermost = schedule.get_loops(block)[0]
        schedule.decompose_reduction(block, outermost)
    return schedule.mod["main"].without_attr("global_symbol")


def _may_reduce_nothing(block: s_tir.SBlock) -> bool:
    reduced = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.CommReduce]
    has_run_time_size = any(not isinstance(axis.dom.extent, tirx.IntImm) for axis in reduced)
    return block.init is not None and has_run_time_size
