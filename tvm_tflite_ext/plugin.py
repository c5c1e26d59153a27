"""Our converters under TVM's own `from_tflite`, on either generation of TVM."""

from collections.abc import Sequence

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import naming_lack_of_memory
from tvm_tflite_ext.base.locks import no_fork
from tvm_tflite_ext.bridge import hook
from tvm_tflite_ext.bridge.backend import Backend
from tvm_tflite_ext.bridge.tvm_types import Host, Module
from tvm_tflite_ext.bridge.views import ModelView
from tvm_tflite_ext.model.entry import choose_entry
from tvm_tflite_ext.model.input_shapes import InputShapes
from tvm_tflite_ext.model.reader import ModelSource, read_model
from tvm_tflite_ext.model.variables import running_order


def register() -> None:
    """Make TVM's own `from_tflite` use this package's converters. A second call does nothing."""
    hook.install(_new_builder)


def unregister() -> None:
    """Restore TVM exactly."""
    hook.uninstall()


def from_tflite(
    model: ModelSource,
    input_shapes: InputShapes | None = None,
    strict: bool = False,
    *,
    signature: str | None = None,
) -> Module:
    """Import a model: an IRModule on Relax, and `(mod, params)` on Relay."""
    entry = choose_entry(read_model(model), signature, input_shapes)
    return import_view(ModelView(entry, strict))


def import_views(views: Sequence[ModelView]) -> list[Module]:
    """Those of one package, of which one may assign the variable that another reads."""
    order = running_order([view.entry for view in views])
    modules = {position: import_view(views[position]) for position in order}
    return [modules[position] for position in range(len(views))]


@naming_lack_of_memory()
def import_view(view: ModelView) -> Module:
    return hook.import_view(view, _new_builder)


@no_fork()
def _new_builder(host: Host | None) -> Backend:
    """Each builder imports its own generation of TVM, so only one of them can be loaded."""
    if generation.is_relay():
        from tvm_tflite_ext.bridge.relay.builder import RelayBuilder

        return RelayBuilder()

    from tvm_tflite_ext.bridge.relax.control import ControlBuilder
    from tvm_tflite_ext.kernels.portable import declaration, portable_body

    return ControlBuilder(host, portable_body if host and host.model.needs_bodies else declaration)
