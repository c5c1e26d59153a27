"""The lock around TVM's global state."""

import threading

# TVM's block builders share one stack, so imports take turns.
tvm_lock = threading.RLock()
