"""We know the fields that LiteRT knows, and refuse the others wherever they could matter."""

import inspect
import re
import struct

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as litert
from support import F32, I8, RandomModel
from weight_formats import blockwise, set_details, sparse_matrix

import tvm_tflite_ext as ext
from tvm_tflite_ext.base.dtypes import TYPE_NAMES
from tvm_tflite_ext.model import schema
from tvm_tflite_ext.model.options import table_name
from tvm_tflite_ext.model.reader import read_model


def member_names(enumeration):
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


OPTIONS_TABLES = sorted(
    name
    for union in (litert.BuiltinOptions, litert.BuiltinOptions2)
    for code, name in member_names(union).items()
    if code
)
# These belong to tensors that are refused, or that hold no numbers.
NEVER_READ = {
    "CustomQuantization",
    "ExternalBuffer",
    "ExternalBufferGroup",
    "MultiAxisQuantization",
    "VariantSubType",
}


class Recorder:
    """In place of a flatbuffers.Builder, it notes what LiteRT's generated writers ask of it."""

    def __getattr__(self, method):
        def record(*arguments):
            self.call = method, arguments

        return record


def litert_slots(table):
    getattr(litert, f"{table}Start")(recorder := Recorder())
    return recorder.call[1][0]


def litert_fields(table):
    """For each field: its slot, the type that is stored there, and its default."""
    found = {}
    for name in filter(re.compile(f"{table}Add[A-Z]").match, vars(litert)):
        getattr(litert, name)(recorder := Recorder(), 0)
        method, (slot, _, default) = recorder.call
        stored = method.removeprefix("Prepend").removesuffix("Slot").lower()
        field = name.removeprefix(f"{table}Add")
        if getter := getattr(getattr(litert, table), f"{field}AsNumpy", None):
            stored = re.search(r"\.(\w+)Flags, o", inspect.getsource(getter))[1].lower()
            stored = f"[{stored}]"
        found[field.lower()] = slot, stored, default
    return found


def our_fields(table):
    found = {}
    for name, (slot, kind, default) in schema.fields(table).items():
        if kind in schema.ENUMERATIONS:
            kind = schema.ENUMERATIONS[kind].dtype
        elif kind in ("string", "union") or kind.strip("[]")[0].isupper():
            kind = "uoffsettrelative"
        if kind != "retired":
            found[name.replace("_", "")] = slot, kind, default
    return found


def test_our_fields_are_litert_s():
    tables = {name for name in vars(litert) if hasattr(litert, f"{name}Start")}
    assert tables > set(OPTIONS_TABLES)
    for table in sorted(tables - NEVER_READ):
        assert our_fields(table) == litert_fields(table), table
        assert len(schema.fields(table)) == litert_slots(table), table


def test_our_enumerations_are_litert_s():
    for name, enumeration in schema.ENUMERATIONS.items():
        if not name.startswith("Circle"):
            members = member_names(getattr(litert, name))
            assert sorted(members) == list(range(enumeration.members)), name
    assert member_names(litert.BuiltinOperator) == schema.OPERATOR_NAMES
    first, second = schema.OPTIONS_UNIONS.values()
    assert first.items() >= member_names(litert.BuiltinOptions).items()
    assert second == member_names(litert.BuiltinOptions2)
    type_names = member_names(litert.TensorType).values()
    assert tuple(name.lower() for name in type_names) == TYPE_NAMES


def add_unknown_field(content, table, name):
    """Give a table of LiteRT's reader a longer vtable, at the end of the file."""
    position = getattr(table, "_tab", table).Pos
    vtable = position - struct.unpack_from("<i", content, position)[0]
    size = struct.unpack_from("<H", content, vtable)[0]
    entries = content[vtable + 2 : vtable + size].ljust(2 + 2 * litert_slots(name), b"\0")
    struct.pack_into("<i", content, position, position - len(content))
    content += struct.pack("<H", len(entries) + 4) + entries + struct.pack("<H", 4)


def root_of(content):
    return litert.Model.GetRootAs(bytes(content))


@pytest.mark.parametrize("tables", np.array_split(OPTIONS_TABLES, 4), ids=lambda names: names[0])
def test_an_unknown_option_is_refused_with_its_operator(tables):
    users = {table_name(name): name for name in schema.OPERATOR_NAMES.values()}
    m = RandomModel()
    x = m.x((2,))
    for table in tables:
        m.output(m.op(users[table], [x]))
    content = bytearray(m.content())
    graph = root_of(content).Subgraphs(0)
    for index, table in enumerate(tables):
        operator = graph.Operators(index)
        add_unknown_field(content, operator.BuiltinOptions() or operator.BuiltinOptions2(), table)
    with pytest.raises(ext.UnsupportedModelError) as refusal:
        ext.from_tflite(content)
    for index, table in enumerate(tables):
        line = rf"{users[table]} \(operator {index},.* {table} table has the unknown field"
        assert re.search(line, str(refusal.value))


def two_layers():
    """Tensor 1 is blockwise, tensor 4 is sparse, and the last is unused."""
    m = RandomModel()
    hidden = m.op("FULLY_CONNECTED", [m.x((1, 32)), blockwise(m, (4, 32), "int4", 32)])
    m.output(m.op("FULLY_CONNECTED", [hidden, sparse_matrix(m, 3, 4)]))
    m.c((2,), I8)
    return m


def tensor(root, index):
    return root.Subgraphs(0).Tensors(index)


FIRST, SECOND = (rf"FULLY_CONNECTED \(operator {index}.*" for index in (0, 1))
BLOCKWISE, SPARSE = rf"{FIRST}tensor 1 \('t1'\).*", rf"{SECOND}tensor 4 \('t4'\).*"


@pytest.mark.parametrize(
    ("name", "find", "named"),
    [
        ("Operator", lambda root: root.Subgraphs(0).Operators(0), FIRST),
        ("OperatorCode", lambda root: root.OperatorCodes(1), SECOND),
        ("Tensor", lambda root: tensor(root, 0), f"{FIRST}'t0'.*"),
        ("Tensor", lambda root: tensor(root, 2), f"{BLOCKWISE}scales.*'t2'.*"),
        ("Tensor", lambda root: tensor(root, 5), f"{SECOND}tensor 5.*"),
        ("Buffer", lambda root: root.Buffers(1), BLOCKWISE),
        ("QuantizationParameters", lambda root: tensor(root, 1).Quantization(), BLOCKWISE),
        ("BlockwiseQuantization", lambda root: tensor(root, 1).Quantization().Details(), BLOCKWISE),
        ("SparsityParameters", lambda root: tensor(root, 4).Sparsity(), SPARSE),
        ("DimensionMetadata", lambda root: tensor(root, 4).Sparsity().DimMetadata(0), SPARSE),
        (
            "Int32Vector",
            lambda root: tensor(root, 4).Sparsity().DimMetadata(1).ArrayIndices(),
            SPARSE,
        ),
    ],
)
def test_an_unknown_field_is_refused_with_an_operator(name, find, named):
    content = bytearray(two_layers().content())
    add_unknown_field(content, find(root_of(content)), name)
    with pytest.raises(ext.UnsupportedModelError, match=f"{named}{name} table has the unknown"):
        ext.from_tflite(content)


@pytest.mark.parametrize(
    ("owner", "field", "value", "message"),
    [
        (lambda g: g.operators[0], "builtinOptions2Type", 24, f"{FIRST}unknown BuiltinOptions2"),
        (lambda g: g.operators[0], "builtinOptionsType", 127, f"{FIRST}unknown BuiltinOptions"),
        (lambda g: g.operators[0], "customOptionsFormat", 1, f"{FIRST}unknown CustomOptions"),
        (lambda g: g.operators[1].builtinOptions, "fusedActivationFunction", 6, SECOND),
        (lambda g: g.tensors[0], "type", 23, f"{FIRST}unknown TensorType 23"),
        (lambda g: g.tensors[1].quantization, "detailsType", 4, f"{BLOCKWISE}QuantizationDetails"),
        (lambda g: g.tensors[4].sparsity.dimMetadata[0], "format", 2, f"{SPARSE}DimensionType"),
        (lambda g: g.tensors[4].sparsity.dimMetadata[1], "arrayIndicesType", 4, SPARSE),
    ],
)
def test_an_unknown_member_is_refused_with_an_operator(owner, field, value, message):
    m = two_layers()
    setattr(owner(m.graph), field, value)
    with pytest.raises(ext.UnsupportedModelError, match=message):
        ext.from_tflite(m.content())


@pytest.mark.parametrize("member", ["CustomQuantization", "MultiAxisQuantization"])
def test_quantization_without_a_kernel_joins_the_other_problems(member):
    m = two_layers()
    set_details(m, 1, member, getattr(litert, f"{member}T")())
    m.output(m.op("Missing", [0], custom=b""))
    with pytest.raises(ext.UnsupportedModelError, match=f"2 problems:\n- {BLOCKWISE}{member}"):
        ext.from_tflite(m.content())


def compression_metadata(index):
    builder = flatbuffers.Builder()

    def table_with_vector(slot, element):
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(element)
        vector = builder.EndVector()
        builder.StartObject(slot + 1)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        return builder.EndObject()

    builder.StartObject(3)
    builder.PrependInt32Slot(0, index, 0)
    subgraph = table_with_vector(0, builder.EndObject())
    builder.Finish(table_with_vector(1, subgraph))
    return np.frombuffer(builder.Output(), np.uint8)


def test_weights_compressed_for_micro_are_unsupported():
    m = RandomModel()
    m.output(m.dense(m.x((1, 8), I8), 8, 4))
    m.model.buffers[1].data = m.model.buffers[1].data[:8]
    m.model.metadata = [litert.MetadataT("COMPRESSION_METADATA", len(m.model.buffers))]
    m.model.buffers.append(litert.BufferT(compression_metadata(1)))
    with pytest.raises(ext.UnsupportedModelError, match=f"{FIRST}'t1'.*TFLite Micro"):
        ext.from_tflite(m.content())


def test_an_output_without_an_operator_is_refused_too():
    m = RandomModel()
    m.graph.tensors[m.output(m.c((2,), F32)).graph.outputs[0]].type = 23
    with pytest.raises(ext.UnsupportedModelError, match=r"'t0'.*unknown TensorType"):
        read_model(m.content())


def test_what_cannot_change_a_result_is_accepted():
    m = two_layers()
    m.graph.operators[0].debugMetadataIndex = 3
    m.model.metadata = [litert.MetadataT("notes", 1)]
    m.graph.tensors[m.c((2,))].type = 99
    content = bytearray(m.content())
    root = root_of(content)
    add_unknown_field(content, root, "Model")
    add_unknown_field(content, root.Subgraphs(0), "SubGraph")
    add_unknown_field(content, root.Metadata(0), "Metadata")
    add_unknown_field(content, tensor(root, 6).Quantization(), "QuantizationParameters")
    assert "main" in ext.from_tflite(content)
