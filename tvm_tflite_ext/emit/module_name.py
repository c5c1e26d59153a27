"""Which names may prefix a library's C functions."""

import re

from tvm_tflite_ext.base.errors import TargetError

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# The library's NAME_init would replace the function of <pthread.h> throughout the user's program.
_TAKEN_BY_PTHREAD = re.compile(r"pthread_(attr|spin|(mutex|cond|rwlock|barrier)(attr)?)")


def check_module_name(name: object) -> None:
    if not isinstance(name, str) or not _IDENTIFIER.fullmatch(name):
        rule = "a letter, then up to 63 letters, digits or _"
        raise TargetError(f"the module name must be {rule}, not {name!r}")
    if _TAKEN_BY_PTHREAD.fullmatch(name):
        raise TargetError(f"the module name cannot be {name!r}: the C library has a {name}_init")
