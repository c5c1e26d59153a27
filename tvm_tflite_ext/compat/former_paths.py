"""Module paths of earlier releases, which import the modules that took their place."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_PREFIX = "tvm_tflite_ext."
MOVED = {
    "dtypes": "base.dtypes",
    "errors": "base.errors",
    "frontend": "bridge",
    "frontend.hook": "plugin",
    "generation": "base.generation",
    "inspection": "verification.inspection",
    "limits": "base.limits",
    "ops": "convert",
    "ops.builder": "convert.builder",
    "ops.node": "convert.node",
    "ops.registry": "convert.registry",
    "ops.value": "convert.value",
    "primitives": "ir",
    "primitives.formula": "ir.formula",
    "reference": "verification.reference",
    "tvmc": "compat.tvmc",
    "version": "base.version",
}


class _Redirect(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX) or name.removeprefix(_PREFIX) not in MOVED:
            return None
        former = name.removeprefix(_PREFIX)
        is_package = any(other.startswith(f"{former}.") for other in MOVED)
        return ModuleSpec(name, self, is_package=is_package)

    def exec_module(self, module: ModuleType) -> None:
        # A former package stays empty, so that its modules also come through here.
        if not hasattr(module, "__path__"):
            home = MOVED[module.__name__.removeprefix(_PREFIX)]
            sys.modules[module.__name__] = importlib.import_module(_PREFIX + home)


def install() -> None:
    sys.meta_path.append(_Redirect())
