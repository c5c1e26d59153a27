"""Flags of the original tvmc that no longer have a meaning."""

import argparse
from typing import NamedTuple

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.compat.retired import REMOTE


class _Flags(NamedTuple):
    names: str
    reason: str
    values: int | str = 1  # How many each takes, as argparse's `nargs`.
    is_refused: bool = False  # Because ignoring it would change the result.


_FIXED_PASSES = "the passes are fixed; --dump-code shows their results"
_OWN_LAYOUT = "kernels choose their own layout"
_SAME_TYPES = "--precision half chooses the layers and the types itself"
_ONE_EXECUTOR = "there is one static executor; `-o model.so` or `-o model.a` gives its C interface"
_EXECUTOR_FLAGS = """
    --executor --executor-graph-link-params
    --executor-aot-link-params --executor-aot-unpacked-api --executor-aot-interface-api
    --executor-aot-workspace-byte-alignment --executor-aot-constant-byte-alignment
    --runtime --runtime-cpp-system-lib --runtime-crt-system-lib
"""
_POOL_FLAGS = """
    --workspace-pools --workspace-pools-targets --workspace-pools-size-hint-bytes
    --workspace-pools-clock-frequency-hz --workspace-pools-target-burst-bytes
    --workspace-pools-read-bandwidth-bytes-per-cycle --workspace-pools-read-latency-cycles
    --workspace-pools-write-bandwidth-bytes-per-cycle --workspace-pools-write-latency-cycles
"""
_RETIRED = {
    "compile": [
        _Flags("--tuning-records", "kernels need no tuning"),
        _Flags("--pass-config --disabled-pass --print-ir-before --print-ir-after", _FIXED_PASSES),
        _Flags("--print-pass-times", _FIXED_PASSES, values=0),
        _Flags("--desired-layout --desired-layout-ops", _OWN_LAYOUT, values="+"),
        _Flags("--mixed-precision-ops", _SAME_TYPES, values="+"),
        _Flags("--mixed-precision-calculation-type --mixed-precision-acc-type", _SAME_TYPES),
        _Flags(_EXECUTOR_FLAGS, _ONE_EXECUTOR),
        _Flags(_POOL_FLAGS, "there is one workspace"),
        _Flags("--dump-offloads", "nothing is offloaded; `inspect` shows who converts what"),
    ],
    "run": [_Flags("--rpc-tracker --rpc-key", REMOTE, is_refused=True)],
}


class _Announce(argparse.Action):
    const: _Flags

    def __call__(
        self, parser: object, namespace: object, values: object, flag: str | None = None
    ) -> None:
        if self.const.is_refused:
            raise TargetError(f"{flag} is not supported: {self.const.reason}")
        output.notice(f"{flag} is ignored: {self.const.reason}")


def add_retired(parser: argparse.ArgumentParser, command: str) -> None:
    for flags in _RETIRED[command]:
        for name in flags.names.split():
            parser.add_argument(
                name, action=_Announce, nargs=flags.values, const=flags, help=argparse.SUPPRESS
            )
