"""A scan whose sizes vary, as a loop that fills its result row by row."""

from collections.abc import Sequence

from tvm_tflite_ext.base import sizes
from tvm_tflite_ext.convert import varying
from tvm_tflite_ext.convert.builder import Body, Builder, TensorSpec
from tvm_tflite_ext.convert.value import Value
from tvm_tflite_ext.ir.primitives import Scatter


def scan_by_loop(
    builder: Builder, body: Body, sequence: Value, carried: Sequence[Value], item: TensorSpec
) -> list[Value]:
    """Do `Builder.scan` with a loop. `item` describes the result of one step."""
    length, (item_shape, dtype) = sequence.shape[0], item
    placing = Scatter("set", length, sizes.product(item_shape), count=1)

    def has_more(values: Sequence[Value]) -> list[Value]:
        return [builder.map(lambda i, n: i < n, values[0], varying.from_size(builder, length))]

    def take_step(values: Sequence[Value]) -> list[Value]:
        index, items, stacked, *state = values
        result, *state = body([builder.gather(items, index), *state])
        stacked = builder.emit(placing, [stacked, index, result], stacked.shape, dtype)
        return [builder.map(lambda i: i + 1, index), items, stacked, *state]

    blank = builder.broadcast_to(builder.constant(0, dtype), (length, *item_shape))
    first = [builder.constant(0, "int32"), sequence, blank, *carried]
    return builder.loop(has_more, take_step, first)[2:]
