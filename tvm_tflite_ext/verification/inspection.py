"""What a model holds, and who converts each operator."""

import functools
import warnings
from dataclasses import dataclass, field

from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.model.bundle import Bundle, WhichPartError
from tvm_tflite_ext.model.entry import tensor_names
from tvm_tflite_ext.model.graph import Graph, Operator
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.metadata import Metadata, read_metadata
from tvm_tflite_ext.model.reader import ModelSource, open_source, read_model
from tvm_tflite_ext.model.signatures import Signatures, select
from tvm_tflite_ext.runtime.manifest import SignatureInfo, TensorInfo


@dataclass(frozen=True)
class OperatorInfo:
    """`converter` is "plugin", "user" or "tvm"; or None, and then `problem` says why."""

    subgraph: int
    index: int
    name: str
    converter: str | None
    problem: str | None
    # The names of its results by their indices, either of which `outputs` takes.
    outputs: dict[int, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class PartInfo:
    """A file inside a bundle. `part` takes the name of one whose `kind` is "model"."""

    name: str
    kind: str
    size: int


@dataclass(frozen=True)
class Inspection:
    """`problem` is the error that importing gives, if any.

    `signatures` are the keys of all that the file has, and `selected` those that were asked for.
    `inputs` and `outputs` are the first one's. Of a bundle with several models, none of which was
    picked, there are only `parts`.
    """

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    signatures: tuple[str, ...]
    operators: tuple[OperatorInfo, ...]
    warnings: tuple[str, ...]
    problem: str | None
    selected: tuple[SignatureInfo, ...] = ()
    metadata: Metadata | None = None
    parts: tuple[PartInfo, ...] = ()


def inspect(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    part: str | None = None,
    signature: str | None = None,
    signatures: Signatures | None = None,
    max_elements: int | None = None,
) -> Inspection:
    """Import a model without compiling it. Only a file that cannot be read is an error."""
    opened = open_source(model)
    held = opened.parts if isinstance(opened, Bundle) else ()
    parts = tuple(PartInfo(each.name, each.kind.value, each.size) for each in held)
    try:
        checked = read_model(opened, part)
    except WhichPartError as error:
        return Inspection((), (), (), (), (), problem=str(error), parts=parts)
    entries = select(checked, input_shapes, signature, signatures, None, max_elements).entries

    with using_tvm():
        from tvm_tflite_ext import plugin
        from tvm_tflite_ext.bridge import summary
        from tvm_tflite_ext.bridge.views import views_of

    views = views_of(entries, strict=False, needs_bodies=False)
    problem = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        metadata = read_metadata(checked)
        try:
            plugin.import_views(views)
        except Error as error:
            problem = str(error)
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]

    operators = {}
    names_in = functools.cache(tensor_names)

    def note(graph: Graph, operator: Operator, converter: str | None, problem: str | None) -> None:
        place = graph.index, operator.index
        outputs = {index: names_in(graph)[index] for index in operator.outputs}
        operators[place] = OperatorInfo(*place, operator.name, converter, problem, outputs)

    # An operator that the import did not reach has the model's problem.
    for graph in (entry.graph for entry in entries):
        for operator in graph.operators:
            note(graph, operator, None, problem)
    for outcome in (outcome for view in views for outcome in view.outcomes):
        note(outcome.graph, outcome.operator, outcome.converter, outcome.problem)

    selected = tuple(map(summary.signature_info, views))
    return Inspection(
        inputs=selected[0].inputs,
        outputs=selected[0].outputs,
        signatures=tuple(signature.key for signature in checked.signatures),
        operators=tuple(operators[place] for place in sorted(operators)),
        warnings=tuple(dict.fromkeys(messages)),
        problem=problem,
        selected=selected,
        metadata=metadata,
        parts=parts,
    )
