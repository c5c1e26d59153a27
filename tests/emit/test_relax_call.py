import numpy as np
import tvm
from programs import Sketch, constant, interpret, random_array
from tvm import relax

from tvm_tflite_ext import stages
from tvm_tflite_ext.emit.relax_call import relax_call
from tvm_tflite_ext.targets.target import resolve


def several_kernels():
    f = Sketch()
    x = f.input((5, 40))
    sums = f.sum_rows(f.map(lambda a, b: a * b, x, constant(np.arange(40))))
    return f.returns(f.map(lambda a: a + 1, sums), x, constant([1, 2]), sums, sums)


def one_kernel_without_weights():
    f = Sketch()
    return f.returns(f.map(lambda a: a < 0, f.input((5, 40))))


def no_kernel():
    f = Sketch()
    f.input((5, 40))
    return f.returns(constant([]))


def test_calls_in_one_module_compute_what_their_functions_do():
    target = resolve("native")
    isa = stages.instruction_set(target)
    functions = [several_kernels(), one_kernel_without_weights(), no_kernel()]
    blocks, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType((5, 40), "float32"))
    with blocks.function("main", [x]):
        results = []
        for number, function in enumerate(functions):
            callee, (weights,), _ = relax_call(function, isa, target.tvm, f"call_{number}")
            types = [relax.TensorType(buffer.shape, buffer.dtype) for buffer in function.outputs]
            name = blocks.add_func(callee, f"call_{number}")
            call = blocks.emit(relax.call_tir(name, [x, relax.const(weights)], types))
            results += [call[i] for i in range(len(types))] if len(types) > 1 else [call]
        blocks.emit_func_output(relax.Tuple(results))

    machine = relax.VirtualMachine(tvm.compile(blocks.get(), target.tvm), tvm.cpu())
    array = random_array(np.random.default_rng(0), functions[0].inputs[0])
    found = machine["main"](tvm.runtime.tensor(array.reshape(5, 40)))
    wanted = [output for function in functions for output in interpret(function, [array])]
    for tensor, output in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(tensor.numpy().reshape(-1), output)
