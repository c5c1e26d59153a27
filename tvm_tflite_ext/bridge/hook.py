"""Every patch that this package makes to TVM's TFLite frontend."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tvm_tflite_ext.base import dtypes, generation
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.locks import tvm_lock
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.conversion import Conversion
from tvm_tflite_ext.bridge.views import GraphView, ModelView
from tvm_tflite_ext.model.entry import InputShapes, choose_entry, unique_names
from tvm_tflite_ext.model.reader import ModelSource, read_model

_originals: list[tuple[Any, str, Any]] = []


def _frontend() -> Any:
    generation.require_tvm()
    return importlib.import_module(
        "tvm.relay.frontend.tflite"
        if generation.is_relay()
        else "tvm.relax.frontend.tflite.tflite_frontend"
    )


def _new_builder(host: Any) -> Backend:
    if generation.is_relay():
        from tvm_tflite_ext.bridge.relay_builder import RelayBuilder

        return RelayBuilder()
    from tvm_tflite_ext.bridge.relax_control import ControlBuilder

    return ControlBuilder(getattr(host, "bb", None))


def _as_view(model: Any) -> ModelView:
    return (
        model
        if isinstance(model, ModelView)
        else ModelView(choose_entry(read_model(model)), strict=False)
    )


def _input_type(model: Any) -> tuple[dict[str, Any], dict[str, str]]:
    view, shapes, types = _as_view(model), {}, {}
    for index, shape in zip(view.entry.graph.inputs, view.entry.input_shapes, strict=True):
        name, dtype = view.main.names[index], view.entry.graph.tensors[index].type
        if dtype in dtypes.NON_NUMERIC or dtype.startswith("float8"):
            raise UnsupportedModelError(
                f"input {name!r} is a {dtype} tensor, which is not supported"
            )
        _new_builder(None).check_type(name, dtype)
        # TVM adds the axis of a complex64's parts itself.
        shapes[name] = (*shape, 2) if dtype == "complex128" else shape
        types[name] = dtype if dtype == "complex64" else dtypes.held_as(dtype)
    return shapes, types


@functools.lru_cache(maxsize=1)
def _names_in(subgraph: Any) -> list[str]:
    names = [
        (subgraph.Tensors(i).Name() or b"").decode(errors="replace")
        for i in range(subgraph.TensorsLength())
    ]
    first = [
        *map(subgraph.Inputs, range(subgraph.InputsLength())),
        *map(subgraph.Outputs, range(subgraph.OutputsLength())),
    ]
    return unique_names(names, first)


def _get_tensor_name(subgraph: Any, index: int) -> str:
    return (subgraph.names if isinstance(subgraph, GraphView) else _names_in(subgraph))[index]


def _patches(frontend: Any) -> list[tuple[Any, str, Any]]:
    host_class = frontend.OperatorConverter
    construct, get_expr = host_class.__init__, host_class.get_expr

    @functools.wraps(construct)
    def __init__(self: Any, model: Any, subgraph: Any, *args: Any, **kwargs: Any) -> None:
        view = _as_view(model)
        if not isinstance(subgraph, GraphView):
            tables = [model.Subgraphs(i)._tab.Pos for i in range(model.SubgraphsLength())]
            subgraph = view.Subgraphs(tables.index(subgraph._tab.Pos))
        construct(self, view, subgraph, *args, **kwargs)
        self.conversion = Conversion(self, _new_builder(self))

    def get_expr_or_constant(self: Any, index: int) -> Any:
        """Many of TVM's converters take for granted that an operand is computed."""
        return (
            get_expr(self, index)
            if self.has_expr(index)
            else self.get_tensor_expr(self.get_tensors([index])[0])
        )

    def get_op_code_str(self: Any, op: Any) -> str:
        """TVM's converters also ask about the operators of other subgraphs."""
        code = self.model.OperatorCodes(op.OpcodeIndex())
        name = self.builtin_op_code.get(max(code.DeprecatedBuiltinCode(), code.BuiltinCode()), "")
        return (code.CustomCode() or b"").decode(errors="replace") if name == "CUSTOM" else name

    return [
        (frontend, "_decode_type", lambda code: dtypes.type_name(code)),
        (frontend, "_input_type", _input_type),
        (frontend, "get_tensor_name", _get_tensor_name),
        (host_class, "__init__", __init__),
        (host_class, "get_expr", get_expr_or_constant),
        (host_class, "get_op_code_str", get_op_code_str),
        # Converting reports all problems together, missing operators among them.
        (host_class, "check_unsupported_ops", lambda self: None),
        (
            host_class,
            "convert_op_to_relay" if generation.is_relay() else "convert_op_to_relax",
            lambda self: self.conversion.run_main(),
        ),
    ]


def register() -> None:
    """Make TVM's own `from_tflite` use this package's converters. Calling it again does nothing."""
    with tvm_lock:
        for owner, name, replacement in [] if _originals else _patches(_frontend()):
            _originals.append((owner, name, getattr(owner, name)))
            setattr(owner, name, replacement)


def unregister() -> None:
    """Restore TVM exactly."""
    with tvm_lock:
        while _originals:
            setattr(*_originals.pop())
        _names_in.cache_clear()


@contextmanager
def _registered() -> Iterator[None]:
    with tvm_lock:
        was_registered = bool(_originals)
        register()
        try:
            yield
        finally:
            if not was_registered:
                unregister()


def import_view(view: ModelView, **keywords: Any) -> Any:
    """What TVM's `from_tflite` gives, which also takes the keywords."""
    with _registered():
        return _frontend().from_tflite(view, **keywords)


def from_tflite(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    strict: bool = False,
    *,
    signature: str | None = None,
) -> Any:
    """Import a model: an IRModule on Relax, and `(mod, params)` on Relay."""
    return import_view(ModelView(choose_entry(read_model(model), signature, input_shapes), strict))
