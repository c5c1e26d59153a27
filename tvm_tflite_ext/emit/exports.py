"""The functions that a library exports.

Each has two names. The plain one is for `dlsym`. The other ends in the model's fingerprint, and is
the one that the header links to. So a program cannot bind to another model of the same name.
"""

from tvm_tflite_ext.emit.interface import Wiring

_ALWAYS = ("init", "run", "error")
_UNLESS_MINIMAL = (
    *("workspace_bytes", "kernel_count", "instruction_set"),
    *("find_signature", "describe_signature", "run_signature"),
    *("input_quantization", "output_quantization"),
    *("find_state", "describe_state", "read_state", "write_state", "reset_state"),
)
_WITH_THREADS = (
    *("use_weights", "pool_create", "pool_destroy", "pool_set_stop"),
    *("run_parallel", "profile", "run_signature_parallel", "profile_signature"),
)


def functions(wiring: Wiring) -> list[str]:
    """List the functions' names, without the module's name before them."""
    found = [*_ALWAYS, *(() if wiring.is_minimal else _UNLESS_MINIMAL)]
    return [*found, *(_WITH_THREADS if wiring.target.system.has_threads else ())]


def own_names(module_name: str, wiring: Wiring) -> dict[str, str]:
    """Map each plain name to the one that ends in the fingerprint."""
    plain_names = [f"{module_name}_{function}" for function in functions(wiring)]
    return {name: f"{name}_{wiring.fingerprint:08X}" for name in plain_names}
