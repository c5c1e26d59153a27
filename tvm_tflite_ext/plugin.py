"""Our converters under TVM's own `from_tflite`, on either generation of TVM."""

from collections.abc import Sequence

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.dtypes import Array
from tvm_tflite_ext.base.errors import naming_lack_of_memory
from tvm_tflite_ext.bridge import hook
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.tvm_types import Host, Module
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.model.route import EXPLICIT, Route
from tvm_tflite_ext.model.variables import running_order


def register(*, state: str | None = None, rounding: str = "exact") -> None:
    """Make TVM's own `from_tflite` use this package's converters, with `from_tflite`'s keywords.

    A second call only changes those.
    """
    hook.install(_new_builder, Route(state, rounding))


def unregister() -> None:
    """Restore TVM's frontend exactly."""
    hook.uninstall()


def from_tflite(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    strict: bool = False,
    *,
    part: str | None = None,
    signature: str | None = None,
    state: str | None = None,
    rounding: str = "exact",
) -> Module:
    """Import a model: an IRModule on Relax, and `(mod, params)` on Relay.

    docs/tvm.md describes the arguments.
    """
    route = Route(state, rounding)
    entry = choose_entry(read_model(model, part), signature, input_shapes)
    return import_view(ModelView.for_route(entry, route, strict))


def initial_state(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    *,
    part: str | None = None,
    signature: str | None = None,
) -> list[Array]:
    """What to give the further inputs of `state="explicit"` in the first call, in their order."""
    entry = choose_entry(read_model(model, part), signature, input_shapes)
    view = ModelView(entry, needs_bodies=False, route=Route(EXPLICIT))
    import_view(view)
    return [array.copy() for array in view.initial_state]


def import_views(views: Sequence[ModelView]) -> list[Module]:
    """Import the signatures in order, since one may assign a variable that another reads."""
    order = running_order([view.entry for view in views])
    modules = {position: import_view(views[position]) for position in order}
    return [modules[position] for position in range(len(views))]


@naming_lack_of_memory()
def import_view(view: ModelView) -> Module:
    return hook.import_view(view, _new_builder)


def _new_builder(host: Host | None) -> Backend:
    """Each builder imports its own generation of TVM, so only one of them can be loaded."""
    if generation.is_relay():
        from tvm_tflite_ext.bridge.relay.builder import RelayBuilder
        from tvm_tflite_ext.bridge.relay.kernel_operator import Kernels
        from tvm_tflite_ext.kernels.portable.relay import extern, tables_of

        return RelayBuilder(host, Kernels(tables_of, extern))

    from tvm_tflite_ext.bridge.relax.control import ControlBuilder
    from tvm_tflite_ext.kernels.portable.relax import declaration, portable_body

    make = portable_body if host and host.model.needs_bodies else declaration
    return ControlBuilder(host, make)
