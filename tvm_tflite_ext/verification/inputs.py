"""Inputs that a verification makes up."""

import enum

import numpy as np

from tvm_tflite_ext.base import dtypes
from tvm_tflite_ext.base.dtypes import Array, FixedShape
from tvm_tflite_ext.model.graph import Graph
from tvm_tflite_ext.runtime.manifest import TensorInfo

_SAMPLE_RATE = 44_100


class Domain(enum.Enum):
    """The values that an input may take."""

    ANY = enum.auto()
    POSITIVE = enum.auto()
    # Positive, but with zeros for the wide integers, which lie inside any axis.
    FIRST_INDEX = enum.auto()
    SAMPLE_RATE = enum.auto()


# By an operator's name and the position of an operand.
_OPERAND_DOMAINS = {
    ("DIV", 1): Domain.POSITIVE,
    ("FLOOR_DIV", 1): Domain.POSITIVE,
    ("FLOOR_MOD", 1): Domain.POSITIVE,
    ("POW", 1): Domain.POSITIVE,
    ("RSQRT", 0): Domain.POSITIVE,
    ("SQRT", 0): Domain.POSITIVE,
    ("Mfcc", 1): Domain.SAMPLE_RATE,
}
# These hand on the values of their first operand.
_PASSING = ("BROADCAST_TO", "CAST", "EXPAND_DIMS", "QUANTIZE", "RESHAPE", "SQUEEZE", "TRANSPOSE")


def domains_in(graph: Graph) -> dict[int, Domain]:
    """Find the tensors whose values an operator restricts. Floats have a result for any value."""
    found: dict[int, Domain] = {}
    for operator in reversed(graph.operators):
        for position, index in enumerate(operator.inputs):
            domain = _OPERAND_DOMAINS.get((operator.name, position))
            if domain and not dtypes.is_float(graph.tensors[index].type):
                found[index] = domain
        if operator.name in _PASSING and operator.outputs[0] in found:
            found[operator.inputs[0]] = found[operator.outputs[0]]
    return found


def varied_input(
    info: TensorInfo,
    generator: np.random.Generator,
    run: int = 0,
    shape: FixedShape | None = None,
    domain: Domain = Domain.ANY,
) -> Array:
    """Noise on even runs. Odd ones are smooth, which drives a network further from its average."""
    shape = info.largest_shape if shape is None else shape
    noise: Array = generator.uniform(-1, 1, shape)
    if run % 2 and noise.size > 1:
        for axis in range(noise.ndim):
            noise = noise.cumsum(axis)
        noise = (noise - noise.min()) / (np.ptp(noise) or 1) * 2 - 1

    if domain is Domain.SAMPLE_RATE:
        values = np.full(shape, _SAMPLE_RATE)
    elif info.dtype in dtypes.QUANTIZED or info.dtype in dtypes.SUB_BYTE_BITS:
        low, high = dtypes.finite_range(info.dtype)
        if domain is not Domain.ANY:
            low = min(max(info.zero_points, default=0) + 1, high)
        values = np.rint(low + (noise + 1) / 2 * (high - low))
    elif info.dtype == "bool":
        values = noise > 0 if domain is Domain.ANY else np.ones(shape)
    elif info.dtype in dtypes.INTEGERS:
        # Wider integers are mostly indices or divisors, for which 1 and 2 are safest.
        values = np.zeros(shape) if domain is Domain.FIRST_INDEX else np.rint(1.5 + noise / 2)
    elif info.dtype.startswith("complex"):
        values = noise + 1j * generator.uniform(-1, 1, shape)
    else:
        # From 1 on, so that a cast to an integer is positive too.
        values = noise if domain is Domain.ANY else noise + 2
    return np.asarray(values).astype(dtypes.numpy_type(info.dtype))
