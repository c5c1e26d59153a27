"""From a Relax module to a fused program, or to a module with our kernels."""

import itertools
from typing import Any

import tvm
from tvm import relax

from tvm_tflite_ext.bridge.lift import Opaque, lift
from tvm_tflite_ext.bridge.relax_builder import constant_expr
from tvm_tflite_ext.emit.relax_call import relax_call
from tvm_tflite_ext.ir.control import Control
from tvm_tflite_ext.ir.program import Buffer, Foreign, Function, Program, State, Step
from tvm_tflite_ext.kernels.isa.base import Isa
from tvm_tflite_ext.passes.pipeline import optimize, optimize_function


def _main_program(module: Any, states: list[State]) -> tuple[Program, dict[str, Any]]:
    main = lift(module, "main", {})
    for state in reversed(states):
        main.state_reads[state.key] = main.inputs.pop()
        main.state_writes[state.key] = main.outputs.pop()
    by_name = {name.name_hint: function for name, function in module.functions_items()}
    return optimize(Program([main], states)), by_name


def static_program(module: Any, states: list[State]) -> tuple[Program, dict[str, Any]]:
    """The program and its foreign functions. It has an `Opaque` step where it needs TVM's VM."""
    program, foreign = _main_program(module, states)
    if not any(isinstance(step.primitive, Opaque | Foreign) for step in program.walk()):
        return program, foreign
    passes = relax.transform
    module = tvm.transform.Sequential([passes.LegalizeOps(), passes.DeadCodeElimination()])(module)
    program, foreign = _main_program(module, states)
    if any(isinstance(step.primitive, Opaque) for step in program.walk()):
        return program, foreign
    fusion = [
        passes.AnnotateTIROpPattern(),
        passes.FuseOps(),
        passes.FuseTIR(),
        passes.DeadCodeElimination(),
    ]
    module = tvm.transform.Sequential(fusion)(module)
    return _main_program(module, states)


def with_tuned_kernels(module: Any, isa: Isa, target: Any) -> Any:
    """The same module, in which fused and tuned kernels replace the portable bodies."""
    module = relax.transform.ToNonDataflow()(module)
    blocks, numbers = relax.BlockBuilder(module), itertools.count()
    held: dict[Buffer, Any] = {}

    def tuned(step: Step) -> Any:
        (result,) = step.results
        inputs = [buffer for buffer in dict.fromkeys(step.reads) if buffer.data is None]
        alone = Function("step", inputs, [result], [step])
        function, weights = relax_call(alone, isa, target, f"tflite_ext_{next(numbers)}")
        callee = blocks.add_func(function, "tuned")
        exprs = [*(held[buffer] for buffer in inputs), constant_expr(weights)]
        return relax.call_tir(callee, exprs, held[result].ty)

    for name, function in module.functions_items():
        if isinstance(function, relax.Function) and isinstance(function.body, relax.SeqExpr):
            steps = optimize_function(lift(module, name.name_hint, held)).steps
            ours = {
                held[step.results[0]]: step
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
