"""`tvm-tflite`, also installed as `tvmc`."""

import argparse
import os
import sys
import traceback
import warnings
from collections.abc import Sequence

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import Error, TargetError
from tvm_tflite_ext.base.version import VERSION
from tvm_tflite_ext.cli import compile, inspect, output, run, targets, verify
from tvm_tflite_ext.compat import tvmc

# The original tvmc's exit codes. argparse gives 2 for bad usage.
NO_COMMAND, FAILED, MISSING_PACKAGE, INTERRUPTED, BROKEN_PIPE = 1, 4, 5, 130, 141
_COMMANDS = {
    "compile": compile,
    "run": run,
    "verify": verify,
    "inspect": inspect,
    "targets": targets,
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Compile .tflite models through Apache TVM, and run them."
    )
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument(
        "-v", "--verbose", action="count", default=0, help="show where an error arose"
    )
    parser.add_argument("--config", help=argparse.SUPPRESS)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.add_argument(
            "-v",
            "--verbose",
            action="count",
            default=argparse.SUPPRESS,
            help="show where an error arose",
        )
    return parser


def _hand_over(arguments: Sequence[str]) -> int:
    """To TVM's own tvmc, with our converters registered."""
    from tvm.driver.tvmc import main as original

    from tvm_tflite_ext.bridge.hook import register

    register()
    return original._main(list(arguments))


def _dispatch(arguments: Sequence[str]) -> int:
    command = next((word for word in arguments if word in (*_COMMANDS, "tune")), None)
    if command in ("compile", "run", "tune") and generation.is_relay():
        return _hand_over(arguments)
    if command == "tune":
        raise TargetError(tvmc.TUNING)
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments)
    if other_kinds := [
        word
        for word in unknown
        if word.startswith("--target-") and not word.startswith("--target-llvm-")
    ]:
        raise TargetError(
            f"{other_kinds[0].partition('=')[0]} belongs to another kind of target; only llvm is supported"
        )
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(map(ascii, unknown))}")
    if options.config:
        raise TargetError("--config is not supported; give its settings as flags")
    if options.command is None:
        parser.print_help(sys.stderr)
        return NO_COMMAND
    return _COMMANDS[options.command].execute(options) or 0


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: output.notice(str(message), "warning")
        try:
            status = _dispatch(arguments)
            sys.stdout.flush()
            return status
        except (Error, ImportError, MemoryError) as error:
            if {"-v", "-vv", "-vvv", "--verbose"}.intersection(arguments):
                traceback.print_exc()
            output.notice(str(error) or "there is not enough memory", "error")
            return MISSING_PACKAGE if isinstance(error, ImportError) else FAILED
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return BROKEN_PIPE
