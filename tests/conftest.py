import gc
import os

import pytest

from tvm_tflite_ext.base import self_check
from tvm_tflite_ext.base.generation import is_relay

# Every program is verified after each pass, and every plan, also in the processes that tests start.
os.environ[self_check.VARIABLE] = "1"

# These import Relay, so they run in an environment of their own: tox -e relay.
collect_ignore = [] if is_relay() else ["relay"]


def pytest_collection_finish():
    # The collector then no longer walks the objects of TVM's modules and of all the tests.
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["TVM_TFLITE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def registered():
    import tvm_tflite_ext as ext

    ext.register()
    yield
    ext.unregister()
