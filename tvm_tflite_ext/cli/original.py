"""On a Relay build of TVM, its own tvmc does the work, with our converters and two more flags."""

import argparse
import functools
import re
from collections.abc import Callable, Sequence

from tvm_tflite_ext.model.route import ROUNDINGS, STATES
from tvm_tflite_ext.plugin import register

_STATE_HELP = "for a model with state: make it further inputs and outputs, or start each call anew"
_ROUNDING_HELP = "fast keeps qnn's forms, and is the default if the target names an NPU's backend"


def run(arguments: Sequence[str]) -> int:
    from tvm.driver.tvmc import main as original

    if _add_flags not in original.REGISTERED_PARSER:
        original.register_parser(_add_flags)
    return original._main(list(arguments))


def _add_flags(commands: argparse._SubParsersAction, *others: object) -> None:
    for name in ("compile", "tune"):
        parser = commands.choices[name]
        parser.add_argument("--state", choices=STATES, help=_STATE_HELP)
        parser.add_argument("--rounding", choices=ROUNDINGS, help=_ROUNDING_HELP)
        parser.set_defaults(func=functools.partial(_registered, parser.get_default("func")))


def _registered(command: Callable[[argparse.Namespace], int], options: argparse.Namespace) -> int:
    register(state=options.state, rounding=options.rounding or rounding_for(options.target))
    return command(options)


def rounding_for(target: str | None) -> str:
    """Backends such as cmsis-nn match only the frontend's own forms."""
    from tvm.driver.tvmc import composite_target

    kinds = re.findall(r"(?:^|,)\s*([\w-]+)", target or "")
    names_a_backend = not set(kinds).isdisjoint(composite_target.get_codegen_names())
    return "fast" if names_a_backend else "exact"
