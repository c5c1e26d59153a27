"""Models with subgraphs and variables."""

from support import F32, I32, RandomModel


def subgraph(model, specs, body):
    graph = model.subgraph()
    graph.output(body(graph, *(graph.input(*spec) for spec in specs)))
    return graph.index


def handle(graph):
    return graph.op("VAR_HANDLE", [], graph.tensor("resource"), container="", shared_name="total")


def branch():
    m = RandomModel()
    sides = [
        subgraph(m, [((2, 3),)] * 2, lambda g, a, b: [g.op(name, [a, b]), b])
        for name in ("ADD", "MUL")
    ]
    operands = [m.x((1,), "bool"), m.x((2, 3)), m.c((2, 3))]
    return m.output(
        m.op(
            "IF",
            operands,
            [m.tensor(F32, (2, 3)) for _ in range(2)],
            then_subgraph_index=sides[0],
            else_subgraph_index=sides[1],
        )
    )


def counted_loop(m, graph, count, x, body):
    specs = [((), I32), ((), I32), ((4,),)]
    condition = subgraph(m, specs, lambda g, i, n, _: g.op("LESS", [i, n], g.tensor("bool")))
    step = subgraph(
        m, specs, lambda g, i, n, value: [g.op("ADD", [i, g.constant(1)]), n, body(g, value)]
    )
    outputs = [graph.tensor(I32), graph.tensor(I32), graph.tensor(F32, (4,))]
    return graph.op(
        "WHILE",
        [graph.constant(0), count, x],
        outputs,
        cond_subgraph_index=condition,
        body_subgraph_index=step,
    )[2]


def nested_loops():
    m = RandomModel()

    def inner(g, value):
        return counted_loop(
            m,
            g,
            g.constant(2),
            g.op("SIN", [value]),
            lambda h, y: h.op("ADD", [y, h.constant([1, 2, 3, 4], F32)]),
        )

    return m.output(counted_loop(m, m, m.x((), I32, bounds=(0, 4)), m.x((4,)), inner))


def variable_in_a_loop():
    m = RandomModel()
    start = m.subgraph()
    start.op("ASSIGN_VARIABLE", [handle(start), start.constant([1, 2, 3, 4], F32)], [])
    m.op("CALL_ONCE", [], [], init_subgraph_index=start.index)

    def accumulate(g, value):
        total = g.op("ADD", [g.op("READ_VARIABLE", [handle(g)], g.tensor(F32, (4,))), value])
        g.op("ASSIGN_VARIABLE", [handle(g), total], [])
        return g.op("COS", [total])

    result = counted_loop(m, m, m.x((), I32, bounds=(1, 3)), m.x((4,)), accumulate)
    return m.output(result, m.op("READ_VARIABLE", [handle(m)], m.tensor(F32, (4,))))


def composite():
    m = RandomModel()
    body = subgraph(m, [((3, 4),)], lambda g, x: g.op("MUL", [x, g.op("LOGISTIC", [x])]))
    options = {"table": "StableHLOCompositeOptions", "decomposition_subgraph_index": body}
    result = m.op("STABLEHLO_COMPOSITE", [m.x((3, 4))], m.tensor(F32, (3, 4)), **options)
    (
        m.graph.operators[-1].builtinOptions2.name,
        m.graph.operators[-1].builtinOptions2.compositeAttributes,
    ) = "swish", [0]
    return m.output(result)


def list_written_in_a_loop(gap=1):
    """A Keras 3 RNN: each step reads a row of the input, and writes its state between two slices of a list."""
    m, specs = RandomModel(), [((), I32), ((5, 2, 3),), ((2, 3),), ((5, 2, 3),)]

    def step(g, i, written, state, rows):
        def vector(first, rest):
            return g.op(
                "CONCATENATION",
                [g.op("RESHAPE", [first, g.constant([1])], table=False), g.constant(rest)],
            )

        state = g.op("TANH", [g.op("ADD", [state, g.op("GATHER", [rows, i])])])
        head = g.op("SLICE", [written, g.constant([0] * 3), vector(i, [-1, -1])])
        tail = g.op(
            "SLICE",
            [written, vector(g.op("ADD", [i, g.constant(gap)]), [0, 0]), g.constant([-1] * 3)],
        )
        item = g.op("RESHAPE", [state, g.constant([1, 2, 3])], table=False)
        return [
            g.op("ADD", [i, g.constant(1)]),
            g.op("CONCATENATION", [head, item, tail]),
            state,
            rows,
        ]

    condition = subgraph(
        m, specs, lambda g, i, *_: g.op("LESS", [i, g.constant(4)], g.tensor("bool"))
    )
    operands = [m.constant(0), m.x((5, 2, 3)), m.c((2, 3)), m.x((5, 2, 3))]
    outputs = [m.tensor(I32), *(m.tensor(F32, shape) for (shape,) in specs[1:])]
    graphs = {"cond_subgraph_index": condition, "body_subgraph_index": subgraph(m, specs, step)}
    return m.output(*m.op("WHILE", operands, outputs, **graphs)[1:], operands[1])


def slices_at_folded_positions():
    m = RandomModel()
    x, (stop, start) = (
        m.x((6, 2)),
        (m.op("NEG", [m.constant(sizes)]) for sizes in ([-1, 1], [-4, 0])),
    )
    head, tail = (
        m.op("SLICE", [x, m.constant([0, 0]), stop]),
        m.op("SLICE", [x, start, m.constant([-1, -1])]),
    )
    return m.output(m.op("CONCATENATION", [head, m.x((2, 2)), tail]))
