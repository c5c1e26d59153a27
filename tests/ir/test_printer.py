import numpy as np
import pytest
from programs import Sketch, assert_prints, constant
from varying_programs import COUNT, N

from tvm_tflite_ext.ir.composite import saturate
from tvm_tflite_ext.ir.expressions import formula_lines
from tvm_tflite_ext.ir.formula import Formula, where
from tvm_tflite_ext.ir.printer import program_text
from tvm_tflite_ext.ir.program import Program, State


@pytest.mark.parametrize(
    ("function", "lines"),
    [
        (lambda x: (x + 0.1) * 2, ["(x + 0.1) * 2.0"]),
        (lambda x: where(x < 0, x.call("floor"), -0.0), ["select(x < 0.0, floor(x), -0.0)"]),
        (lambda x: (x + 1) * (x + 1), ["v0 = x + 1.0", "v0 * v0"]),
        (lambda x: saturate(x.astype("int32"), "int8"), ["saturate(int32(x), int8, 0, -128, 127)"]),
        (lambda x: x.view("int32").lookup(np.zeros(9)), ["lookup(bitcast(x, int32), float64[9])"]),
        (lambda x: x.clamp(0, None).clamp(None, 6), ["clamp(x, 0.0, 6.0)"]),
        (lambda x: x.clamp(0, 3).clamp(None, 6), ["clamp(clamp(x, 0.0, 3.0), None, 6.0)"]),
    ],
)
def test_formulas(function, lines):
    assert formula_lines(Formula.trace(function, ["float32"]), ["x"]) == lines


def test_geometry_accesses_and_bodies():
    body = Sketch("side")
    side = body.returns(body.view(body.input((8,)), (2, 3), (4, (0, 2, 1)), 1))
    f = Sketch()
    y = f.convolution(f.input((1, 4, 4, 1)), taps=3, source="CONV_2D#0")
    main = f.returns(*f.branch(f.input((), "bool"), side, side, y), constant(7, "int8"))
    expected = """
        function main(x0: float32[1,4,4,1], x1: bool[]):
          # CONV_2D#0
          c0: float32[2,3,3,1] = constant
          c1: float32[2] = constant [0.0, 0.0]
          t0: float32[1,2,2,2] = convolution(x0, c0, c1)
              batch=1 y=(4->2,taps=3) x=(4->2,taps=3) channels=1 filters=2 groups=1
          t1: float32[2,3] = branch(x1, t0)
              bodies=side,side
          c2: int8[] = constant [7]
          return t1, c2

        function side(x0: float32[8]):
          t0: float32[2,3] = map(x0)
              over [2,3]: x0[4*i0 + table(i1) + 1]
          return t0
    """
    assert_prints(main, expected)


def test_symbols_and_guards():
    f = Sketch()
    x, number, status = f.input((1, N + 2, 3, 1)), f.input((), "int32"), f.input((), "int32")
    y = f.convolution(x, taps=3, bias=[0])
    count = f.set_size(COUNT, number, "no count\n")
    f.expect(count - N + 1, "too many", [status])
    expected = """
        symbol n in 1..5
        symbol count in 0..6 (tensors up to 9999)

        function main(x0: float32[1,n+2,3,1], x1: int32[], x2: int32[]):
          c0: float32[1,3,3,1] = constant
          c1: float32[1] = constant [0.0]
          t0: float32[1,n,1,1] = convolution(x0, c0, c1)
              batch=1 y=(n+2->n,taps=3) x=(3->1,taps=3) channels=1 filters=1 groups=1
          count = x1
              or fail with 'no count\\n'
          expect count + 1 <= n
              or fail with x2 or 'too many'
          t1: float32[2,count] = map(t0)
              over [2,count]: t0[(-count + n)*i0 + i1]
          return t1
    """
    assert_prints(f.returns(f.view(y, (2, count), (N - count, 1))), expected)


def test_a_files_text_stays_on_its_line():
    text = "a\n\x1b[2J\u2028"
    f = Sketch(text)
    new = f.map(lambda x: -x, f.state(text, ()), source=text)
    functions = [f.returns(**{text: new}), Sketch(text).returns()]
    printed = program_text(Program(functions, [State(text, np.zeros((), np.float32))]))
    assert printed.splitlines() == [
        r"state 'a\n\x1b[2J\u2028': float32[]",
        "",
        "function a___2J_():",
        r"  s0: float32[] = state 'a\n\x1b[2J\u2028'",
        r"  # a\n\x1b[2J\u2028",
        "  t0: float32[] = map(s0)",
        "      over []: s0 * -1.0",
        r"  state 'a\n\x1b[2J\u2028' = t0",
        "  return",
        "",
        "function a___2J_.1():",
        "  return",
    ]


def test_long_lists_and_deep_formulas_fit_the_page():
    def deep(x):
        for _ in range(2000):
            x = x * 3 + 1
        return x

    f = Sketch()
    whole = f.concatenate(*(f.input((1, 2)) for _ in range(30)))
    printed = program_text(Program([f.returns(f.map(deep, whole))]))
    assert max(map(len, printed.splitlines())) <= 100
