"""The audit's cases again, on shapes that are not fixed.

A variant is one form of a case, changed in one of three ways:

- `size=4`: every input axis of that size is open.
- `masked`: each input's rows are selected by a mask, as after tf.boolean_mask.
- `computed=1`: the operator's constant integer operand at that position is an input.
"""

import itertools
from typing import NamedTuple

import numpy as np
from guarded import Guarded
from support import I32, I64, RandomModel, assert_equal

import tvm_tflite_ext as ext
from audit.table import CASES
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.verification.reference import reference_tensors

# Longer integer constants are weights and biases.
_MOST_COMPUTED = 8
_MAX_ELEMENTS = 1 << 14


class Variant(NamedTuple):
    name: str
    dtype: str
    form: int
    change: str
    number: int = 0

    def __str__(self):
        change = self.change if self.change == "masked" else f"{self.change}={self.number}"
        return f"{self.name}-{self.dtype}-{self.form}-{change}"


def form_of(name, dtype, form):
    """A model of only that form, or None if the case has fewer."""
    model = RandomModel((name, dtype))
    forms = CASES[name, dtype](model, name, dtype)
    for _ in itertools.islice(forms, form):
        model.graph.operators.clear()
    outputs = next(forms, None)
    if outputs is None:
        return None
    read = {index for operator in model.graph.operators for index in operator.inputs}
    kept = [pair for pair in zip(model.graph.inputs, model.ranges, strict=True) if pair[0] in read]
    model.graph.inputs = [index for index, _ in kept]
    model.ranges = [spec for _, spec in kept]
    return model.output(outputs)


def variants_of(name, dtype):
    for form in itertools.count():
        model = form_of(name, dtype, form)
        if model is None:
            return
        sizes = sorted({size for shape, _, _ in model.ranges for size in shape})
        yield from (Variant(name, dtype, form, "size", size) for size in sizes)
        if sizes and not dtype.startswith("complex"):
            yield Variant(name, dtype, form, "masked")
        for position, index in enumerate(model.graph.operators[0].inputs):
            if _small_integers(model, index) is not None:
                yield Variant(name, dtype, form, "computed", position)


def _small_integers(model, index):
    tensor, dtype = model.graph.tensors[index], model.dtype_of(index)
    data = model.model.buffers[tensor.buffer].data
    if index < 0 or data is None or dtype not in (I32, I64) or tensor.quantization:
        return None
    array = data.view(dtype).reshape(tensor.shape)
    return array if array.size <= _MOST_COMPUTED else None


class Trial(NamedTuple):
    """The first feed gives the operator what the fixed case does."""

    model: RandomModel
    input_shapes: dict | None
    feeds: list


def _opened(model, opened):
    def shape_with(shape, size):
        return [size if each == opened else each for each in shape]

    def feed(size):
        return [model.values(shape_with(shape, size), *rest) for shape, *rest in model.ranges]

    most = 2 * opened + 3
    names = [model.graph.tensors[index].name for index in model.graph.inputs]
    shapes = [shape_with(shape, f"n=1..{most}") for shape, _, _ in model.ranges]
    sizes = dict.fromkeys([opened, 1, most, 2 * opened, opened + 1, max(opened - 1, 1)])
    return Trial(model, dict(zip(names, shapes, strict=True)), list(map(feed, sizes)))


def _masked(model, _):
    """Inputs of equal length get equal masks, which the compiler cannot know."""
    operators, model.graph.operators = model.graph.operators, []
    selected, lengths = {}, []
    for x, (shape, _, _) in zip(list(model.graph.inputs), model.ranges, strict=True):
        if shape:
            found = model.op("WHERE", [model.input(shape[:1], "bool")], model.tensor(I64, (1, 1)))
            rows = model.op("SQUEEZE", [found], model.tensor(I64, (1,)), squeeze_dims=[1])
            selected[x] = model.op("GATHER", [x, rows], model.like(x, (1, *shape[1:])))
            lengths.append(shape[0])
    for operator in operators:
        operator.inputs = [selected.get(index, index) for index in operator.inputs]
    model.graph.operators += operators

    def feed(keeps):
        return [*model.feed(), *(keeps(np.arange(length)) for length in lengths)]

    rules = [lambda i: i >= 0, lambda i: i < 0, lambda i: i % 2 == 0, lambda i: i > 0]
    return Trial(model, None, list(map(feed, rules)))


def _computed(model, position):
    operator = model.graph.operators[0]
    array = _small_integers(model, operator.inputs[position])
    operator.inputs[position] = model.input(array.shape, array.dtype.name)
    moves = [0, 1, -1, *(model.rng.integers(-2, 3, array.shape) for _ in range(4))]
    feeds = [[*model.feed(), np.asarray(array + move, array.dtype)] for move in moves]
    return Trial(model, None, feeds)


_CHANGES = {"size": _opened, "masked": _masked, "computed": _computed}


def _litert(content, kernels, feed):
    """None if it refuses or crashes."""
    entry = choose_entry(read_model(content), None, None)
    try:
        return reference_tensors(entry, kernels, entry.graph.outputs, [feed], False)[0]
    except ext.ExecutionError:
        return None


def refusals_of(variant, folder, kernels="reference"):
    """The errors where LiteRT gives results. All else must equal LiteRT, between guard pages.

    Each run starts afresh. Where LiteRT refuses, we must only stay inside our memory.
    """
    model = form_of(*variant[:3])
    model, input_shapes, feeds = _CHANGES[variant.change](model, variant.number)
    content = model.content()
    try:
        package = ext.compile(content, input_shapes=input_shapes, max_elements=_MAX_ELEMENTS)
    except (ext.InvalidModelError, ext.UnsupportedModelError) as error:
        return [str(error)]
    refusals = []
    for number, feed in enumerate(feeds):
        wanted = _litert(content, kernels, feed)
        try:
            found = Guarded(package, folder, at_end=number % 2 == 0).run(feed)
        except ext.ExecutionError as error:
            if wanted is not None:
                refusals.append(f"{_described(feed)}: {error}")
            continue
        if wanted is not None:
            try:
                assert_equal(found, wanted)
            except AssertionError as error:
                raise AssertionError(f"{_described(feed)}: {error}") from None
    return refusals


def _described(feed):
    """By their shapes, but short vectors of integers in full."""
    return [x.tolist() if x.size <= _MOST_COMPUTED and x.dtype == I32 else x.shape for x in feed]
