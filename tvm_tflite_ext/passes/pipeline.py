"""The passes, in their order."""

import functools

from tvm_tflite_ext.ir.program import Function, Program, with_bodies
from tvm_tflite_ext.passes import fuse
from tvm_tflite_ext.passes.bias import fold_bias
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.padding import fold_padding

_REWRITES = (
    fold_bias,
    # Wide intermediate values disappear into their own kernels before a neighbouring map can draw them away.
    functools.partial(fuse.absorb_map, own_only=True),
    functools.partial(fuse.absorb_prologue, widening_only=True),
    fuse.fuse_maps,
    fuse.tabulate,
    fuse.absorb_map,
    fuse.absorb_prologue,
    fold_padding,
)


def optimize(program: Program) -> Program:
    """Rewrites the program in place, and returns it."""
    for function in with_bodies(program.functions):
        _run_passes(function)
    return program


def optimize_function(function: Function) -> Function:
    """Rewrites the function and its bodies in place, and returns it."""
    for each in with_bodies([function]):
        _run_passes(each)
    return function


def _run_passes(function: Function) -> None:
    uses = Uses(function)
    uses.release([result for step in function.steps for result in step.results])
    for rewrite in _REWRITES:
        for step in function.steps:
            if uses.is_alive(step):
                rewrite(uses, step)
        uses.sweep()
