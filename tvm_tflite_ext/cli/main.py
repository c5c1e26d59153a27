"""`tvm-tflite`, also installed as `tvmc`."""

import argparse
import atexit
import errno
import gc
import importlib
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from types import ModuleType

from tvm_tflite_ext.base import generation
from tvm_tflite_ext.base.errors import Error, TargetError
from tvm_tflite_ext.base.garbage import OBJECTS_PER_COLLECTION
from tvm_tflite_ext.base.version import VERSION
from tvm_tflite_ext.cli import output
from tvm_tflite_ext.compat.retired import TUNING

# The original tvmc's exit codes. argparse gives 2 for bad usage.
NO_COMMAND = 1
FAILED = 4
MISSING_PACKAGE = 5
INTERRUPTED = 130
BROKEN_PIPE = 141

# Each is a module, which is loaded only when it is named, since `run` needs no compiler.
_COMMANDS = {
    "compile": "Compile a model into a package, a wheel or a library.",
    "run": "Run a compiled package, under an emulator if it is for another machine.",
    "verify": "Compile a model, run it, and compare it with LiteRT.",
    "inspect": "Show a model's inputs, outputs and metadata, and who converts each operator.",
    "targets": "List the target presets.",
    "cache": "List, fill or clear the compile cache.",
    "exec": "Run a program with our Interpreter and CompiledModel in the place of LiteRT's.",
}
_VERBOSE_FLAGS = {"-v", "-vv", "-vvv", "--verbose"}
_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


def _module(command: str) -> ModuleType:
    try:
        return importlib.import_module(f"{__package__}.{command}")
    except ModuleNotFoundError as error:
        remedy = "install tvm-tflite-ext with its dependencies"
        raise ImportError(f"{command} needs {error.name}, which is missing; {remedy}") from error


def _parser(chosen: str | None) -> argparse.ArgumentParser:
    description = "Compile .tflite models through Apache TVM, and run them."
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--version", action="version", version=VERSION)
    parser.add_argument("--config", help=argparse.SUPPRESS)
    _add_verbose(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:
            _module(name).add_arguments(command)
        _add_verbose(command)
    return parser


def _add_verbose(parser: argparse.ArgumentParser) -> None:
    """`main` looks for the flag itself, since parsing too may end in an error."""
    parser.add_argument("-v", "--verbose", action="count", help="show where an error arose")


def _refuse_other_targets(unknown: Sequence[str]) -> None:
    for word in unknown:
        if word.startswith("--target-") and not word.startswith("--target-llvm-"):
            flag = word.partition("=")[0]
            raise TargetError(f"{flag} belongs to another kind of target; only llvm is supported")


def _dispatch(arguments: Sequence[str]) -> int:
    command = next((word for word in arguments if word in (*_COMMANDS, "tune")), None)
    if command in ("compile", "run", "tune") and generation.is_relay():
        return _module("original").run(arguments)
    if command == "tune":
        raise TargetError(TUNING)
    parser = _parser(command)
    options, unknown = parser.parse_known_args(arguments)
    _refuse_other_targets(unknown)
    if unknown:
        parser.error(f"unrecognized arguments: {' '.join(map(ascii, unknown))}")
    if options.config:
        raise TargetError("--config is not supported; give its settings as flags")
    if options.command is None:
        parser.print_help(sys.stderr)
        return NO_COMMAND
    return _module(options.command).execute(options) or 0


def _show_warning(message: Warning | str, *origin: object, **destination: object) -> None:
    output.notice(str(message), "warning")


def _collect_garbage_rarely() -> None:
    """Also while TVM is imported, and at the exit."""
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)


def _drop_output() -> None:
    """Python flushes once more on its way out, which must not fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main(arguments: Sequence[str] | None = None) -> int:
    """Without `arguments`, it is the whole process."""
    if arguments is None:
        arguments = sys.argv[1:]
        _collect_garbage_rarely()
        # Python gives None for a stream that the caller has closed.
        sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
        sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            try:
                return _dispatch(arguments)
            finally:
                sys.stdout.flush()
        except (Error, ImportError, MemoryError) as error:
            if _VERBOSE_FLAGS.intersection(arguments):
                traceback.print_exc()
            output.notice(str(error) or "there is not enough memory", "error")
            return MISSING_PACKAGE if isinstance(error, ImportError) else FAILED
        except KeyboardInterrupt:
            return INTERRUPTED
        except BrokenPipeError:
            _drop_output()
            return BROKEN_PIPE
        except OSError as error:
            if error.errno not in _UNWRITABLE:
                raise
            _drop_output()
            output.notice(f"cannot write the output: {error.strerror}", "error")
            return FAILED
