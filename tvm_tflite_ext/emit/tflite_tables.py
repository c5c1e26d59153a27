"""The C that describes compiled models to the files c/tflite_*.h."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tvm_tflite_ext.base import dtypes, sizes
from tvm_tflite_ext.base.dtypes import FixedShape
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.emit.c_syntax import C_SIZES, block, braces, float_literal, literal, table
from tvm_tflite_ext.runtime.manifest import InputAxis, SignatureInfo, TensorInfo, shape_text
from tvm_tflite_ext.runtime.origin import FileTensor, Origin
from tvm_tflite_ext.runtime.package import Package

# By their names in TfLiteType, after kTfLite.
_TYPES = {
    name.lower(): f"kTfLite{name}"
    for name in (
        *("Float16", "BFloat16", "Float32", "Float64", "Complex64", "Complex128", "Bool"),
        *("Int8", "Int16", "Int32", "Int64", "UInt8", "UInt16", "UInt32", "UInt64"),
    )
}
_OPEN_SIZE = -1


class CompiledFile(NamedTuple):
    """A package, and what the API tells of the file that it came from."""

    package: Package
    # As the command line names it.
    path: str
    file_bytes: int
    file_checksum: int
    # The keys of its signatures, in the file's order.
    keys: Sequence[str]
    # By subgraph and then by tensor, the shapes that the file declares.
    declared: Sequence[Sequence[FixedShape]]

    @property
    def name(self) -> str:
        return self.package.manifest.module_name


def definitions(files: Sequence[CompiledFile]) -> str:
    sections = [section for file in files for section in _sections(file)]
    sections.append(table("TfLiteModel models", map(_model_row, files), end="{0}"))
    return "\n\n".join("\n".join(lines) for lines in sections)


def _sections(file: CompiledFile) -> list[list[str]]:
    manifest = file.package.manifest
    sections = [[f'#include "{file.name}.h"', f"MODEL_CALLS({file.name});"]]
    state_numbers = {state.name: number for number, state in enumerate(manifest.states)}
    rows = []
    for number, signature in enumerate(manifest.signatures):
        origin = manifest.origins[number]
        declared = file.declared[origin.subgraph]
        function = f"{file.name}_shapes_{number}"
        sections.append(block(f"INFER_SHAPES({function})", _inferring(signature, origin, declared)))
        flag_prefix = "/".join(filter(None, (file.path, signature.key)))
        inputs = _side(signature.inputs, origin.inputs, declared, flag_prefix)
        outputs = _side(signature.outputs, origin.outputs, declared, flag_prefix=None)
        variables = _counted("int", [state_numbers[name] for name in origin.variables.values()])
        rows.append(braces([literal(signature.key), inputs, outputs, function, variables]))
    return [*sections, table(f"struct signature_facts {file.name}_signatures", rows, end="{0}")]


def _model_row(file: CompiledFile) -> str:
    manifest = file.package.manifest
    subgraphs = [origin.subgraph for origin in manifest.origins]
    main = subgraphs.index(0) if 0 in subgraphs else -1
    keys = [signature.key for signature in manifest.signatures]
    listed = _counted("int", [keys.index(key) for key in file.keys if key in keys])
    identity = f"{file.file_bytes}ull, {file.file_checksum}u"
    signatures = f"{len(keys)}, {file.name}_signatures"
    return braces([identity, f"&{file.name}_calls", signatures, main, listed])


def _side(
    infos: Sequence[TensorInfo],
    in_file: Sequence[FileTensor],
    declared: Sequence[FixedShape],
    flag_prefix: str | None,
) -> str:
    """`flag_prefix` starts the inputs' names in `--input-shapes`. Outputs have none."""
    tensors = []
    aliases: dict[str, int] = {}
    for position, (info, each) in enumerate(zip(infos, in_file, strict=True)):
        fields = _tensor_fields(info, each, declared[each.index])
        if flag_prefix is not None:
            fields["flag_name"] = literal(f"{flag_prefix}/{position}")
            if info.shape != declared[each.index]:
                fields["flag_shape"] = literal(shape_text(info.shape).replace(" ", ""))
        tensors.append("\n    " + braces(f".{name} = {value}" for name, value in fields.items()))
        aliases |= dict.fromkeys(info.aliases, position)
    indices = _array("int", (each.index for each in in_file))
    alias_rows = [braces([literal(alias), aliases[alias]]) for alias in sorted(aliases)]
    counted_tensors = _counted("struct tensor_facts", tensors)
    return braces([counted_tensors, indices, _counted("struct alias", alias_rows)])


def _tensor_fields(info: TensorInfo, in_file: FileTensor, shape: FixedShape) -> dict[str, object]:
    if info.dtype not in _TYPES:
        problem = f"tensor {in_file.name!r} has the type {info.dtype}"
        raise UnsupportedModelError(f"{problem}, which --tflite-c-api cannot take or give")
    fields: dict[str, object] = {
        "name": literal(in_file.name),
        "type": _TYPES[info.dtype],
        "element_bytes": dtypes.item_size(info.dtype),
        "most_bytes": f"{info.bytes}u",
        "file_rank": len(shape),
        "file_shape": _array("int", shape),
        "rank": len(info.shape),
        "smallest_shape": _array("int", info.smallest_shape),
        "largest_shape": _array("int", info.largest_shape),
    }
    if in_file.open_axes:
        opened = [_OPEN_SIZE if axis in in_file.open_axes else n for axis, n in enumerate(shape)]
        fields["open_shape"] = _tflite_array("int", opened)
    scales = list(map(float_literal, info.scales))
    if len(scales) == 1:
        fields["scale"] = braces([scales[0], info.zero_points[0]])
    if scales:
        arrays = _tflite_array("float", scales), _tflite_array("int", info.zero_points)
        fields["quantization"] = (
            f"&(const struct affine_quantization){braces([*arrays, info.axis])}"
        )
    return fields


def _inferring(
    signature: SignatureInfo, origin: Origin, declared: Sequence[FixedShape]
) -> list[str]:
    lines = [f"if ({_given(a)} != {_given(b)}) return 0;" for a, b in signature.ties()]
    known = signature.first_axes()
    for position, (info, in_file) in enumerate(zip(signature.outputs, origin.outputs, strict=True)):
        if known.keys() >= set(sizes.symbols_in(*info.shape)):
            shape = [_size_c(size, known) for size in info.shape]
        else:
            shape = list(map(str, _shape_before_a_run(info, declared[in_file.index])))
        lines += (f"outputs[{position}][{axis}] = {size};" for axis, size in enumerate(shape))
    return [*lines, "return 1;"]


def _size_c(size: sizes.Size, known: Mapping[sizes.Symbol, InputAxis]) -> str:
    def value_of(symbol: sizes.Symbol) -> str:
        return f"(long long){_given(known[symbol])}"

    return f"greatest({C_SIZES.compute(size, value_of)}, 0)"


def _shape_before_a_run(info: TensorInfo, declared: FixedShape) -> FixedShape:
    """A shape that depends on data starts as the declared one, if the buffer has room for that."""
    has_room = sizes.product(declared) * dtypes.item_size(info.dtype) <= info.bytes
    return declared if has_room and len(declared) == len(info.shape) else info.smallest_shape


def _given(axis: InputAxis) -> str:
    return f"inputs[{axis.input}][{axis.axis}]"


def _array(kind: str, items: Iterable[object]) -> str:
    return f"(const {kind}[]){braces(items)}"


def _counted(kind: str, items: Sequence[object]) -> str:
    return f"{len(items)}, {_array(kind, items)}"


def _tflite_array(kind: str, items: Sequence[object]) -> str:
    return f"ARRAY({kind}, {len(items)}, {braces(items)})"
