import pytest

from tvm_tflite_ext.base.generation import is_relay

# These import Relay, so they run in an environment of their own: tox -e relay.
collect_ignore = [] if is_relay() else ["relay"]


@pytest.fixture
def registered():
    import tvm_tflite_ext as ext

    ext.register()
    yield
    ext.unregister()
