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
    specs = [((2, 3),), ((2, 3),)]
    graphs = {
        "then_subgraph_index": subgraph(m, specs, lambda g, a, b: [g.op("ADD", [a, b]), b]),
        "else_subgraph_index": subgraph(m, specs, lambda g, a, b: [g.op("MUL", [a, b]), b]),
    }
    operands = [m.x((1,), "bool"), m.x((2, 3)), m.c((2, 3))]
    outputs = [m.tensor(F32, (2, 3)), m.tensor(F32, (2, 3))]
    return m.output(m.op("IF", operands, outputs, **graphs))


def counted_loop(m, graph, count, x, body):
    """`body` applied to `x`, `count` times."""

    def goes_on(g, turn, turns, value):
        return g.op("LESS", [turn, turns], g.tensor("bool"))

    def step(g, turn, turns, value):
        return [g.op("ADD", [turn, g.constant(1)]), turns, body(g, value)]

    specs = [((), I32), ((), I32), ((4,),)]
    graphs = {
        "cond_subgraph_index": subgraph(m, specs, goes_on),
        "body_subgraph_index": subgraph(m, specs, step),
    }
    outputs = [graph.tensor(I32), graph.tensor(I32), graph.tensor(F32, (4,))]
    graph.op("WHILE", [graph.constant(0), count, x], outputs, **graphs)
    return outputs[-1]


def nested_loops():
    m = RandomModel()

    def add(g, value):
        return g.op("ADD", [value, g.constant([1, 2, 3, 4], F32)])

    def inner(g, value):
        return counted_loop(m, g, g.constant(2), g.op("SIN", [value]), add)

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
    table = m.graph.operators[-1].builtinOptions2
    table.name = "swish"
    table.compositeAttributes = [0]
    return m.output(result)


def list_written_in_a_loop(gap=1):
    """A Keras 3 RNN: each step reads a row, and writes its state between two slices of a list."""
    m = RandomModel()
    specs = [((), I32), ((5, 2, 3),), ((2, 3),), ((5, 2, 3),)]

    def goes_on(g, i, *tensors):
        return g.op("LESS", [i, g.constant(4)], g.tensor("bool"))

    def step(g, i, written, state, rows):
        def vector(first, rest):
            start = g.op("RESHAPE", [first, g.constant([1])], table=False)
            return g.op("CONCATENATION", [start, g.constant(rest)])

        state = g.op("TANH", [g.op("ADD", [state, g.op("GATHER", [rows, i])])])
        head = g.op("SLICE", [written, g.constant([0, 0, 0]), vector(i, [-1, -1])])
        tail_begin = vector(g.op("ADD", [i, g.constant(gap)]), [0, 0])
        tail = g.op("SLICE", [written, tail_begin, g.constant([-1, -1, -1])])
        item = g.op("RESHAPE", [state, g.constant([1, 2, 3])], table=False)
        following = g.op("ADD", [i, g.constant(1)])
        return [following, g.op("CONCATENATION", [head, item, tail]), state, rows]

    condition = subgraph(m, specs, goes_on)
    operands = [m.constant(0), m.x((5, 2, 3)), m.c((2, 3)), m.x((5, 2, 3))]
    outputs = [m.tensor(I32), *(m.tensor(F32, shape) for (shape,) in specs[1:])]
    graphs = {"cond_subgraph_index": condition, "body_subgraph_index": subgraph(m, specs, step)}
    return m.output(*m.op("WHILE", operands, outputs, **graphs)[1:], operands[1])


def slices_at_folded_positions():
    m = RandomModel()
    x = m.x((6, 2))
    stop = m.op("NEG", [m.constant([-1, 1])])
    start = m.op("NEG", [m.constant([-4, 0])])
    head = m.op("SLICE", [x, m.constant([0, 0]), stop])
    tail = m.op("SLICE", [x, start, m.constant([-1, -1])])
    return m.output(m.op("CONCATENATION", [head, m.x((2, 2)), tail]))
