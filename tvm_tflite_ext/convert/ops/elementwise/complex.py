"""Complex tensors, which are held as real ones with a last axis of two."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from tvm_tflite_ext.convert.builder import Builder
from tvm_tflite_ext.convert.node import Node
from tvm_tflite_ext.convert.value import Value

COMPLEX = ("complex64", "complex128")


def part(builder: Builder, value: Value, which: int) -> Value:
    """The real (0) or imaginary (1) part."""
    return builder.reshape(builder.split(value, value.rank - 1, (1, 1))[which], value.shape[:-1])


def each_part(convert: Callable[[Builder, Node], Any]) -> Callable[[Builder, Node], Any]:
    """Extend to complex tensors a converter that treats both parts alike."""

    @functools.wraps(convert)
    def wrapper(builder: Builder, node: Node) -> Any:
        if not any(value.is_complex for value in node.inputs):
            return convert(builder, node)
        results = []
        for which in (0, 1):
            operands = [
                part(builder, v, which) if v is not None and v.is_complex else v
                for v in node.operands
            ]
            results.append(convert(builder, dataclasses.replace(node, operands=operands)))
        if isinstance(results[0], Value):
            return builder.stack(results, results[0].rank)
        return [builder.stack(pair, pair[0].rank) for pair in zip(*results, strict=True)]

    return wrapper
