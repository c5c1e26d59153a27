"""The light kernels on sizes that vary, against NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import tvm
from instruction_sets import picked_for
from lone_kernels import LoneKernels
from numpy.lib.stride_tricks import sliding_window_view

from tvm_tflite_ext.base.sizes import evaluate, symbol, symbols_in
from tvm_tflite_ext.ir.access import Access, broadcast_access, dense_strides
from tvm_tflite_ext.ir.formula import Formula
from tvm_tflite_ext.ir.primitives import (
    Concatenate,
    Expect,
    Gather,
    Map,
    Pad,
    Pool,
    Positions,
    Reduce,
    Scatter,
    SetSize,
    Sizes,
    Sweep,
    neutral_value,
)
from tvm_tflite_ext.ir.program import Buffer, Step
from tvm_tflite_ext.kernels.isa import table
from tvm_tflite_ext.kernels.portable.relax import portable_body

F32, I8, I32 = "float32", "int8", "int32"
N, M, LONG = symbol("n", 0, 300), symbol("m", 0, 5), symbol("long", 0, 9000)
# Around the edges of vectors, of unrolled blocks and of tasks.
TRIED = {
    "n": (0, 1, 2, 3, 4, 7, 15, 16, 17, 31, 63, 64, 65, 127, 255, 256, 257, 300),
    "m": (0, 1, 2, 5),
    "long": (0, 1, 63, 4095, 4096, 4097, 8191, 8192, 9000),
}
# Whole numbers, so that floats are exact. As indices, some are out of range.
LOWEST, HIGHEST = -2, 7


class Case(NamedTuple):
    step: Step
    reference: object  # Takes the operands as arrays, and gives the result.


def case(primitive, shapes, result, reference, dtype=F32, indices=None):
    """Operand number `indices` is int32."""
    operands = [Buffer(x, I32 if i == indices else dtype) for i, x in enumerate(shapes)]
    return Case(Step(primitive, operands, [Buffer(result, dtype)]), reference)


def addition(shape, other, dtype=F32):
    accesses = (broadcast_access(shape, shape), broadcast_access(other, shape))
    adding = Map(shape, Formula.trace(lambda a, b: a + b, [dtype, dtype]), accesses)
    return case(adding, [shape, other], shape, np.add, dtype)


def view(source, shape, access, reference, dtype=F32):
    copying = Map(shape, Formula.trace(lambda x: x, [dtype]), (access,))
    return case(copying, [source], shape, reference, dtype)


def transpose(source, axes, dtype=F32):
    shape = tuple(source[axis] for axis in axes)
    access = Access(tuple(dense_strides(source)[axis] for axis in axes))
    return view(source, shape, access, lambda x: x.transpose(axes), dtype)


def concatenation(rows, widths, dtype=F32):
    shapes = [(rows, width) for width in widths]
    joining = Concatenate(rows, widths)
    return case(joining, shapes, (rows, sum(widths)), lambda *x: np.concatenate(x, 1), dtype)


def padding(shape, before, after, reference, dtype=F32):
    pad = Pad(shape, before, after, 0)
    return case(pad, [shape], pad.padded_shape, reference, dtype)


def gathering(outer, extent, inner, count):
    def reference(source, indices):
        if not source.shape[1]:
            return np.zeros((len(source), len(indices), source.shape[2]))
        return source.take(indices, axis=1, mode="clip")

    shapes = [(outer, extent, inner), (count,)]
    picking = Gather(outer, extent, inner, count)
    return case(picking, shapes, (outer, count, inner), reference, indices=1)


def scattering(extent, inner, count):
    def reference(initial, indices, updates):
        result, is_inside = initial.copy(), (indices >= 0) & (indices < len(initial))
        np.add.at(result, indices[is_inside], updates[is_inside])
        return result

    shapes = [(extent, inner), (count,), (count, inner)]
    return case(Scatter("sum", extent, inner, count), shapes, shapes[0], reference, indices=1)


def reduction(kind, shape, dtype=F32, in_order=False):
    def reference(x):
        return getattr(x, kind)(1, initial=neutral_value(kind, dtype))

    return case(Reduce(kind, *shape, in_order), [shape], shape[::2], reference, dtype)


def pooling(batch, width, channels):
    """Sums of three pixels, padded by one."""

    def reference(x):
        padded = np.pad(x, [(0, 0), (1, 2), (0, 0)])
        return sliding_window_view(padded, 3, axis=1).sum(-1)[:, :-1]

    shape = (batch, width, channels)
    pool = Pool(batch, Sweep(1, 1), Sweep(width, width, taps=3, before=1), channels, "sum")
    return case(pool, [shape], shape, reference)


CASES = {
    "flat": addition((LONG,), (LONG,)),
    "flat in multiples": addition((N, 12), (N, 12)),
    "rows": addition((M, N), (N,)),
    "columns": addition((N, M), (N, 1), I32),
    "short rows": addition((LONG, 3), (3,)),
    "many axes": addition((2, M, M, 3, N), (M, 1, 3, 1)),
    "transposed": transpose((M, N), (1, 0)),
    "transposed back": transpose((N, M), (1, 0), I8),
    "channels last": transpose((M, 3, N), (0, 2, 1)),
    "reversed": view((M, N), (M, N), Access((N, -1), N - 1), lambda x: x[:, ::-1]),
    "strided": view((N,), (N // 2,), Access((2,), 1), lambda x: x[1::2], I8),
    "bytes": view((M, N + 1), (M, N), Access((N + 1, 1), 1), lambda x: x[:, 1:], I8),
    "tabled": view((N, 3), (N, 3), Access((3, (0, 2, 1))), lambda x: x[:, [0, 2, 1]]),
    "joined rows": concatenation(LONG, (1, 2)),
    "joined widths": concatenation(M, (N, 3, 2 * N), I8),
    "padded": padding(
        (M, M, N), (0, 1, 2), (1, 1, 0), lambda x: np.pad(x, [(0, 1), (1, 1), (2, 0)])
    ),
    "padded to a size": padding((N,), (0,), (300 - N,), lambda x: np.pad(x, (0, 300 - len(x))), I8),
    "gathered rows": gathering(2, M, 20, N),
    "gathered widths": gathering(M, 4, N, M),
    "gathered in tasks": gathering(M, 6, 1, LONG),
    "scattered": scattering(M, N, M + 1),
    "sum of rows": reduction("sum", (M, N, 1)),
    "sum of short rows": reduction("sum", (N, M, 1)),
    "sum in order": reduction("sum", (N, N, 1), in_order=True),
    "max of bytes": reduction("max", (M, N, 1), I8),
    "min of columns": reduction("min", (M, M, N)),
    "pooled": pooling(M, N, 19),
    "positions": case(Positions(N), [], (N,), None, I32),
    "sizes": case(Sizes((N, 3, (N - 9) // 2)), [], (3,), None, I32),
}
# These have no operand to tell the sizes from.
FROM_SIZES = {"positions": np.arange, "sizes": lambda n: np.array([n, 3, (n - 9) // 2])}


def trials(name):
    """The symbols' values, the operands and the result, for each combination of sizes."""
    step, reference = CASES[name]
    dimensions = [size for buffer in step.operands for size in buffer.shape]
    symbols = list(dict.fromkeys(step.primitive.symbols + symbols_in(*dimensions)))
    rng = np.random.default_rng(0)
    for numbers in itertools.product(*(TRIED[each.name] for each in symbols)):
        values = dict(zip(symbols, numbers, strict=True))
        operands = []
        for buffer in step.operands:
            shape = [evaluate(size, values) for size in buffer.shape]
            operands.append(rng.integers(LOWEST, HIGHEST, shape).astype(buffer.dtype))
        wanted = reference(*operands) if operands else FROM_SIZES[name](*numbers)
        yield values, operands, wanted.astype(step.results[0].dtype)


@pytest.fixture(scope="module", params=["host", "scalar"])
def kernels(request, tmp_path_factory):
    instruction_set = picked_for("native") if request.param == "host" else table.SCALAR
    steps = [each.step for each in CASES.values()]
    return LoneKernels(steps, instruction_set, tmp_path_factory.mktemp("light"))


@pytest.mark.parametrize("name", CASES)
def test_between_guard_pages(kernels, name):
    for values, operands, wanted in trials(name):
        for found in kernels.results(CASES[name].step, operands, values):
            assert np.array_equal(found, wanted), values


def built_by_tvm(*bodies):
    module = tvm.IRModule(
        {
            f"body_{i}": body.function.with_attr("global_symbol", f"body_{i}")
            for i, body in enumerate(bodies)
        }
    )
    library = tvm.tirx.build(module, "llvm")
    return [library[f"body_{i}"] for i in range(len(bodies))]


def test_portable_bodies():
    steps = [each.step for each in CASES.values()]
    bodies = [portable_body(step.primitive, step.operands, *step.results) for step in steps]
    for name, body, function in zip(CASES, bodies, built_by_tvm(*bodies), strict=True):
        for values, operands, wanted in trials(name):
            result = tvm.runtime.tensor(np.full_like(wanted, 99))
            inputs = map(tvm.runtime.tensor, [*operands, *body.tables])
            function(*inputs, *map(values.get, body.symbols), result)
            assert np.array_equal(result.numpy(), wanted), (name, values)


def test_portable_bodies_assert_sizes():
    number = Buffer((1,), "int64")
    expect, set_size = built_by_tvm(
        portable_body(Expect(N - 5, "n exceeds 5"), [], number),
        portable_body(SetSize(*symbols_in(M), "m is out of range"), [Buffer((), I32)], number),
    )
    result = tvm.runtime.tensor(np.zeros(1, np.int64))
    expect(5, result)
    with pytest.raises(RuntimeError, match="n exceeds 5"):
        expect(6, result)
    set_size(tvm.runtime.tensor(np.array(5, I32)), result)
    assert result.numpy().tolist() == [5]
