"""Run a program with our modules in the place of LiteRT's."""

import argparse
import os
import signal

from tvm_tflite_ext.base.errors import TargetError
from tvm_tflite_ext.compat import replacement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--precision {full,half}] -- COMMAND [ARGUMENT ...]"
    precision = "half multiplies float layers in 16 bits, with errors of about 0.1%%"
    parser.add_argument("--precision", choices=("full", "half"), help=precision)
    command = "the program, and its arguments"
    parser.add_argument("words", metavar="COMMAND", nargs=argparse.REMAINDER, help=command)
    parser.set_defaults(refuse_usage=parser.error)


def execute(options: argparse.Namespace) -> None:
    """This process becomes the program, so its signals and its exit code are the program's own."""
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    if not words or not words[0]:
        options.refuse_usage("name a program to run, as in: exec -- python app.py")
    replacement.replace_in_child_processes()
    if options.precision:
        os.environ[replacement.PRECISION_SETTING] = options.precision
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(words[0], words)
    except OSError as error:
        raise TargetError(f"cannot run {words[0]!r}: {error.strerror}") from None
