"""The tuned kernels on sizes that vary: alone against NumPy, and in a model against LiteRT."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from instruction_sets import ROWS, target_of, use_on_host
from kernel_steps import convolution, depthwise, kernel_of, same, scheduled
from lone_kernels import LoneKernels
from model_writer import VALID
from support import F32, I8, U8, RandomModel, assert_equal, litert, run

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.sizes import evaluate, greatest, symbol
from tvm_tflite_ext.ir.primitives import Convolution, MatMul, Sweep
from tvm_tflite_ext.ir.product import POINT
from tvm_tflite_ext.ir.program import Buffer, Step, result_grid
from tvm_tflite_ext.kernels.schedules import DepthwiseSchedule, Finish, PanelSource, RowSource

FEW, SOME, LONG = symbol("few", 0, 3), symbol("some", 0, 70), symbol("long", 0, 2**20)
# Every rest that a tile can leave, and the edges of vectors, bands and slabs.
TRIED = {
    "few": (0, 1, 2, 3),
    "some": (*range(14), 16, 17, 31, 48, 65, 70),
    "long": (0, 1, 2, 7, 15, 97, 257, 1024, 1027),
}
# An instruction set for each dot product of bytes, and whether its floats are like another's.
REPEATS_FLOATS = {
    "AVX-512 VNNI": False,
    "SSE2": True,
    "scalar": False,
    "NEON": False,
    "NEON dot product": True,
    "NEON i8mm": True,
}


def valid(size, taps, stride=1):
    return Sweep(size, greatest((size - taps) // stride + 1, 0), taps, stride)


def filter_step(layer, dtype=F32, weight_zero=0):
    """With whole numbers, so that floats are exact."""
    shape = (layer.y.taps, layer.x.taps, layer.channels)
    if isinstance(layer, Convolution):
        shape = (layer.filters, *shape[:2], layer.channels // layer.groups)
    sum_type = F32 if dtype == F32 else "int32"
    if dtype != F32:
        layer = replace(layer, input_zero=3, weight_zero=weight_zero)
    rng = np.random.default_rng(0)
    lowest = 0 if dtype == U8 else -128
    weights = Buffer.constant(rng.integers(lowest, lowest + 256, shape).astype(dtype))
    bias = Buffer.constant(rng.integers(-9, 9, layer.output_channels).astype(sum_type))
    operands = [Buffer(layer.input_shape, dtype), weights, bias]
    return Step(layer, operands, [Buffer(result_grid(layer), sum_type)])


def product_step(batch, rows, depth, columns, dtype=F32):
    zeros = (0, 0) if dtype == F32 else (3, -2)
    operands = [Buffer((batch, rows, depth), dtype), Buffer((batch, depth, columns), dtype)]
    result = Buffer((batch, rows, columns), {F32: F32, I8: "int32"}.get(dtype, "int64"))
    return Step(MatMul(batch, rows, depth, columns, *zeros), operands, [result])


def batched(layer):
    return replace(layer, batch=FEW)


STEPS = {
    "dense": filter_step(convolution(POINT, same(SOME), 5, 19)),
    "dense with an excess": filter_step(convolution(same(FEW), same(LONG), 8, 8), U8, 120),
    "strided": filter_step(convolution(same(SOME, 3, 2), same(FEW + 4, 3, 2), 3, 8), I8),
    "long rows": filter_step(convolution(same(FEW, 2), same(LONG, 3, 2), 4, 6, groups=2)),
    "unpadded": filter_step(batched(convolution(same(2), valid(SOME, 3, 2), 2, 4))),
    "narrow": filter_step(convolution(same(2 * SOME, 3), same(2, 3), 4, 4), I8),
    "one filter": filter_step(convolution(same(FEW), valid(SOME, 3), 5, 1)),
    "winograd": filter_step(convolution(same(FEW + 1, 3), same(SOME, 3), 16, 16)),
    "depthwise": filter_step(depthwise(same(FEW, 3), same(SOME, 3), 16), I8),
    "strided depthwise": filter_step(depthwise(same(FEW, 3, 2), same(SOME, 5, 2), 3)),
    "dilated depthwise": filter_step(batched(depthwise(same(LONG, 3, 1, 2), POINT, 4)), U8, 99),
    "scores": product_step(FEW, SOME, 3, SOME),
    "mixture of bytes": product_step(2, FEW, SOME, SOME, I8),
    "shorts": product_step(1, FEW, SOME, FEW, "int16"),
    "few rows": product_step(1, FEW, SOME, 32),
    "slabs": product_step(1, FEW, LONG, 5),
    "slabs of bytes": product_step(1, 2, LONG, 2, I8),
    "bands of bytes": product_step(1, LONG, 2, 2, I8),
}


def by_numpy(step, operands, values):
    primitive = step.primitive
    if isinstance(primitive, MatMul):
        left, right = (operand.astype(float) for operand in operands)
        return (left - primitive.left_zero) @ (right - primitive.right_zero)
    y, x = (Sweep(*(evaluate(n, values) for n in axis)) for axis in (primitive.y, primitive.x))
    pads = [(axis.before, axis.reach + axis.stride) for axis in (y, x)]
    padded = np.pad(operands[0].astype(float) - primitive.input_zero, [(0, 0), *pads, (0, 0)])
    weights = step.operands[1].data.astype(float) - primitive.weight_zero
    sums = step.operands[2].data
    for down, across in itertools.product(range(y.taps), range(x.taps)):
        under = padded[:, down * y.dilation :: y.stride, across * x.dilation :: x.stride]
        under = under[:, : y.output, : x.output]
        if isinstance(primitive, Convolution):
            groups = np.split(under, primitive.groups, -1)
            filters = np.split(weights[:, down, across], primitive.groups)
            sums = sums + np.concatenate(
                [a @ b.T for a, b in zip(groups, filters, strict=True)], -1
            )
        else:
            sums = sums + under * weights[down, across]
    return sums


@pytest.mark.parametrize("isa_name", REPEATS_FLOATS)
def test_alone_between_guard_pages(isa_name, monkeypatch, tmp_path):
    row = next(row for row in ROWS if row.isa.name == isa_name)
    target = target_of(row) if "NEON" in isa_name else use_on_host(row, monkeypatch)
    steps = {
        name: step
        for name, step in STEPS.items()
        if step.operands[0].dtype != F32 or not REPEATS_FLOATS[isa_name]
    }
    kernels = LoneKernels(steps.values(), row.isa, tmp_path, target)
    rng = np.random.default_rng(0)
    for name, step in steps.items():
        symbols = step.primitive.symbols
        inputs = [buffer for buffer in step.operands if buffer.data is None]
        for numbers in itertools.product(*(TRIED[each.name] for each in symbols)):
            values = dict(zip(symbols, numbers, strict=True))
            operands = [
                rng.integers(0, 9, [evaluate(size, values) for size in x.shape]).astype(x.dtype)
                for x in inputs
            ]
            wanted = by_numpy(step, operands, values)
            for found in kernels.results(step, operands, values):
                if name == "winograd":
                    # The right values are whole. Large patches round, but no more than this.
                    np.testing.assert_allclose(found, wanted, 0, 0.02, err_msg=str(values))
                else:
                    assert np.array_equal(found, wanted), (name, values)


def test_the_cases_reach_every_tuned_method():
    schedules = [scheduled(step, ROWS[0].isa).schedule for step in STEPS.values()]
    products = [each for each in schedules if not isinstance(each, DepthwiseSchedule)]
    assert {each.row_source for each in products} == set(RowSource) - {RowSource.NONZERO}
    assert {each.finish for each in products} == set(Finish) - {Finish.SCALED}
    assert {PanelSource.IN_PLACE, PanelSource.BY_TERMS} < {each.panel_source for each in products}


@pytest.mark.parametrize(
    "step",
    [
        filter_step(convolution(POINT, same(LONG), 64, 64), I8),
        filter_step(convolution(same(FEW, 3, 2), same(LONG, 3, 2), 64, 64), I8),
        filter_step(convolution(same(FEW + 1, 3), same(LONG, 3), 64, 64)),
        filter_step(depthwise(same(FEW, 3), same(LONG, 3, 2), 64)),
        product_step(1, LONG, 64, LONG, I8),
        product_step(1, 64, LONG, 64, I8),
    ],
)
def test_a_loose_bound_costs_neither_scratch_memory_nor_constants(step):
    kernel = kernel_of(step, ROWS[0].isa)
    assert kernel.scratch_bytes < 2**20
    assert sum(buffer.bytes for buffer in kernel.arguments if buffer.is_constant) < 2**20


@pytest.mark.parametrize(("target", "dtypes"), [("native", (F32, I8)), ("raspberry-pi-5", (I8,))])
def test_a_model_equals_litert(target, dtypes):
    model, shapes = RandomModel(), {}
    for dtype in dtypes:
        x = model.x((1, 9, 9, 16), dtype)
        shapes[f"t{x}"] = (1, "h=3..20", "w=3..40", 16)
        y = model.conv(x, 16, 16, (3, 3))
        y = model.conv(y, 16, 16, (3, 3), (2, 2), groups=None)
        model.output(model.conv(x, 16, 4, (2, 3), (1, 2), padding=VALID))
        model.output(model.op("BATCH_MATMUL", [y, y], model.y(dtype, span=50), adj_y=True))
    executor = ext.compile(model.content(), target, input_shapes=shapes).executor()
    reference = litert(model.content())
    for height, width in ((3, 3), (4, 6), (7, 29), (20, 40)):
        inputs = [model.values((1, height, width, 16), dtype) for dtype in dtypes]
        assert_equal(run(executor, inputs), reference.run(inputs))
