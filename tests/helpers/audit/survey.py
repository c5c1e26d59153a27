"""One tiny model for each operator and each tensor type, to learn which pairs LiteRT runs."""

import faulthandler
import multiprocessing
import os
from typing import NamedTuple

from model_writer import type_code
from support import F32, I8, I16, I32, I64, U8, RandomModel, litert

import tvm_tflite_ext as ext
from audit.stablehlo import region
from audit.table import prescribed_quantization
from tvm_tflite_ext.base import dtypes

# A kind is a type, where a "q" in front gives its tensors a scale.
KINDS = (*dtypes.FLOATS, *dtypes.INTEGERS, "bool", "complex64", "complex128", "bfloat16")
KINDS += tuple(f"q{dtype}" for dtype in dtypes.QUANTIZED)
SAME = None


class Form(NamedTuple):
    """An operand is a shape, for an input of the surveyed type, or a function of the model."""

    operands: tuple
    results: tuple
    options: dict


def form(*operands, results=(SAME,), **options):
    return Form(operands, results, options)


def ints(values, dtype=I32):
    return lambda m: m.constant(values, dtype)


def fed(shape, dtype, bounds=None):
    return lambda m: m.x(shape, dtype, None, bounds)


ROWS, IMAGE = (2, 3), (4, 2, 2, 4)
MARGINS = ints([[1, 0], [1, 1]])
INDEX_OPTIONS = {"results": (I32,), "output_type": type_code(I32)}
_FORMS = {
    "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX "
    "L2_NORMALIZATION NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT SQUARE "
    "TANH ZEROS_LIKE MATRIX_DIAG": form(ROWS),
    "ADD ADD_N ATAN2 BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM "
    "MUL POW PRELU RIGHT_SHIFT SQUARED_DIFFERENCE SUB CONCATENATION STABLEHLO_ADD STABLEHLO_AND "
    "STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY STABLEHLO_SHIFT_LEFT": form(ROWS, ROWS),
    "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": form(ROWS, ROWS, results=("bool",)),
    "SELECT SELECT_V2": form(fed(ROWS, "bool"), ROWS, ROWS),
    "LEAKY_RELU": form(ROWS, alpha=0.3),
    "SOFTMAX": form(ROWS, beta=1),
    "LOCAL_RESPONSE_NORMALIZATION": form(IMAGE, radius=9, bias=1, alpha=1, beta=1),
    "FAKE_QUANT": form(ROWS, min=-1, max=3, num_bits=8),
    "QUANTIZE": form(ROWS, results=("qint8",)),
    "DEQUANTIZE REAL IMAG COMPLEX_ABS": form(ROWS, results=(F32,)),
    "CAST": form(ROWS, results=(F32,), table=False),
    "BITCAST": form(ROWS, results=(U8,)),
    "BUCKETIZE": form(ROWS, results=(I32,), boundaries=[1.5, 3]),
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL CUMSUM REVERSE_V2 "
    "EXPAND_DIMS": form(ROWS, ints([1])),
    "ARG_MAX ARG_MIN": form(ROWS, ints([1]), **INDEX_OPTIONS),
    "TOPK_V2": form(ROWS, ints(2), results=(SAME, I32)),
    "SEGMENT_SUM": form(ROWS, ints([0, 0])),
    "UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN": form(
        ROWS, ints([1, 1]), ints(2)
    ),
    "RESHAPE TILE": form(ROWS, ints([3, 2])),
    "TRANSPOSE": form(ROWS, ints([1, 0])),
    "BROADCAST_TO": form(ROWS, ints([2, 2, 3]), version=2),
    "SQUEEZE": form((1, 3)),
    "PAD MIRROR_PAD": form(ROWS, MARGINS),
    "PADV2": form(ROWS, MARGINS, ()),
    "DILATE": form(ROWS, ints([2, 1]), ()),
    "SLICE": form(ROWS, ints([0, 1]), ints([2, 2])),
    "STRIDED_SLICE": form(ROWS, ints([0, 0]), ints([2, 3]), ints([1, 2])),
    "DYNAMIC_UPDATE_SLICE": form(ROWS, (1, 2), fed((2,), I32, (0, 1))),
    "PACK": form(ROWS, ROWS, values_count=2, axis=-1),
    "UNPACK": form(ROWS, results=(SAME, SAME), num=2),
    "SPLIT": form(ints(0), ROWS, results=(SAME, SAME), num_splits=2),
    "SPLIT_V": form(ROWS, ints([1, 2]), ints(1), results=(SAME, SAME), num_splits=2),
    "SPACE_TO_DEPTH DEPTH_TO_SPACE": form(IMAGE, block_size=2),
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": form(IMAGE, ints([1, 2]), MARGINS),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": form(IMAGE, ints([3, 4])),
    "REVERSE_SEQUENCE": form(ROWS, ints([2, 3]), seq_dim=1),
    "MATRIX_SET_DIAG": form(ROWS, (2,)),
    "GATHER GATHER_ND": form(ROWS, fed((3, 1), I32, (0, 1))),
    "EMBEDDING_LOOKUP": form(fed((3,), I32, (0, 1)), ROWS),
    "HASHTABLE_LOOKUP": form(fed((3,), I32, (0, 2)), ints([0, 2]), ROWS, results=(SAME, U8)),
    "ONE_HOT": form(fed((3,), I32, (0, 2)), ints(3), (), (), axis=-1),
    "SCATTER_ND": form(ints([[2], [2]]), ROWS, ints([3, 3])),
    "SPARSE_TO_DENSE": form(ints([0, 2]), ints([4]), (2,), ()),
    "FILL": form(ints([2, 3]), ()),
    "SHAPE": form(ROWS, results=(I32,), out_type=type_code(I32)),
    "RANK": form(ROWS, results=(I32,)),
    "WHERE": form(ROWS, results=(I64,)),
    "UNIQUE": form((5,), results=(SAME, I32), idx_out_type=type_code(I32)),
    "RFFT2D": form(ROWS, ints([2, 4]), results=("complex64",)),
    "STABLEHLO_PAD": form(
        ROWS, (), edge_padding_low=[1, -1], edge_padding_high=[0, 1], interior_padding=[0, 2]
    ),
    "STABLEHLO_GATHER": form(
        ROWS,
        fed((3, 1), I32, (0, 1)),
        index_vector_dim=1,
        slice_sizes=[1, 3],
        start_index_map=[0],
        collapsed_slice_dims=[0],
        offset_dims=[1],
    ),
    "STABLEHLO_SCATTER": form(
        ROWS,
        ints([[1], [1]]),
        ROWS,
        index_vector_dim=1,
        update_window_dims=[1],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        update_computation_subgraph_index=region,
    ),
    "STABLEHLO_REDUCE_WINDOW": form(ROWS, (), window_dimensions=[1, 2], body_subgraph_index=region),
    "REDUCE_WINDOW": form(
        ROWS, (), ints([1, 2], I64), ints([1, 1], I64), ints([1, 1], I64), reduce_function=1
    ),
}
FORMS = {name: entry for names, entry in _FORMS.items() for name in names.split()}
# LiteRT does not compute the shapes of these results.
_DECLARED_SHAPES = {"STABLEHLO_GATHER": (3, 3)}
_POSITIVE = ("DIV", "FLOOR_DIV", "FLOOR_MOD", "LOG", "POW", "RSQRT", "SQRT", "STABLEHLO_SHIFT_LEFT")


def type_of(kind):
    return kind.removeprefix("q")


def _quantization(kind):
    return {f"q{I8}": (0.3, -3), f"q{U8}": (0.3, 125), f"q{I16}": (0.002, 0)}.get(kind)


def add_operator(m, name, kind):
    operands, results, options = FORMS[name]
    dtype = type_of(kind)
    bounds = (1, 6) if name in _POSITIVE else None
    if bounds and kind == f"q{U8}":
        bounds = (130, 140)

    def operand(entry):
        return entry(m) if callable(entry) else m.x(entry, dtype, _quantization(kind), bounds)

    def result(entry):
        q = _quantization(entry or kind)
        q = q and (prescribed_quantization(name, dtype) or q)
        return m.tensor(type_of(entry or kind), _DECLARED_SHAPES.get(name, ()), q)

    options = {
        key: region(m, "STABLEHLO_ADD", dtype) if value is region else value
        for key, value in options.items()
    }
    return m.output(m.op(name, map(operand, operands), list(map(result, results)), **options))


def survey_model(pairs):
    m = RandomModel()
    for name, kind in pairs:
        add_operator(m, name, kind)
    return m


def run_by_litert(pairs):
    """Those that LiteRT runs. It aborts on some, so a child tries them, and the next goes on."""
    context = multiprocessing.get_context("fork")
    runs, started = context.RawArray("b", len(pairs)), context.RawValue("i", 0)

    def try_remaining():
        faulthandler.disable()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        for index in range(started.value, len(pairs)):
            started.value += 1
            runs[index] = _litert_runs(survey_model([pairs[index]]))

    while started.value < len(pairs):
        child = context.Process(target=try_remaining)
        child.start()
        child.join()
    return [pair for pair, does_run in zip(pairs, runs, strict=True) if does_run]


def _litert_runs(model):
    try:
        litert(model.content()).run(model.feed())
    except ext.ExecutionError:
        return False
    return True
