"""What a package keeps of the file that it was compiled from. No run depends on it."""

from collections.abc import Mapping
from typing import NamedTuple

from tvm_tflite_ext.base.dtypes import Shape
from tvm_tflite_ext.base.metadata import TensorMetadata


class FileTensor(NamedTuple):
    """An input or output as the file declares it. `name` need not be unique, as a package's is."""

    index: int  # type: ignore[assignment]  # It hides a tuple's method.
    name: str
    open_axes: tuple[int, ...]
    metadata: TensorMetadata | None


class Origin(NamedTuple):
    """What the file says of one signature. `inputs` and `outputs` go with the signature's own."""

    subgraph: int
    inputs: tuple[FileTensor, ...]
    outputs: tuple[FileTensor, ...]
    # By a tensor's index, its shape where that is not the declared one.
    shapes: Mapping[int, Shape]
    # By a variable tensor's index, the name of the state that holds it.
    variables: Mapping[int, str]
