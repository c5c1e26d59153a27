"""Dilations, windows and strides far larger than the input cost no more than the input."""

import itertools
import math

from model_writer import RELU, SAME, VALID
from support import F32, I8, I16, U8, RandomModel, assert_like_litert

from tvm_tflite_ext.convert.function_builder import Rehearsal
from tvm_tflite_ext.convert.ops.layers import pieces
from tvm_tflite_ext.convert.ops.layers.window import sweep


def terms(axis, first_output=0, first_input=0, first_tap=0):
    """Each (output, tap, input) that a sweep adds up."""
    found = set()
    for output, tap in itertools.product(range(axis.output), range(axis.taps)):
        place = output * axis.stride + tap * axis.dilation - axis.before
        if 0 <= place < axis.size:
            found.add((first_output + output, first_tap + tap, first_input + place))
    return found


def terms_of(parts):
    found, first_output = set(), 0
    for part in parts:
        found |= terms(part.sweep, first_output, part.inputs.start or 0, part.taps.start or 0)
        first_output += part.sweep.output
    return found, first_output


def test_pieces_add_up_to_their_sweep():
    cases = itertools.product((1, 2, 7, 12), (1, 2, 3, 4, 40), (1, 2, 5, 50), (1, 3, 6, 11, 99))
    for size, taps, stride, dilation in cases:
        axis = sweep(Rehearsal(), size, taps, stride, dilation, SAME)
        live, unpadded = pieces.live_piece(axis), pieces.unpadded_pieces(axis)
        assert terms_of([live]) == terms_of(unpadded) == (terms(axis), axis.output)
        assert live.is_dead or live.sweep.reach <= 2 * size + 16
        if len(unpadded) > 1:
            assert all(part.is_dead or not part.sweep.is_padded for part in unpadded)


def test_taps_that_meet_only_padding():
    m = RandomModel()
    for dtype, stored, groups, taps, dilation in (
        (F32, None, None, (3, 3), (30000, 5)),
        (F32, None, 1, (2, 2), (4096, 1)),
        (F32, I8, 1, (5, 3), (4, 4096)),
        (I8, None, 2, (3, 4), (4096, 9)),
        (U8, None, None, (2, 3), (4096, 4096)),
        (I16, None, 1, (3, 3), (4096, 4096)),
    ):
        x = m.x((2, 7, 6, 4), dtype)
        m.output(m.conv(x, 4, 8, taps, (1, 2), dilation, SAME, RELU, groups, stored=stored))
    for name, dtype in (("AVERAGE_POOL_2D", F32), ("MAX_POOL_2D", I8), ("L2_POOL_2D", F32)):
        window = {"filter_height": 30000, "filter_width": 3, "stride_h": 2, "stride_w": 1}
        m.output(m.op(name, [m.x((1, 5, 4, 3), dtype)], **window))
    assert assert_like_litert(m).workspace_bytes < 1 << 17


def test_volumes_and_transposed_forms():
    m = RandomModel()
    strides = {"stride_d": 1, "stride_h": 1, "stride_w": 2}
    dilations = {"dilation_d_factor": 4096, "dilation_h_factor": 4096, "dilation_w_factor": 2}
    for depth in (2, 3):
        operands = [m.x((1, 3, 4, 6, 2)), m.c((depth, 3, 2, 2, 5)), m.c((5,))]
        m.output(m.op("CONV_3D", operands, **strides, **dilations))
    operands = [m.constant([1, 3, 4, 6, 5]), m.c((3, 3, 2, 5, 2)), m.x((1, 3, 4, 3, 2))]
    m.output(m.op("CONV_3D_TRANSPOSE", operands, m.y(), **strides, **dilations))
    x = m.x((1, 1, 3, 4), I8)
    weights, bias = m.weights(x, (5, 3, 2, 4))
    operands = [m.constant([1, 3, 16, 5]), weights, x, bias]
    m.output(m.op("TRANSPOSE_CONV", operands, m.y(I8), stride_h=30000, stride_w=7, padding=VALID))
    assert assert_like_litert(m).workspace_bytes < 1 << 17


def test_a_dilation_near_the_size_of_a_large_image():
    shape = (1, 400, 400, 8)
    m = RandomModel()
    m.output(m.conv(m.x(shape), shape[3], 2, (3, 3), dilation=(399, 390)))
    image_bytes = 4 * math.prod(shape)
    assert assert_like_litert(m, runs=1).workspace_bytes < 2 * image_bytes
