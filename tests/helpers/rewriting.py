"""Running passes on one function."""

from tvm_tflite_ext.ir.machine import Machine
from tvm_tflite_ext.ir.program import Program
from tvm_tflite_ext.passes.pipeline import drop_unused, each_step, optimize

SCALAR = Machine(lanes=1)


def optimize_function(function):
    optimize(Program([function]), SCALAR)
    return function


def run_passes(function, rewrites):
    optimize(Program([function]), SCALAR, [each_step(each) for each in (drop_unused, *rewrites)])
