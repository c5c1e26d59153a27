"""The StableHLO operators that LiteRT runs."""

from support import F32, I8, I32, I64

from audit.table import case


@case("STABLEHLO_ADD STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_MINIMUM", F32, I32)
@case("STABLEHLO_AND", I32, "bool")
def stablehlo_binary(m, name, dtype):
    yield m.op(name, [m.x((3, 37), dtype), m.x((3, 37), dtype)])


@case("STABLEHLO_PAD", F32)
def stablehlo_pad(m, name, dtype):
    for low, high, interior in (([1, 0], [2, 1], [0, 0]), ([-2, 1], [1, -3], [2, 1])):
        margins = {"edge_padding_low": low, "edge_padding_high": high}
        yield m.op(name, [m.x((3, 5)), m.constant(2, F32)], interior_padding=interior, **margins)


def region(m, name, dtype):
    body = m.subgraph()
    operands = [body.input((), dtype) for _ in range(2)]
    return body.output(body.op(name, operands) if name else operands[1]).index


@case("STABLEHLO_GATHER", F32, I8)
def stablehlo_gather(m, name, dtype):
    for indices, axis, starts, sizes, collapsed, offsets, shape in (
        ((7, 1), 1, [0], [1, 5, 6], [0], [1, 2], (7, 5, 6)),
        ((2, 3, 2), 0, [2, 0], [2, 5, 1], [2], [0, 2], (2, 3, 5, 2)),
        ((3,), 1, [1], [3, 2, 4], [], [1, 2, 3], (3, 3, 2, 4)),
    ):
        operands = [m.x((4, 5, 6), dtype, None), m.x(indices, I32, bounds=(-2, 8))]
        options = {
            "start_index_map": starts,
            "collapsed_slice_dims": collapsed,
            "offset_dims": offsets,
            "index_vector_dim": axis,
            "slice_sizes": sizes,
        }
        yield m.op(name, operands, m.tensor(dtype, shape), **options)


@case("STABLEHLO_SCATTER", F32, I32)
def stablehlo_scatter(m, name, dtype):
    for body, indices, starts, updates, window, inserted in (
        (None, (3, 1), [0], (3, 5, 6), [1, 2], [0]),
        ("STABLEHLO_ADD", (2, 3, 2), [2, 0], (2, 2, 3, 4), [1, 3], [0]),
        ("STABLEHLO_MAXIMUM", (4, 2), [0, 1], (4, 2, 3), [1, 2], [1]),
    ):
        operands = [m.x((4, 5, 6), dtype), m.x(indices, I32, bounds=(-1, 5)), m.x(updates, dtype)]
        options = {
            "update_window_dims": window,
            "inserted_window_dims": inserted,
            "index_vector_dim": len(indices) - 1,
            "scatter_dims_to_operand_dims": starts,
            "update_computation_subgraph_index": region(m, body, dtype),
        }
        yield m.op(name, operands, m.tensor(dtype, (4, 5, 6)), **options)


WINDOW = {
    "window_dimensions": [1, 2, 3],
    "window_strides": [1, 2, 1],
    "window_dilations": [1, 1, 2],
}


@case("REDUCE_WINDOW", F32, I32)
def reduce_window(m, name, dtype):
    add, maximum = 1, 4
    for function in (add, maximum):
        window = [m.constant(numbers, I64) for numbers in WINDOW.values()]
        operands = [m.x((2, 7, 9), dtype), m.constant([1], dtype), *window]
        yield m.op(name, operands, reduce_function=function)


@case("STABLEHLO_REDUCE_WINDOW", F32, I32)
def stablehlo_reduce_window(m, name, dtype):
    for body, padding in (("ADD", [0, 0, 1, 2, 2, 0]), ("MAXIMUM", [0, 0, -1, 1, 0, -2])):
        operands = [m.x((2, 7, 9), dtype), m.constant([1], dtype)]
        options = {**WINDOW, "body_subgraph_index": region(m, f"STABLEHLO_{body}", dtype)}
        yield m.op(name, operands, base_dilations=[1, 2, 1], padding=padding, **options)


@case("STABLEHLO_SHIFT_LEFT", I8, I32)
def shift_left(m, name, dtype):
    yield m.op(name, [m.x((3, 7), dtype, None), m.x((3, 7), dtype, None, (0, 7))])


@case("STABLEHLO_RNG_BIT_GENERATOR", "uint64")
def random_bits(m, name, dtype):
    for algorithm, result in ((1, "uint32"), (2, "uint64")):
        outputs = [m.tensor(dtype, (2,)), m.tensor(result, (3, 5))]
        yield m.op(name, [m.x((2,), dtype)], outputs, algorithm=algorithm)


@case("STABLEHLO_CASE", F32)
def stablehlo_case(m, name, dtype):
    branches = [m.subgraph() for _ in range(3)]
    for graph, operator in zip(branches, ("ADD", "MUL", "SUB"), strict=True):
        graph.output(graph.op(operator, [graph.input((5,)), graph.input((5,))]))
    options = {
        "table": "StablehloCaseOptions",
        "branch_subgraph_indices": [graph.index for graph in branches],
    }
    for index in (*(m.x((), I32, bounds=(n, n)) for n in range(-1, 4)), m.constant(1)):
        yield m.op(name, [index, m.x((5,)), m.c((5,))], m.tensor(F32, (5,)), **options)
