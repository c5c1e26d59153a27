import gc
import os

import pytest

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.base.generation import is_relay

# Every program is verified after each pass, and every plan, also in the processes that tests start.
os.environ[self_check.VARIABLE] = "1"
# Its idle threads would spin beside the other workers, in every process that tests start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# These folders test kernels and converters, with hundreds of tiny models.
WITH_QUICK_C = {"convert", "end_to_end", "passes", "schedule"}

# These import Relay, so they run in an environment of their own: tox -e relay.
collect_ignore = [] if is_relay() else ["relay"]


def pytest_collection_finish():
    # The collector then no longer walks the objects of TVM's modules and of all the tests.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["TVM_TFLITE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def quick_c(request, monkeypatch):
    """Optimizing the C around a tiny model's kernels would take a fifth of its test."""
    if request.path.parent.name in WITH_QUICK_C and not request.path.match("test_real_models.py"):
        from tvm_tflite_ext.targets import toolchain

        def compile_quickly(self, folder, *arguments):
            is_for_host = self.compiler[0] == toolchain._host_compiler()
            original(self, folder, *arguments, *(["-O0"] if is_for_host else []))

        original = toolchain.Toolchain.compile
        monkeypatch.setattr(toolchain.Toolchain, "compile", compile_quickly)


@pytest.fixture
def registered():
    import tvm_tflite_ext as ext

    ext.register()
    yield
    ext.unregister()
