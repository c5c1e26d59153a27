"""The protocol buffers inside models and bundles, with only the fields that this package reads.

A message lists its fields as `name:number:kind`. A kind is a scalar type or another message, and
stands in brackets if the field repeats.
"""

import functools
from typing import Any

from tvm_tflite_ext.base.errors import InvalidModelError
from tvm_tflite_ext.base.mapping import Content

_MESSAGES = {
    # TensorFlow's, in the options of a Flex operator.
    "NodeDef": "attr:5:[Attribute]",
    "Attribute": "key:1:string value:2:AttrValue",
    "AttrValue": "list:1:ListValue s:2:bytes i:3:int64 b:5:bool type:6:int32",
    "ListValue": "i:3:[int64]",
    # LiteRT-LM's.
    "LlmMetadata": """start_token:1:Token stop_tokens:2:[Token] prompt_templates:3:Roles
        jinja_prompt_template:7:string""",
    "Token": "token_ids:1:TokenIds token_str:2:string",
    "TokenIds": "ids:1:[int32]",
    "Roles": "user:1:Affixes model:2:Affixes",
    "Affixes": "prefix:1:string suffix:2:string",
    # MediaPipe's.
    "LlmParameters": """start_token_id:4:int32 stop_tokens:5:[string] start_token:6:string
        prompt_template:8:TaskAffixes prompt_templates:17:TaskRoles""",
    "TaskRoles": "user:1:TaskAffixes model:2:TaskAffixes",
    "TaskAffixes": "prefix:2:string suffix:3:string",
}
_PACKAGE = "tvm_tflite_ext"


def parse(message: str, content: Content) -> Any:
    # Few models have such a message, so the others need not wait for this import.
    from google.protobuf.message import DecodeError

    try:
        return _classes()[f"{_PACKAGE}.{message}"].FromString(bytes(content))
    except DecodeError:
        raise InvalidModelError(f"its {message} message is damaged") from None


@functools.cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, message_factory

    field_type = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=_PACKAGE, package=_PACKAGE, syntax="proto3")
    for message_name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for declaration in declarations.split():
            name, number, written_kind = declaration.split(":")
            kind = written_kind.strip("[]")
            field = message.field.add(name=name, number=int(number))
            is_repeated = kind != written_kind
            field.label = field_type.LABEL_REPEATED if is_repeated else field_type.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field_type.TYPE_MESSAGE, kind
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])
