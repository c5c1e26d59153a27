"""What a model holds, and who converts each operator."""

import warnings
from dataclasses import dataclass

from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime.manifest import TensorInfo


@dataclass(frozen=True)
class OperatorInfo:
    """`converter` is "plugin", "user" or "tvm"; or None, and then `problem` says why."""

    subgraph: int
    index: int
    name: str
    converter: str | None
    problem: str | None


@dataclass(frozen=True)
class Inspection:
    """`problem` is the error that importing gives, if any."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    signatures: tuple[str, ...]
    operators: tuple[OperatorInfo, ...]
    warnings: tuple[str, ...]
    problem: str | None


def inspect(
    model: ModelSource, input_shapes: InputShapes | None = None, *, signature: str | None = None
) -> Inspection:
    """Import a model without compiling it. Only a file that cannot be read is an error."""
    entry = choose_entry(read_model(model), signature, input_shapes)

    with no_fork():
        from tvm_tflite_ext import plugin
        from tvm_tflite_ext.bridge import summary
        from tvm_tflite_ext.bridge.views import ModelView

    view = ModelView(entry, strict=False)
    problem = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            plugin.import_view(view)
        except Error as error:
            problem = str(error)
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]

    # An operator that the import did not reach has the model's problem.
    operators = {}
    for operator in entry.graph.operators:
        place = entry.graph.index, operator.index
        operators[place] = OperatorInfo(*place, operator.name, None, problem)
    for outcome in view.outcomes:
        operator = outcome.operator
        place = outcome.graph.index, operator.index
        operators[place] = OperatorInfo(*place, operator.name, outcome.converter, outcome.problem)

    return Inspection(
        inputs=summary.input_infos(view),
        outputs=summary.output_infos(view),
        signatures=tuple(signature.key for signature in entry.model.signatures),
        operators=tuple(operators[place] for place in sorted(operators)),
        warnings=tuple(dict.fromkeys(messages)),
        problem=problem,
    )
