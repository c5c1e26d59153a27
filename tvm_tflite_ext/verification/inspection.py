"""What a model holds, and who converts each operator."""

import warnings
from dataclasses import dataclass

from tvm_tflite_ext.base.errors import Error
from tvm_tflite_ext.model.entry import InputShapes, choose_entry
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.runtime.manifest import TensorInfo


@dataclass(frozen=True)
class OperatorInfo:
    """`converter` is "plugin", "user" or "tvm". If nobody can convert it, that is None and `problem` says why."""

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

    from tvm_tflite_ext.bridge import hook, summary
    from tvm_tflite_ext.bridge.views import ModelView

    view, problem = ModelView(entry, strict=False), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            hook.import_view(view)
        except Error as error:
            problem = str(error)
    operators = {
        (entry.graph.index, op.index): OperatorInfo(
            entry.graph.index, op.index, op.name, None, problem
        )
        for op in entry.graph.operators
    }
    for outcome in view.outcomes:
        place = outcome.graph.index, outcome.operator.index
        operators[place] = OperatorInfo(
            *place, outcome.operator.name, outcome.converter, outcome.problem
        )
    return Inspection(
        summary.tensor_infos(view, is_input=True),
        summary.tensor_infos(view, is_input=False),
        tuple(signature.key for signature in entry.model.signatures),
        tuple(operators[place] for place in sorted(operators)),
        tuple(
            dict.fromkeys(
                str(warning.message) for warning in caught if warning.category is UserWarning
            )
        ),
        problem,
    )
