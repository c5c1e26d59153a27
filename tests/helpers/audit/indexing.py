"""Operators that take positions from their data, or give them."""

from model_writer import type_code
from support import F32, I8, I32, I64, U8

from audit.table import MOVED, case


@case("GATHER", "bool", *MOVED)
def gather(m, name, dtype):
    for axis, batch, indices, kind in (
        (0, 0, (2, 3), I32),
        (2, 0, (5,), I64),
        (1, 1, (4, 2), I32),
        (-1, 0, (), I32),
    ):
        operands = [m.x((4, 5, 6), dtype), m.x(indices, kind, bounds=(0, 3))]
        yield m.op(name, operands, axis=axis, batch_dims=batch)
    yield m.op(name, [m.x((4, 5, 6), dtype), m.constant([3, 0, 0])], axis=1)


@case("GATHER_ND", *MOVED)
def gather_nd(m, name, dtype):
    for shape in ((7, 1), (2, 3, 2), (3,)):
        yield m.op(name, [m.x((4, 5, 6), dtype), m.x(shape, I32, bounds=(0, 3))])


@case("EMBEDDING_LOOKUP", F32, I8)
def embedding(m, name, dtype):
    table = m.c((10, 12), dtype, (0.1, 0) if dtype == I8 else None)
    yield m.op(name, [m.x((7,), I32, bounds=(0, 9)), table], m.y())


@case("ONE_HOT", F32, I32, I8)
def one_hot(m, name, dtype):
    for axis, index_type in ((-1, I32), (0, I64)):
        indices = m.x((2, 5), index_type, bounds=(-1, 6))
        on, off = m.constant(3, dtype), m.constant(1, dtype)
        yield m.op(name, [indices, m.constant(6), on, off], m.y(dtype, None), axis=axis)


@case("SCATTER_ND", F32, I32, I8)
def scatter_nd(m, name, dtype):
    indices, updates = m.x((6, 2), I32, bounds=(0, 2)), m.x((6, 5), dtype, None, (-9, 9))
    yield m.op(name, [indices, updates, m.constant([3, 4, 5])], m.y(dtype, None))


@case("SPARSE_TO_DENSE", F32, I32)
def sparse_to_dense(m, name, dtype):
    indices = m.x((3, 2), I32, bounds=(0, 3))
    yield m.op(name, [indices, m.constant([4, 5]), m.x((), dtype), m.x((), dtype)], m.y(dtype))


@case("DYNAMIC_UPDATE_SLICE", F32, I8, I32)
def update_slice(m, name, dtype):
    x, update = m.x((4, 6, 5), dtype, None), m.x((2, 3, 5), dtype, None)
    yield m.op(name, [x, update, m.x((3,), I32, bounds=(-1, 5))])


@case("EMBEDDING_LOOKUP_SPARSE", F32)
def embedding_sparse(m, name, dtype):
    for combiner in range(3):
        ids, weights = m.x((5,), I32, bounds=(0, 9)), m.x((5,), bounds=(1, 2))
        indices = m.constant([[0, 0], [0, 1], [2, 0], [3, 0], [3, 1]])
        operands = [ids, indices, m.constant([4, 2]), weights, m.c((10, 3, 2))]
        yield m.op(name, operands, m.y(), combiner=combiner)


@case("HASHTABLE_LOOKUP", F32, I32)
def hashtable_lookup(m, name, dtype):
    operands = [m.x((9,), I32, bounds=(-2, 6)), m.constant([-1, 2, 3, 5]), m.c((4, 3), dtype)]
    yield m.op(name, operands, [m.y(dtype), m.y(U8, None)])


@case("WHERE", "bool")
def where(m, name, dtype):
    yield m.op(name, [m.x((4, 5), dtype)], m.y(I64))
    yield m.op(name, [m.x((9,), dtype)], m.y(I64))


@case("UNIQUE", I32)
def unique(m, name, dtype):
    x = m.x((12,), dtype, bounds=(0, 4))
    yield m.op(name, [x], [m.y(dtype), m.y(I32)], idx_out_type=type_code(I32))
