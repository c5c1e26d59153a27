"""The options of a Flex operator: a FlexBuffers vector of its name and its TensorFlow NodeDef."""

from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.convert.node import Node, flexbuffer_root
from tvm_tflite_ext.model import protos

# By the number of TensorFlow's DataType.
_TYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64",
    10: "bool", 19: "float16",
}  # fmt: skip


class Attributes:
    """An attribute that is left out reads as zero, or as empty."""

    def __init__(self, node: Node) -> None:
        with flexbuffer_root(node.custom_data, "name and NodeDef") as root:
            definition = bytes(root.AsVector[1].AsStringBytes)
        self._values = {each.key: each.value for each in protos.parse("NodeDef", definition).attr}

    def integer(self, name: str, default: int) -> int:
        return self._values[name].i if name in self._values else default

    def integers(self, name: str) -> list[int]:
        return list(self._values[name].list.i) if name in self._values else []

    def flag(self, name: str) -> bool:
        return name in self._values and self._values[name].b

    def text(self, name: str) -> str:
        return self._values[name].s.decode(errors="replace") if name in self._values else ""

    def dtype(self, name: str) -> str:
        number = self._values[name].type if name in self._values else 0
        if number not in _TYPES:
            supported = ", ".join(_TYPES.values())
            raise UnsupportedModelError(f"its {name} is none of the supported types, {supported}")
        return _TYPES[number]
