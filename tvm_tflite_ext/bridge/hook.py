"""Every patch that this package makes to TVM's TFLite frontend. `_patches` lists them."""

import functools
import importlib
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import tflite

from tvm_tflite_ext.base import dtypes, generation
from tvm_tflite_ext.base.errors import UnsupportedModelError
from tvm_tflite_ext.base.locks import using_tvm
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.conversion import Conversion
from tvm_tflite_ext.bridge.tvm_types import Expr, Host, Module
from tvm_tflite_ext.bridge.views import GraphView, ModelView, OperatorView
from tvm_tflite_ext.model.entry import choose_entry, unique_names
from tvm_tflite_ext.model.reader import read_model
from tvm_tflite_ext.model.route import Route

NewBuilder: TypeAlias = Callable[[Host | None], Backend]


class Patch(NamedTuple):
    owner: object
    name: str
    value: object


def _patches(frontend: types.ModuleType, new_builder: NewBuilder) -> list[Patch]:
    host = frontend.OperatorConverter
    return [
        # Gives TVM the normalised view of the file, and fills its table with our handlers.
        Patch(host, "__init__", _constructor(host.__init__, new_builder)),
        # TVM's check stops at the first kind of problem. Our handlers report them all together.
        Patch(host, "check_unsupported_ops", lambda self: self.conversion.start()),
        # TVM raises for a custom or a new operator before it looks in its table.
        Patch(host, "get_op_code_str", _operator_name),
        # Many of TVM's converters take for granted that an operand is not a constant.
        Patch(host, "get_expr", _computed_or_constant(host.get_expr)),
        # TVM keys tensors by name, but a file may repeat a name or give none.
        Patch(frontend, "get_tensor_name", _tensor_name),
        # TVM knows few types, and reads the inputs before anything has checked the file.
        Patch(frontend, "_input_type", functools.partial(_input_types, new_builder)),
        Patch(frontend, "_decode_type", dtypes.type_name),
        # It must be shown the view from its first line, and its module has yet to get the states.
        # The function is changed in place, since callers hold it under several names.
        Patch(frontend, "_tvms_from_tflite", _copy_of(frontend.from_tflite)),
        Patch(frontend.from_tflite, "__code__", _from_tflite.__code__),
    ]


_ABSENT = object()
_originals: list[Patch] = []
# What `register` has chosen for the models that come to TVM's own `from_tflite`.
_route = Route()


def _frontend() -> types.ModuleType:
    generation.require_tvm()
    if generation.is_relay():
        return importlib.import_module("tvm.relay.frontend.tflite")
    return importlib.import_module("tvm.relax.frontend.tflite.tflite_frontend")


def install(new_builder: NewBuilder, route: Route | None = None) -> None:
    global _route
    with using_tvm():
        _route = route or _route
        if _originals:
            return
        for owner, name, value in _patches(_frontend(), new_builder):
            _originals.append(Patch(owner, name, getattr(owner, name, _ABSENT)))
            setattr(owner, name, value)


def uninstall() -> None:
    global _route
    with using_tvm():
        _route = Route()
        while _originals:
            owner, name, value = _originals.pop()
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)
        _names_in.cache_clear()


@contextmanager
def _installed(new_builder: NewBuilder) -> Iterator[None]:
    with using_tvm():
        was_installed = bool(_originals)
        install(new_builder)
        try:
            yield
        finally:
            if not was_installed:
                uninstall()


def import_view(view: ModelView, new_builder: NewBuilder) -> Module:
    """What TVM's `from_tflite` gives, with the patches in place for the call."""
    with _installed(new_builder):
        try:
            return _frontend().from_tflite(view)
        finally:
            view.release_hosts()


def as_view(model: tflite.Model) -> ModelView:
    if isinstance(model, ModelView):
        return model
    return ModelView.for_route(choose_entry(read_model(model)), _route)


# The replacements


def _constructor(original: Callable[..., None], new_builder: NewBuilder) -> Callable[..., None]:
    @functools.wraps(original)
    def __init__(
        self: Host, model: tflite.Model, subgraph: tflite.SubGraph, *args: object, **kwargs: object
    ) -> None:
        view = as_view(model)
        if not isinstance(subgraph, GraphView):
            places = [model.Subgraphs(i)._tab.Pos for i in range(model.SubgraphsLength())]
            subgraph = view.Subgraphs(places.index(subgraph._tab.Pos))
        original(self, view, subgraph, *args, **kwargs)
        view.hosts.append(self)
        self.conversion = Conversion(self, subgraph.callers_builder or new_builder(self))

    return __init__


def _operator_name(self: Host, op: OperatorView) -> str:
    return op.operator.name


def _computed_or_constant(original: Callable[[Host, int], Expr]) -> Callable[[Host, int], Expr]:
    def get_expr(self: Host, index: int) -> Expr:
        if self.has_expr(index):
            return original(self, index)
        return self.get_tensor_expr(self.get_tensors([index])[0])

    return get_expr


def _tensor_name(subgraph: tflite.SubGraph, index: int) -> str:
    names = subgraph.names if isinstance(subgraph, GraphView) else _names_in(subgraph)
    return names[index]


@functools.lru_cache(maxsize=1)
def _names_in(subgraph: tflite.SubGraph) -> list[str]:
    tensors = map(subgraph.Tensors, range(subgraph.TensorsLength()))
    names = [(tensor.Name() or b"").decode(errors="replace") for tensor in tensors]
    inputs = map(subgraph.Inputs, range(subgraph.InputsLength()))
    outputs = map(subgraph.Outputs, range(subgraph.OutputsLength()))
    return unique_names(names, first=[*inputs, *outputs])


def _input_types(
    new_builder: NewBuilder, model: tflite.Model
) -> tuple[dict[str, Sequence[object]], dict[str, str]]:
    view, builder = as_view(model), new_builder(None)
    shapes, types = {}, {}
    written = builder.written_shapes(view.entry.input_shapes)
    for index, shape in zip(view.entry.graph.inputs, written, strict=True):
        name, dtype = view.main.names[index], view.entry.graph.tensors[index].type
        if dtype in dtypes.NON_NUMERIC or dtype.startswith("float8"):
            raise UnsupportedModelError(
                f"input {name!r} is a {dtype} tensor, which is not supported"
            )
        builder.check_type(name, dtype)
        # TVM adds the axis of a complex64's parts itself.
        shapes[name] = (*shape, 2) if dtype == "complex128" else shape
        types[name] = dtype if dtype == "complex64" else dtypes.held_as(dtype)
    return shapes, types


def _copy_of(function: types.FunctionType) -> types.FunctionType:
    return types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__)


def _from_tflite(
    model: tflite.Model, shape_dict: object, dtype_dict: object, op_converter: object
) -> Module:
    """This code runs as TVM's `from_tflite`, with that function's defaults and globals."""
    from tvm_tflite_ext.bridge.hook import as_view

    view = as_view(model)
    imported = globals()["_tvms_from_tflite"](view, shape_dict, dtype_dict, op_converter)
    return view.hosts[0].conversion.builder.complete(imported)
