"""The passes, in their order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.program import Program, Step, with_bodies
from tvm_tflite_ext.ir.verifier import verify_program
from tvm_tflite_ext.passes.attention import absorb_transpose, fuse_attention
from tvm_tflite_ext.passes.bias import fold_bias, fold_rescaling
from tvm_tflite_ext.passes.carried import drop_unused_carried, keep_symbols
from tvm_tflite_ext.passes.counted_loops import scan_counted_loops
from tvm_tflite_ext.passes.dead_channels import drop_dead_channels
from tvm_tflite_ext.passes.epilogues import absorb_epilogue, absorb_own_epilogue
from tvm_tflite_ext.passes.equal_layers import equalize_layers
from tvm_tflite_ext.passes.gathers import absorb_gathers
from tvm_tflite_ext.passes.graph import NotFusedError, Uses
from tvm_tflite_ext.passes.half_caches import halve_caches
from tvm_tflite_ext.passes.half_precision import attend_in_shorts, multiply_in_halves
from tvm_tflite_ext.passes.hoisting import hoist_layers
from tvm_tflite_ext.passes.integer_rescaling import rescale_in_integers
from tvm_tflite_ext.passes.maps import fuse_maps
from tvm_tflite_ext.passes.padding import fold_padding
from tvm_tflite_ext.passes.prologues import absorb_prologue, absorb_widening_prologue
from tvm_tflite_ext.passes.quotients import quantize_by_products
from tvm_tflite_ext.passes.repeats import merge_repeats
from tvm_tflite_ext.passes.signs import make_unsigned
from tvm_tflite_ext.passes.single_rows import sum_along_terms
from tvm_tflite_ext.passes.softmax import expand_softmax
from tvm_tflite_ext.passes.strips import run_in_strips
from tvm_tflite_ext.passes.tables import tabulate
from tvm_tflite_ext.passes.wide_inputs import split_into_bytes

Condition = Callable[[Machine], bool]


class Pass(NamedTuple):
    """`run` rewrites a program in place, for the machines that `when` accepts."""

    name: str
    run: Callable[[Program, Machine], None]
    when: Condition


def _always(_: Machine) -> bool:
    return True


def on_program(rewrite: Callable[[Program], None], when: Condition = _always) -> Pass:
    return Pass(rewrite.__name__, lambda program, _: rewrite(program), when)


def each_step(rewrite: Callable[[Uses, Step], None], when: Condition = _always) -> Pass:
    """The rewrite is shown each live step in order. Steps that nobody needs are then dropped."""

    def run(program: Program, machine: Machine) -> None:
        for function in with_bodies(program.functions):
            uses = Uses(function, machine)
            for step in filter(uses.is_alive, function.steps):
                try:
                    rewrite(uses, step)
                except NotFusedError as reason:
                    function.unfused[step] = str(reason)
            uses.sweep()

    return Pass(rewrite.__name__, run, when)


def drop_unused(uses: Uses, step: Step) -> None:
    uses.release(step.results)


PIPELINE = (
    on_program(keep_symbols),
    on_program(hoist_layers, when=lambda machine: not machine.saves_memory),
    on_program(scan_counted_loops),
    on_program(drop_unused_carried),
    each_step(drop_unused),
    # These make one primitive of a layer's standard operators, as all later passes expect.
    each_step(fold_bias),
    each_step(fold_rescaling),
    each_step(rescale_in_integers, when=lambda machine: not machine.has_fast_doubles),
    each_step(split_into_bytes),
    # Wide intermediate values vanish into their own kernels before a neighbour can draw them away.
    each_step(absorb_own_epilogue),
    each_step(absorb_widening_prologue),
    each_step(fuse_maps),
    # Again, where a user's change of layout had put transposes in between.
    each_step(fold_bias),
    each_step(fold_rescaling),
    # A layer keeps its channels once it is in halves.
    each_step(drop_dead_channels, when=lambda machine: machine.multiplies_halves),
    each_step(multiply_in_halves, when=lambda machine: machine.multiplies_halves),
    each_step(fuse_attention),
    each_step(absorb_transpose),
    Pass("halve_caches", halve_caches, lambda machine: machine.stores_halves),
    # A softmax stays whole until attention has had its turn. Its maps then fuse like any others.
    each_step(expand_softmax),
    each_step(sum_along_terms),
    each_step(fuse_maps),
    each_step(attend_in_shorts),
    each_step(tabulate),
    each_step(absorb_epilogue),
    each_step(absorb_prologue),
    each_step(fold_padding),
    each_step(absorb_gathers),
    each_step(merge_repeats),
    each_step(drop_dead_channels),
    each_step(make_unsigned, when=lambda machine: machine.multiplies_unsigned),
    each_step(quantize_by_products, when=lambda machine: machine.fuses_products),
    on_program(run_in_strips, when=lambda machine: machine.saves_memory),
    on_program(equalize_layers, when=lambda machine: not machine.saves_memory),
)


def optimize(program: Program, machine: Machine, passes: Sequence[Pass] = PIPELINE) -> Program:
    """Rewrites the program in place, and returns it."""
    _check(program, "before the passes")
    for name, run, when in passes:
        if when(machine):
            run(program, machine)
            _check(program, f"after {name}")
    for step in program.walk():
        step.check_capacity()
    return program


def _check(program: Program, when: str) -> None:
    if self_check.is_on():
        with self_check.located(when):
            verify_program(program)
