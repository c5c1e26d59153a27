"""Models with Flex operators, as TensorFlow's converter writes them.

LiteRT runs none of them, so each comes with a function that does the same in NumPy.
"""

import math

import numpy as np
from bundle_writer import proto
from control_cases import subgraph
from flatbuffers import flexbuffers
from support import F32, I32, RandomModel

LIST = "variant"
_FLOAT = 1
_DEPTH, _UNITS = 3, 4


def _attribute(name, value):
    if name.endswith("dtype"):
        return proto((6, value))
    if isinstance(value, list):
        return proto((1, proto(*((3, each) for each in value))))
    return proto(({str: 2, int: 3, bool: 5}[type(value)], value))


def flex(graph, name, inputs, result=F32, **attributes):
    """`result` is a type, or several."""
    if "TensorList" in name:
        attributes.setdefault("element_dtype", _FLOAT)
    pairs = [proto((1, key), (2, _attribute(key, value))) for key, value in attributes.items()]
    definition = proto((2, name.removeprefix("Flex")), *((5, pair) for pair in pairs))
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(name.removeprefix("Flex"))
        builder.Blob(definition)
    options = builder.Finish()
    # TensorFlow marks the NodeDef as a string, which Python's builder would take only as UTF-8.
    options[-4] = options[-4] & 3 | flexbuffers.Type.STRING << 2
    outputs = graph.tensor(result) if isinstance(result, str) else list(map(graph.tensor, result))
    return graph.op(name, inputs, outputs, custom=bytes(options))


def size_of(graph, x, axis):
    shape = graph.op("SHAPE", [x], graph.tensor(I32), out_type=2)
    return graph.op("GATHER", [shape, graph.constant(axis)], graph.tensor(I32))


def for_each(m, graph, count, values, types, body):
    """`body(g, turn, *values)` gives the next values."""

    def goes_on(g, turn, turns, *_):
        return g.op("LESS", [turn, turns], g.tensor("bool"))

    def step(g, turn, turns, *rest):
        return [g.op("ADD", [turn, g.constant(1)]), turns, *body(g, turn, *rest)]

    specs = [((), dtype) for dtype in (I32, I32, *types)]
    graphs = {
        "cond_subgraph_index": subgraph(m, specs, goes_on),
        "body_subgraph_index": subgraph(m, specs, step),
    }
    outputs = [graph.tensor(dtype) for _, dtype in specs]
    return graph.op("WHILE", [graph.constant(0), count, *values], outputs, **graphs)[2:]


def recurrent_layer():
    """From [time, batch, depth] to [time, batch, units], with a list on either side."""
    m = RandomModel()
    x = m.x((5, 2, _DEPTH))
    kernel, recurrent = m.values((_UNITS, _DEPTH), F32) / 4, m.values((_UNITS, _UNITS), F32) / 4
    items = flex(m, "FlexTensorListFromTensor", [x, m.constant([-1, _DEPTH])], LIST)
    time = flex(m, "FlexTensorListLength", [items], I32)
    results = flex(m, "FlexTensorListReserve", [m.constant([-1, _UNITS]), time], LIST)
    shape = m.op("PACK", [size_of(m, x, 1), m.constant(_UNITS)], m.tensor(I32), values_count=2)
    hidden = m.op("FILL", [shape, m.constant(0, F32)], m.tensor(F32))

    def cell(g, turn, items, results, hidden):
        item = flex(g, "FlexTensorListGetItem", [items, turn, g.constant([-1, _DEPTH])])
        pairs = (item, kernel), (hidden, recurrent)
        terms = [g.op("FULLY_CONNECTED", [a, g.constant(w, F32), -1]) for a, w in pairs]
        hidden = g.op("TANH", [g.op("ADD", terms)])
        return items, flex(g, "FlexTensorListSetItem", [results, turn, hidden], LIST), hidden

    _, results, _ = for_each(m, m, time, [items, results, hidden], [LIST, LIST, F32], cell)
    m.output(flex(m, "FlexTensorListStack", [results, m.constant([-1, _UNITS])], num_elements=-1))

    def reference(x):
        states = [np.zeros((x.shape[1], _UNITS), F32)]
        for item in x:
            states.append(np.tanh(item @ kernel.T + states[-1] @ recurrent.T))
        return [np.stack(states[1:])]

    return m, reference


def _rows_in_a_list(make_list, write):
    """`write(g, items, turn, row)` gives the list after a row of the input."""
    m = RandomModel()
    x = m.x((5, 3))
    count = size_of(m, x, 0)

    def step(g, turn, items, x):
        return write(m, g, items, turn, g.op("GATHER", [x, turn])), x

    items, _ = for_each(m, m, count, [make_list(m, count), x], [LIST, F32], step)
    return m.output(flex(m, "FlexTensorListStack", [items, m.constant(-1)]))


def _reserved(m, count):
    return flex(m, "FlexTensorListReserve", [m.constant(-1), count], LIST)


def written_in_one_branch():
    def write(m, g, items, turn, row):
        specs = [((), LIST), ((), I32), ((),)]
        graphs = {
            "then_subgraph_index": subgraph(
                m, specs, lambda h, *given: flex(h, "FlexTensorListSetItem", given, LIST)
            ),
            "else_subgraph_index": subgraph(m, specs, lambda h, items, *_: items),
        }
        first = g.op("GATHER", [row, g.constant(0)])
        is_positive = g.op("GREATER", [first, g.constant(0, F32)], g.tensor("bool"))
        return g.op("IF", [is_positive, items, turn, row], g.tensor(LIST), **graphs)

    return _rows_in_a_list(_reserved, write), lambda x: [np.where(x[:, :1] > 0, x, 0)]


def grown_by_writing():
    def write(m, g, *operands):
        return flex(g, "FlexTensorListSetItem", operands, LIST, resize_if_index_out_of_bounds=True)

    return _rows_in_a_list(lambda m, _: _reserved(m, m.constant(0)), write), lambda x: [x]


def grown_by_pushing():
    def empty(m, _):
        return flex(m, "FlexEmptyTensorList", [m.constant([-1]), m.constant(-1)], LIST)

    def write(m, g, items, turn, row):
        return flex(g, "FlexTensorListPushBack", [items, row], LIST)

    return _rows_in_a_list(empty, write), lambda x: [x]


def without_a_loop():
    m = RandomModel()
    x, index, any_shape = m.x((2, 3)), m.x((), I32, bounds=(0, 3)), m.constant(-1)
    items = _reserved(m, m.constant(3))
    items = flex(m, "FlexTensorListScatterIntoExistingList", [items, x, m.constant([2, 0])], LIST)
    items = flex(m, "FlexTensorListResize", [items, m.constant(4)], LIST)
    items = flex(m, "FlexTensorListSetItem", [items, index, m.constant([1, 2, 3], F32)], LIST)
    m.output(flex(m, "FlexTensorListGather", [items, m.constant([3, 0]), any_shape]))
    no_lengths = m.constant([], "int64")
    m.output(flex(m, "FlexTensorListConcatV2", [items, any_shape, no_lengths], (F32, "int64")))

    def reference(x, index):
        rows = np.zeros((4, 3), F32)
        rows[[2, 0]] = x
        rows[index] = 1, 2, 3
        return [rows[[3, 0]], rows.ravel(), np.full(4, 3)]

    return m, reference


def _pooled(x, reduce, taps, strides, padding):
    margins = [(0, 0)] * 5
    for axis, (count, stride) in enumerate(zip(taps, strides, strict=True), start=1):
        overhang = max((math.ceil(x.shape[axis] / stride) - 1) * stride + count - x.shape[axis], 0)
        margins[axis] = (overhang // 2, overhang - overhang // 2) if padding == "SAME" else (0, 0)
    padded = np.pad(x, margins, constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, taps, (1, 2, 3))
    return reduce(windows[:, :: strides[0], :: strides[1], :: strides[2]], axis=(5, 6, 7))


def pooling_and_erf():
    m = RandomModel()
    x = m.x((2, 5, 6, 7, 3))
    forms = [
        ("FlexMaxPool3D", np.nanmax, (2, 2, 2), (2, 2, 2), "VALID"),
        ("FlexMaxPool3D", np.nanmax, (3, 1, 2), (1, 2, 3), "SAME"),
        ("FlexAvgPool3D", np.nanmean, (3, 2, 3), (2, 1, 2), "SAME"),
    ]
    for name, _, taps, strides, padding in forms:
        m.output(flex(m, name, [x], ksize=[1, *taps, 1], strides=[1, *strides, 1], padding=padding))
    m.output(flex(m, "FlexErf", [x]))

    def reference(x):
        return [*(_pooled(x, *form[1:]) for form in forms), np.vectorize(math.erf, [F32])(x)]

    return m, reference


def inverse_fourier():
    m = RandomModel()
    spectra = flex(m, "FlexComplex", [m.x((2, 33)), m.x((2, 33))], "complex64")
    lengths = (64, 128, 16, 20, 7)
    for length in lengths:
        m.output(flex(m, "FlexIRFFT", [spectra, m.constant([length])]))
    return m, lambda a, b: [np.fft.irfft(a + 1j * b, length).astype(F32) for length in lengths]


LOOPS = (recurrent_layer, written_in_one_branch, grown_by_writing, grown_by_pushing)
STRAIGHT = (without_a_loop, pooling_and_erf, inverse_fourier)
