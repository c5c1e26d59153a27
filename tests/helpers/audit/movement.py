"""Operators that move data, or make it from shapes."""

from model_writer import type_code
from support import F32, I8, I16, I32, I64, U8

from audit.table import MOVED, QUANTIZED, case


@case("CONCATENATION", "bool", *MOVED)
def concatenation(m, name, dtype):
    q = m.q(dtype, 4) if dtype != I16 else (0.001, 0)
    for axis, sizes in ((0, (2, 1, 3)), (-1, (3, 40)), (1, (1, 1))):
        shapes = [[size if i == axis % 3 else 4 for i in range(3)] for size in sizes]
        parts = [m.x(shape, dtype, "auto" if dtype == U8 else q) for shape in shapes]
        yield m.op(name, parts, m.y(dtype, q), axis=axis)


@case("PAD PADV2 MIRROR_PAD", *MOVED)
def padding(m, name, dtype):
    spatial, outer = [[0, 0], [1, 2], [2, 1], [0, 0]], [[1, 0], [0, 0], [0, 0], [0, 2]]
    for mode, widths in enumerate((spatial, outer)):
        q = m.q(dtype)
        operands = [m.x((2, 4, 5, 3), dtype, q), m.constant(widths)]
        if name == "PADV2":
            operands.append(m.c((), dtype, q))
        options = {"mode": mode} if name == "MIRROR_PAD" else {}
        yield m.op(name, operands, **options)


@case("TRANSPOSE", "bool", *MOVED)
def transpose(m, name, dtype):
    for shape, axes in (
        ((19, 35), (1, 0)),
        ((1, 3, 9, 11), (0, 2, 3, 1)),
        ((2, 9, 5, 17), (0, 3, 1, 2)),
        ((2, 3, 4, 5, 6), (3, 0, 2, 1, 4)),
    ):
        yield m.op(name, [m.x(shape, dtype), m.constant(axes)])


@case("RESHAPE SQUEEZE EXPAND_DIMS BROADCAST_TO TILE REVERSE_V2 SLICE", *MOVED)
@case("MATRIX_DIAG", F32, I32, I8)
def with_arguments(m, name, dtype):
    arguments = {
        "RESHAPE": [[[-1, 4]], [[72]]],
        "EXPAND_DIMS": [[-1], [[2]]],
        "BROADCAST_TO": [[[2, 3, 5, 4, 6]]],
        "TILE": [[[2, 3, 1, 2]]],
        "REVERSE_V2": [[[0]], [[3]]],
        "SLICE": [[[1, 0, 1, 2], [2, -1, 2, 3]], [[1, 0, 0, 0], [1, 1, 4, 6]]],
    }
    version = 2 if name == "BROADCAST_TO" else 1
    for form in arguments.get(name, [[]]):
        yield m.op(name, [m.x((3, 1, 4, 6), dtype), *map(m.constant, form)], version=version)


@case("STRIDED_SLICE", "bool", *MOVED)
def strided_slice(m, name, dtype):
    def sliced(begin, end, steps, **options):
        operands = [m.x((3, 5, 20), dtype), begin, m.constant(end), m.constant(steps)]
        return m.op(name, operands, **options)

    yield sliced(m.constant([0, 1, -1]), [3, 9, 0], [1, 2, -2])
    masks = {"begin_mask": 2, "end_mask": 2, "shrink_axis_mask": 1}
    yield sliced(m.constant([1, 0, 2]), [2, 0, 5], [1, -1, 1], **masks)
    yield sliced(m.constant([0, 0, 1]), [0, 0, 3], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2)
    if dtype == F32:
        yield sliced(m.constant([-2, 30, -40]), [2, -3, 7], [1, -1, 3], offset=True)
        yield sliced(m.constant([2, 3, -3]), [2, 2, 3], [1, 1, 1], offset=True, begin_mask=1)
        moving = m.x((3,), I32, bounds=(-3, -2))
        yield sliced(moving, [1, 2, -9], [1, 1, -2], offset=True, shrink_axis_mask=1)


@case("SPLIT SPLIT_V UNPACK PACK", F32, I32, *QUANTIZED)
def parts(m, name, dtype):
    for axis in (0, -1):
        q = m.q(dtype)
        x = m.x((3, 4, 3), dtype, q)
        if name == "PACK":
            yield m.op(name, [x, m.x((3, 4, 3), dtype, q)], values_count=2, axis=axis)
            continue
        operands = {
            "SPLIT": [m.constant(axis), x],
            "SPLIT_V": [x, m.constant([1, -1, 1]), m.constant(axis)],
            "UNPACK": [x],
        }
        options = {"num": 3, "axis": axis} if name == "UNPACK" else {"num_splits": 3}
        yield m.op(name, operands[name], [m.like(x) for _ in range(3)], **options)


@case("SPACE_TO_DEPTH DEPTH_TO_SPACE SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", F32, I32, I8, U8)
def blocks(m, name, dtype):
    if "DEPTH" in name:
        yield m.op(name, [m.x((2, 4, 6, 12), dtype)], block_size=2)
        return
    yield m.op(name, [m.x((6, 5, 4, 3), dtype), m.constant([2, 3]), m.constant([[1, 0], [0, 2]])])
    yield m.op(name, [m.x((4, 5, 3), dtype), m.constant([2]), m.constant([[0, 1]])])


@case("REVERSE_SEQUENCE", F32, I32, U8)
def reverse_sequence(m, name, dtype):
    yield m.op(name, [m.x((3, 5, 2), dtype), m.x((3,), I32, bounds=(0, 5))], seq_dim=1, batch_dim=0)


@case("MATRIX_SET_DIAG", F32, I32)
def set_diagonal(m, name, dtype):
    yield m.op(name, [m.x((2, 4, 4), dtype), m.x((2, 4), dtype)])


@case("SHAPE RANK", F32, I8)
def shape(m, name, dtype):
    options = {"out_type": type_code(I32)} if name == "SHAPE" else {}
    yield m.op(name, [m.x((2, 3, 5), dtype)], m.y(I32), **options)


@case("FILL", F32, I32, I64, "bool")
def fill(m, name, dtype):
    yield m.op(name, [m.constant([3, 11]), m.x((), dtype)], m.y(dtype))


@case("RANGE", F32, I32)
def range_(m, name, dtype):
    yield m.op("ADD", [m.x((), dtype), m.op(name, [m.constant(n, dtype) for n in (9, -4, -3)])])


@case("BROADCAST_ARGS", I32)
def broadcast_args(m, name, dtype):
    yield m.op("ADD", [m.x((), dtype), m.op(name, [m.constant([3, 1]), m.constant([2, 1, 5])])])


@case("DILATE", F32, I32)
def dilate(m, name, dtype):
    for fill in (m.constant(7, dtype), m.x((), dtype)):
        yield m.op(name, [m.x((3, 4), dtype), m.constant([2, 3]), fill])
