"""A tensor list is held as one tensor, whose first axis counts the items.

TensorFlow may leave the items' shape open until the first is written. Until then the tensor is
empty. It is replaced by zeros before a loop that writes it, so that the loop can work in place.
"""

import functools
from collections.abc import Sequence

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.builder import Body, Builder, TensorSpec
from tvm_tflite_ext.convert.value import Value


def is_unwritten(value: Value) -> bool:
    return value.is_list and not value.size


def zeros_like(builder: Builder, items: Value, written: TensorSpec) -> Value:
    """A list as long as `items`, of zeros in the shape of the items of the `written` list."""
    shape, dtype = written
    return builder.zeros((*items.shape[:1], *shape[1:]), dtype)


def ready_for_loop(builder: Builder, body: Body, values: Sequence[Value]) -> Sequence[Value]:
    """The values that a loop starts with, where each list has the items that the body writes."""
    if not any(map(is_unwritten, values)):
        return values
    pairs = zip(values, builder.result_specs(body, values), strict=True)
    return [
        _reserved(builder, value, spec, values) if is_unwritten(value) else value
        for value, spec in pairs
    ]


def with_equal_items(
    builder: Builder, if_true: Body, if_false: Body, values: Sequence[Value]
) -> tuple[Body, Body]:
    """The branches of an IF, each of which gives zeros for a list that only the other writes."""

    def completed(body: Body, others: Sequence[TensorSpec], given: Sequence[Value]) -> list[Value]:
        results = list(body(given))
        for place, (result, spec) in enumerate(zip(results, others, strict=False)):
            if is_unwritten(result) and sizes.product(spec[0]):
                results[place] = _reserved(builder, result, spec, given)
        return results

    when_true, when_false = (builder.result_specs(body, values) for body in (if_true, if_false))
    return (
        functools.partial(completed, if_true, when_false),
        functools.partial(completed, if_false, when_true),
    )


def _reserved(
    builder: Builder, items: Value, written: TensorSpec, in_scope: Sequence[Value]
) -> Value:
    known = sizes.symbols_in(*(size for value in in_scope for size in value.shape))
    if not set(sizes.symbols_in(*written[0][1:])).issubset(known):
        raise UnsupportedModelError(f"the items of the list {items.name!r} may differ in shape")
    return zeros_like(builder, items, written)
