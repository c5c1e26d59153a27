"""The passes, in their order."""

import functools
import itertools
from typing import Any

import tvm
from tvm import relax

from tvm_tflite_ext.bridge.lift import lift
from tvm_tflite_ext.bridge.relax_builder import constant_expr
from tvm_tflite_ext.ir.control import Control
from tvm_tflite_ext.ir.program import Foreign, Opaque, Program, Step
from tvm_tflite_ext.kernels import select
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.kernels.language import functions
from tvm_tflite_ext.passes import fuse
from tvm_tflite_ext.passes.graph import Uses
from tvm_tflite_ext.passes.padding import fold_padding

_REWRITES = (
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
    uses = Uses(program)
    uses.release([result for step in program.steps for result in step.results])
    for rewrite in _REWRITES:
        for step in program.steps:
            if uses.is_alive(step):
                rewrite(uses, step)
        uses.sweep()
    for step in program.steps:
        for body in step.bodies:
            optimize(body)
    return program


def static_program(module: Any) -> Program:
    """The main function as a program. It has an `Opaque` step wherever it needs TVM's VM."""
    program = optimize(lift(module, module["main"]))
    if not any(isinstance(step.primitive, Opaque | Foreign) for step in program.walk()):
        return program
    passes = relax.transform
    module = tvm.transform.Sequential([passes.LegalizeOps(), passes.DeadCodeElimination()])(module)
    program = optimize(lift(module, module["main"]))
    if any(isinstance(step.primitive, Opaque) for step in program.walk()):
        return program
    fusion = [
        passes.AnnotateTIROpPattern(),
        passes.FuseOps(),
        passes.FuseTIR(),
        passes.DeadCodeElimination(),
    ]
    module = tvm.transform.Sequential(fusion)(module)
    return optimize(lift(module, module["main"]))


def with_tuned_kernels(module: Any, isa: Isa, target: Any) -> Any:
    """The same module, in which fused and tuned kernels replace the portable bodies."""
    module = relax.transform.ToNonDataflow()(module)
    blocks, numbers = relax.BlockBuilder(module), itertools.count()

    def tuned(step: Step) -> Any:
        kernel, (result,) = select.build(step, isa), step.results
        arguments = [buffer for buffer in kernel.arguments if buffer is not result]
        callee = blocks.add_func(
            functions.compiled_for_relax(
                kernel, [*arguments, result], f"tflite_ext_kernel_{next(numbers)}", target
            ),
            "tuned",
        )
        exprs = [
            constant_expr(buffer.data)
            if buffer.expr is None and buffer.data is not None
            else buffer.expr
            for buffer in arguments
        ]
        return relax.call_tir(callee, exprs, result.expr.ty)

    for name, function in module.functions_items():
        if isinstance(function, relax.Function) and isinstance(function.body, relax.SeqExpr):
            steps = optimize(lift(module, function)).steps
            ours = {
                step.results[0].expr: step
                for step in steps
                if not isinstance(step.primitive, Opaque | Foreign | Control)
            }
            rewritten = [
                relax.BindingBlock(
                    [
                        relax.VarBinding(b.var, tuned(ours[b.var])) if b.var in ours else b
                        for b in block.bindings
                    ]
                )
                for block in function.body.blocks
            ]
            body = relax.SeqExpr(rewritten, function.body.body)
            blocks.update_func(
                name,
                relax.Function(
                    function.params, body, function.ret_ty, function.is_pure, function.attrs
                ),
            )
    passes = relax.transform
    return tvm.transform.Sequential(
        [passes.Normalize(), passes.ConvertToDataflow(), passes.DeadCodeElimination()]
    )(blocks.get())


def relax_pipeline(isa: Isa, target: Any) -> Any:
    @tvm.transform.module_pass(opt_level=0, name="TunedKernels")
    def run(module: Any, _: Any) -> Any:
        return relax.get_pipeline("default")(with_tuned_kernels(module, isa, target))

    return run
