"""Flags of the original tvmc that no longer have a meaning."""

import argparse
from typing import Any

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.compat import tvmc

_FIXED_PASSES = "the passes are fixed; --dump-code shows their results"
_ONE_EXECUTOR = "there is one static executor; `-o model.so` or `-o model.a` gives its C interface"
_POOL_SETTINGS = (
    "targets",
    "size-hint-bytes",
    "clock-frequency-hz",
    "read-bandwidth-bytes-per-cycle",
    "write-bandwidth-bytes-per-cycle",
    "read-latency-cycles",
    "write-latency-cycles",
    "target-burst-bytes",
)
_AOT_SETTINGS = (
    "link-params",
    "unpacked-api",
    "interface-api",
    "workspace-byte-alignment",
    "constant-byte-alignment",
)
# Flags, how many values each takes, and why it is ignored.
_IGNORED: dict[str, list[tuple[str, Any, str]]] = {
    "compile": [
        ("--tuning-records", None, "kernels need no tuning"),
        ("--pass-config --disabled-pass --print-ir-before --print-ir-after", None, _FIXED_PASSES),
        ("--print-pass-times", 0, _FIXED_PASSES),
        ("--desired-layout", "+", "kernels choose their own layout"),
        (
            "--desired-layout-ops --mixed-precision-ops",
            "+",
            "kernels choose their own layout and keep the model's types",
        ),
        (
            "--mixed-precision-calculation-type --mixed-precision-acc-type",
            None,
            "kernels keep the model's types",
        ),
        (
            "--executor --runtime --executor-graph-link-params --runtime-cpp-system-lib --runtime-crt-system-lib",
            None,
            _ONE_EXECUTOR,
        ),
        (" ".join(f"--executor-aot-{name}" for name in _AOT_SETTINGS), None, _ONE_EXECUTOR),
        (
            " ".join(
                ["--workspace-pools", *(f"--workspace-pools-{name}" for name in _POOL_SETTINGS)]
            ),
            None,
            "there is one workspace",
        ),
        (
            "--dump-offloads",
            None,
            "nothing is offloaded; `inspect` shows who converts each operator",
        ),
    ],
    "run": [],
}
# Ignoring these would change the result.
_REFUSED: dict[str, list[tuple[str, Any, str]]] = {
    "compile": [("--mixed-precision", 0, tvmc.MIXED_PRECISION)],
    "run": [("--rpc-tracker --rpc-key", None, tvmc.REMOTE)],
}


class _Ignore(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        output.notice(f"{flag} is ignored: {self.const}")


class _Refuse(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        raise TargetError(f"{flag} is not supported: {self.const}")


def add_retired(parser: argparse.ArgumentParser, command: str) -> None:
    for action, table in ((_Ignore, _IGNORED), (_Refuse, _REFUSED)):
        for flags, count, reason in table[command]:
            for flag in flags.split():
                parser.add_argument(
                    flag, action=action, nargs=count, const=reason, help=argparse.SUPPRESS
                )
