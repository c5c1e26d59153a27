from dataclasses import replace

import numpy as np
import pytest
from programs import Sketch, constant
from varying_programs import COUNT, M, N

from tvm_tflite_ext.base.self_check import InvariantError
from tvm_tflite_ext.base.sizes import size_of
from tvm_tflite_ext.ir.access import Access
from tvm_tflite_ext.ir.primitives import Gather, Map
from tvm_tflite_ext.ir.program import Buffer, Program, State
from tvm_tflite_ext.ir.verifier import verify_program


def identity(*shapes):
    f = Sketch("body")
    return f.returns(*map(f.input, shapes))


def changed(f, **fields):
    vars(f.function.steps[-1]).update(fields)


def writes_twice(f, x):
    f.map(lambda a: -a, x)
    changed(f, results=[x])


def writes_a_constant(f, x):
    f.map(lambda a: -a, x)
    changed(f, results=[constant([0] * 4)])


def misreads_a_type(f, x):
    f.map(lambda a: -a, x)
    changed(f, operands=[f.input((4,), "int32")])


def lacks_a_bias(f, x):
    f.convolution(f.input((1, 2, 2, 1)))
    f.function.steps[-1].operands.pop()


def with_epilogue(epilogue):
    def build(f, x):
        f.sum_rows(f.input((4, 2)))
        changed(f, epilogue=epilogue)

    return build


def sets_a_symbol_late(f, x):
    f.view(x, (size_of(COUNT),), (0,))
    f.set_size(COUNT, constant(1, "int32"))


REVERSED = replace(Map.copy((4, 1), "float32"), accesses=(Access((-1, 1), 3),))
FLAG = constant(True, "bool")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda f, x: f.map(lambda a: -a, Buffer((4,), "float32")), "read before it is written"),
        (lambda f, x: f.returns(Buffer((4,), "float32")), "read before it is written"),
        (writes_twice, "defined twice"),
        (writes_a_constant, "a constant is written"),
        (lambda f, x: f.returns(Buffer((4,), "int8", np.zeros(4))), "data has another size"),
        (lambda f, x: f.view(x, (4,), (1,), 1), "reads 1 to 4 of 4"),
        (lambda f, x: f.view(x, (4,), (-1,), 2), "reads -1 to 2 of 4"),
        (lambda f, x: f.view(x, (2,), ((0, 4),)), "reads 0 to 4 of 4"),
        (lambda f, x: f.view(x, (2,), ((0, 1, 3),)), "an offset for each position"),
        (lambda f, x: f.view(x, (2, 2), (1,)), "a stride for each axis"),
        (lambda f, x: f.view(f.input((N,)), (N,), (1,), 1), "reads 1 to n of n"),
        (lambda f, x: f.step(Map.copy((N,), "float32"), [x], (N + 1,)), r"must be \(n float32\)"),
        (lambda f, x: f.set_size(COUNT, x), r"the operands must be \(1 int32\)"),
        (lambda f, x: f.expect(N - M, status=[x]), r"the operands must be \(1 int32\)"),
        (sets_a_symbol_late, "count is set after it is used"),
        (misreads_a_type, "input 0 is float32, its operand int32"),
        (lambda f, x: f.step(Map.copy((4,), "float32"), [x], (5,)), r"must be \(4 float32\), not"),
        (lambda f, x: f.step(Gather(1, 4, 1, 4), [x, x], (4,)), r"must be \(4 float32, 4 int32\)"),
        (lacks_a_bias, r"step 0 \(convolution .* the operands must be"),
        (with_epilogue(Map.copy((4,), "float32")), "not on its grid"),
        (with_epilogue(REVERSED), "reorders"),
        (with_epilogue(Map.copy((4, 1), "int32")), "input 0 is int32"),
        (lambda f, x: f.branch(x, identity(), identity()), r"the condition must be \(1 bool\)"),
        (lambda f, x: f.branch(FLAG, identity((4,)), identity((3,)), x), "the inputs of 'body'"),
        (lambda f, x: f.loop(identity((4,)), identity((4,)), x), "the outputs of 'body'"),
        (lambda f, x: f.scan(identity((2,)), x), r"inputs of 'body' must be \(1 float32\)"),
        (lambda f, x: f.state("b", (4,)), "'b' is not declared"),
        (lambda f, x: f.returns(a=f.input((3,))), r"the state 'a' must be \(4 float32\)"),
    ],
)
def test_a_broken_rule_is_named(build, message):
    f = Sketch()
    program = Program([f.function], [State("a", np.zeros(4, np.float32))])
    x = f.input((4,))
    verify_program(program)
    build(f, x)
    with pytest.raises(InvariantError, match=message):
        verify_program(program)


def test_sizes_that_a_guard_can_make_equal_agree():
    f = Sketch()
    a, b = f.input((N,)), f.input((M,))
    f.expect(N - M)
    verify_program(Program([f.returns(f.map(lambda x, y: x + y, a, b))]))
