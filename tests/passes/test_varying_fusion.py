"""Sizes that vary are fused as fixed ones are, and guards stay where they are."""

import pytest
from programs import Sketch, assert_prints, constant
from rewriting import optimize_function
from varying_programs import COUNT, M, N

from tvm_tflite_ext.base.sizes import product
from tvm_tflite_ext.ir.primitives import Gather, Pad


def add(a, b):
    return a + b


def bias(f, n, m):
    return f.map(add, f.convolution(f.input((n, m, 3, 2))), constant([1, 2]))


def residual(f, n, m):
    x = f.input((1, n, m, 2))
    return f.map(lambda a: a.clamp(0, None), f.map(add, f.convolution(x), x))


def gate_per_image(f, n, m):
    return f.map(lambda a, b: a * b, f.convolution(f.input((n, m, m, 2))), f.input((n, 1, 1, 2)))


def padding(f, n, m):
    pad = Pad((1, n, m, 1), (0, n % 2, 1, 0), (0, 2, 1, 0), 0)
    return f.convolution(f.step(pad, [f.input(pad.shape)], pad.padded_shape), taps=3)


def centred_sum(f, n, m):
    differences = f.map(lambda a, b: a - b, f.input((n, m)), f.input((n, 1)))
    return f.map(lambda a: a * a, f.sum_rows(differences))


def split_into_heads(f, n, m):
    scaled = f.map(lambda a, b: a * b, f.input((m * n, 8)), f.input((8,)))
    by_head = f.view(scaled, (m, 2, n, 4), (8 * n, 4, 8, 1))
    return f.view(by_head, (2 * m, 4, n), (4 * n, 1, 4))


def two_transposes(f, n, m):
    turned = f.view(f.map(abs, f.input((n, m, 3))), (3, n, m), (1, 3 * m, 3))
    return f.view(turned, (m, 3, n), (1, n * m, m))


def last_row(f, n, m):
    return f.view(f.map(add, f.input((m, n, 4)), f.input((n, 1))), (m, 4), (4 * n, 1), 4 * n - 4)


LAYERS = [bias, residual, gate_per_image, padding, centred_sum]
MAPS = [split_into_heads, two_transposes, last_row]


def outline(build, n, m):
    f = Sketch()
    steps = optimize_function(f.returns(build(f, n, m))).steps
    return [(step.primitive.label, bool(step.prologue), bool(step.epilogue)) for step in steps]


@pytest.mark.parametrize("build", LAYERS + MAPS)
def test_a_range_fuses_as_its_bound_does(build):
    ranged = outline(build, N, M + 1)
    assert ranged == outline(build, 5, 4)
    assert len(ranged) == 1


def test_guards_and_what_they_read_stay_and_nothing_passes_them_backwards():
    f = Sketch()
    x = f.map(abs, f.input((N + 1,)))
    count = f.set_size(COUNT, f.map(lambda number: number + 1, f.input((), "int32")))
    f.expect(count - N)
    steps = optimize_function(f.returns(f.view(x, (count,), (1,)))).steps
    assert [step.primitive.label for step in steps] == ["map", "setsize", "expect", "map"]
    assert steps[-1].operands == f.function.inputs[:1]


def gathered(f, x, indices, axis):
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    gather = Gather(product(before), x.shape[axis], product(after), indices.size)
    return f.step(gather, [x, indices], (*before, indices.size, *after))


def test_gathers_of_gathers_move_into_the_map_that_reads_them():
    f = Sketch()
    x, columns = f.input((N, N, 8)), f.input((M,), "int32")
    strip = gathered(f, x, columns, 1)
    upper, lower = (gathered(f, strip, f.input((3,), "int32"), 0) for _ in range(2))
    expected = """
        symbol n in 1..5
        symbol m in 0..3

        function main(x0: float32[n,n,8], x1: int32[m], x2: int32[3], x3: int32[3]):
          t0: float32[3,m,8] = map(x0, x0, x2, x1, x3)
              over [3,m,8]: x0[8*n*x2[i0] + 8*x1[i1] + i2] + x0[8*n*x3[i0] + 8*x1[i1] + i2]
          return t0
    """
    assert_prints(optimize_function(f.returns(f.map(add, upper, lower))), expected)


@pytest.mark.parametrize(
    ("shape", "count", "is_output"),
    [
        pytest.param((M, 8), N, False, id="nothing to pick"),
        pytest.param((4, 1), N, False, id="an index for each lane"),
        pytest.param((4, 8), N, True, id="read twice"),
        pytest.param((4, 8), 5, False, id="fixed"),
    ],
)
def test_other_gathers_stay(shape, count, is_output):
    f = Sketch()
    rows = gathered(f, f.input(shape), f.input((count,), "int32"), 0)
    outputs = [f.map(abs, rows), rows] if is_output else [f.map(abs, rows)]
    assert len(optimize_function(f.returns(*outputs)).steps) == 2
