"""How an imported model's inputs, outputs and states relate to its file."""

from collections.abc import Mapping, Sequence

from tvm_tflite_ext.base.metadata import TensorMetadata
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.model.metadata import read_metadata
from tvm_tflite_ext.model.variables import variable_tensor_key
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo
from tvm_tflite_ext.runtime.origin import FileTensor, Origin


def origins_of(
    views: Sequence[ModelView],
    signatures: Sequence[SignatureInfo],
    states: Mapping[str, TensorInfo],
) -> tuple[Origin, ...]:
    """`states` are by their keys."""
    metadata = read_metadata(views[0].entry.model)
    origins = []
    for view, signature in zip(views, signatures, strict=True):
        described = metadata.tensors if metadata and view.entry.graph.index == 0 else {}
        origins.append(_origin(view, signature, states, described))
    return tuple(origins)


def _origin(
    view: ModelView,
    signature: SignatureInfo,
    states: Mapping[str, TensorInfo],
    described: Mapping[int, TensorMetadata],
) -> Origin:
    graph = view.entry.graph
    by_name = dict(zip(view.main.names, graph.tensors, strict=True))

    def in_file(info: TensorInfo) -> FileTensor:
        tensor = by_name[info.name]
        return FileTensor(tensor.index, tensor.name, tensor.open_axes, described.get(tensor.index))

    keys = {each.index: variable_tensor_key(graph, each.index) for each in graph.tensors}
    computed = {index: value.file_shape for index, value in view.main.values.items()}
    return Origin(
        subgraph=graph.index,
        inputs=tuple(map(in_file, signature.inputs)),
        outputs=tuple(map(in_file, signature.outputs)),
        shapes={index: s for index, s in computed.items() if s != graph.tensors[index].shape},
        variables={index: states[key].name for index, key in keys.items() if key in states},
    )
