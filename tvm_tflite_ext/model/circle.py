"""Circle, the format of Samsung's ONE. It is TFLite's, with additions at negative codes."""

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.mapping import Content
from tvm_tflite_ext.model.table import Table

ROOT_TABLE = "CircleModel"
# Samsung's tico leaves the version at 0.
SCHEMA_VERSIONS = (0, 3)
OPERATOR_NAMES = {
    -2: "INSTANCE_NORM",
    -3: "BCQ_FULLY_CONNECTED",
    -4: "BCQ_GATHER",
    -5: "GRU",
    -6: "RMS_NORM",
    -7: "ROPE",
    -8: "RUN_MODEL",
    -9: "ATTENTION",
}
TYPE_NAMES = {-1: "uint4"}
_REFUSED_TYPES = {
    -2: "GGML_Q4_0",
    -3: "GGML_Q4_1",
    -4: "GGML_Q8_0",
    -5: "GGML_Q8_1",
    -6: "MXFP4",
    -7: "MXINT8",
}


def is_circle(content: Content) -> bool:
    return content[4:8] == b"CIR0"


def check_graph(table: Table) -> None:
    if table.integer("data_format"):
        raise UnsupportedModelError("the model's data format is CHANNELS_FIRST; convert it as NHWC")


def check_tensor(table: Table) -> None:
    if table.integer("compression_type"):
        raise UnsupportedModelError("its data is compressed; use the model from before that")
    if type_name := _REFUSED_TYPES.get(table.integer("type")):
        raise UnsupportedModelError(f"it has Circle's type {type_name}, which is not supported")
